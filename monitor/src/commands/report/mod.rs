//! `procwarden report`: what the logs say about leaks. It needs no daemon.

mod files;
mod record;
mod show;
mod tally;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::commands::output::Style;
use crate::commands::report::files::Log;
use crate::commands::report::tally::Tally;
use crate::config::{Config, Overrides};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Logs in ECS or OCSF, or - for standard input. LOG.1, LOG.2.gz and so on are read too [default: the configured log]
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    style: Style,
}

pub fn run(options: &Options) -> Result<()> {
    let named = if options.logs.is_empty() { vec![configured_log()?] } else { options.logs.clone() };
    let mut tally = Tally::default();
    for log in Log::with_rotations(&named)? {
        log.read_into(&mut tally)?;
    }
    let summary = tally.summarize();
    if let (0, Some(place)) = (summary.events, &summary.first_unread_line) {
        bail!("no line is a procwarden event, starting with {place}; give a log as `procwarden run` writes it");
    }
    options.style.show(&summary, show::describe)
}

fn configured_log() -> Result<PathBuf> {
    Config::load(None, &Overrides::default())?.report.log.file().map(PathBuf::from).context(
        "no log file is configured, so name one. For a service that logs to the journal: \
         journalctl --unit procwarden --output cat | procwarden report -",
    )
}
