//! From the command line to an exit status.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::config::Overrides;
use crate::daemon::{self, SweepOptions};

#[derive(Parser)]
enum Subcommand {
    Run {
        #[arg(long)]
        config: Option<PathBuf>,
        #[command(flatten)]
        overrides: Overrides,
    },
    Sweep(SweepOptions),
}

/// Runs the `procwarden` command.
pub fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(std::io::stderr).without_time().init();
    let outcome: anyhow::Result<()> = match Subcommand::parse() {
        Subcommand::Run { config, overrides } => daemon::run(config, overrides),
        Subcommand::Sweep(options) => daemon::sweep(options),
    };
    outcome
        .inspect_err(|error: &anyhow::Error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
