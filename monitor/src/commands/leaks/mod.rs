//! `procwarden leaks`

mod find;
mod profiles;

use std::cmp::Reverse;

use anyhow::Result;
use monitor_core::domain::Text;
use serde::Serialize;

pub use self::find::reap_unknown_to_daemon;
use self::find::{Certainty, Leak, Search};
use self::profiles::StaleProfile;
use crate::commands::output::{BAD, FAINT, HEADING, NOTABLE, paint, titles};
use crate::commands::{Query, wording};
use crate::users;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Show only this user's
    #[arg(long, value_name = "NAME", value_parser = users::uid_of)]
    user: Option<u32>,
    #[command(flatten)]
    query: Query,
}

#[derive(Serialize)]
struct Leaks {
    /// A daemon has answered.
    history: bool,
    /// Largest first, as are the profiles.
    leaks: Vec<Leak>,
    memory_bytes: u64,
    profiles: Vec<StaleProfile>,
}

pub fn run(options: &Options) -> Result<()> {
    let client = &options.query.client;
    let search = Search::run(client, true)?;
    let is_wanted = |uid| options.user.is_none_or(|wanted| wanted == uid);
    let mut leaks: Vec<_> = search.leaks(client)?.into_iter().filter(|it| is_wanted(it.uid)).collect();
    leaks.sort_by_key(|it| Reverse(it.memory_bytes));
    let memory_bytes = leaks.iter().filter_map(|it| it.memory_bytes).sum();
    let profiles = profiles::find(search.classifier(), is_wanted)?;
    options.query.style.show(&Leaks { history: search.has_history(), leaks, memory_bytes, profiles }, describe)
}

fn describe(found: &Leaks) -> Vec<String> {
    let mut lines = Vec::new();
    if found.leaks.is_empty() {
        lines.push("No abandoned or orphaned processes.".to_owned());
    } else {
        lines.push(titles("PROGRAM\tMEMORY\tPROCS\tAGE\tUSER\tHOLDS\tHOW SURE\tTO END IT\tLEFT BY"));
        lines.extend(found.leaks.iter().map(row));
        let processes = wording::count(found.leaks.iter().map(|it| it.members.len() as u64).sum(), "process");
        let trees = wording::count(found.leaks.len() as u64, "tree");
        lines.extend([
            String::new(),
            paint(HEADING, format!("{trees}, {processes}, {}", wording::size(found.memory_bytes))),
        ]);
    }
    if !found.profiles.is_empty() {
        lines.extend([String::new(), titles("STALE PROFILE\tSIZE\tUNUSED\tUSER")]);
        let row = |it: &StaleProfile| {
            format!("{}\t{}\t{}\t{}", it.path, wording::size(it.bytes), wording::span(it.age_ms), it.user)
        };
        lines.extend(found.profiles.iter().map(row));
        let size = wording::size(found.profiles.iter().map(|it| it.bytes).sum());
        let total = paint(HEADING, format!("{}, {size}", wording::count(found.profiles.len() as u64, "profile")));
        lines.extend([String::new(), format!("{total}. To remove one: rm -r PATH")]);
    }
    let guesses = "No daemon answers, so this is guessing from procfs alone. Services and daemons are left out.";
    let notes =
        [(!found.history, guesses), (!nix::unistd::geteuid().is_root(), "These are only yours; root sees everyone's.")];
    lines.extend(notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| paint(FAINT, note)));
    lines
}

fn row(leak: &Leak) -> String {
    let held: Vec<_> =
        leak.ports.iter().map(|port| format!(":{port}")).chain(leak.gpus.iter().map(Text::to_string)).collect();
    let colour = match leak.certainty {
        Certainty::Abandoned => BAD,
        Certainty::Orphaned => NOTABLE,
        Certainty::Guess => FAINT,
    };
    format!(
        "{}\t{}\t{}\t{}\t{}\t{}\t{}\t{}\t{}",
        leak.name,
        wording::or_unknown(leak.memory_bytes, wording::size),
        leak.members.len(),
        wording::or_unknown(leak.age_ms, wording::span),
        leak.user,
        if held.is_empty() { wording::UNKNOWN.to_owned() } else { held.join(" ") },
        paint(colour, <&str>::from(leak.certainty)),
        leak.command,
        leak.left_by.as_ref().map_or("not known", Text::as_str),
    )
}
