//! From the command line to an exit status.

mod arguments;
mod diagnostics;
mod manual;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::cli::arguments::{Arguments, Subcommand};
use crate::cli::diagnostics::Diagnostics;
use crate::commands::output::{self, BAD, ReaderLeft, paint};
use crate::commands::{check_config, doctor, explain, order, report, status, top, tree};
use crate::daemon;

/// Runs the `procwarden` command.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    match run(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<ReaderLeft>() => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(anstream::stderr(), "{} {}", paint(BAD, "error:"), output::error_text(&error));
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: Arguments) -> Result<()> {
    let diagnostics = Diagnostics::start(arguments.verbose)?;
    let outcome = dispatch(arguments.subcommand);
    diagnostics.finish();
    outcome
}

fn dispatch(subcommand: Subcommand) -> Result<()> {
    match subcommand {
        Subcommand::Run { config, overrides } => daemon::run(config, overrides),
        Subcommand::Sweep(options) => daemon::sweep(options),
        Subcommand::Status(query) => status::run(&query),
        Subcommand::Tree(options) => tree::run(&options),
        Subcommand::Top(options) => top::run(&options),
        Subcommand::Explain(subject) => explain::run(&subject),
        Subcommand::Keep { subject, undo } => order::keep(&subject, !undo),
        Subcommand::Reap(subject) => order::reap(&subject),
        Subcommand::Report(options) => report::run(&options),
        Subcommand::Doctor(options) => doctor::run(&options),
        Subcommand::CheckConfig(options) => check_config::run(&options),
        Subcommand::Completions { shell } => output::print(&manual::completions(shell)),
        Subcommand::Man { directory } => manual::write_pages(&directory),
    }
}
