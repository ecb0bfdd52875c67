//! `procwarden report`: what the logs say about leaks. It needs no daemon.

mod causes;
mod files;
mod locate;
mod origin;
mod record;
mod show;
mod since;
mod split;
mod summary;
mod tally;
mod workload;

use std::io::Write;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Result, bail};
use monitor_core::domain::Text;

use crate::commands::Query;
use crate::commands::output::{NOTABLE, paint};
use crate::commands::report::files::Log;
use crate::commands::report::origin::By;
use crate::commands::report::tally::Tally;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Logs or exports in ECS or OCSF, or - for standard input. LOG.1, LOG-DATE.gz and so on are read too
    /// [default: the running daemon's log, or the configured one]
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// Count only what happened since then: a span such as 24h, a date (UTC), or an RFC 3339 time
    #[arg(long, value_name = "WHEN", value_parser = since::parse)]
    since: Option<SystemTime>,
    /// Group by this alone [default: by owner, user and unit together]
    #[arg(long, value_enum)]
    by: Option<By>,
    #[command(flatten)]
    query: Query,
}

pub fn run(options: &Options) -> Result<()> {
    let named = if options.logs.is_empty() { vec![default_log(&options.query)?] } else { options.logs.clone() };
    let mut tally = Tally::since(options.since);
    for log in Log::with_rotations(&named)? {
        log.read_into(&mut tally)?;
    }
    let summary = tally.summarize(options.by);
    if summary.events + summary.earlier_events == 0 && summary.unread_lines > 0 {
        let faults = show::unread(&summary).join("\n");
        bail!(
            "no line is a procwarden event; give a log as `procwarden run` writes it, or its export as JSON\n{faults}"
        );
    }
    options.query.style.show(&summary, show::describe)
}

fn default_log(query: &Query) -> Result<PathBuf> {
    let found = locate::default_log(&query.client)?;
    if let Some(doubt) = found.doubt {
        let note = Text::new(format!("reading the configured log, {}, because {doubt}", found.path.display()));
        let _ = writeln!(anstream::stderr(), "{} {note}", paint(NOTABLE, "warning:"));
    }
    Ok(found.path)
}
