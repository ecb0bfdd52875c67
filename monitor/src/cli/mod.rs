//! From the command line to an exit status.

mod arguments;
mod diagnostics;
mod manual;
mod markdown;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};

use crate::cli::arguments::{Arguments, Subcommand};
use crate::cli::diagnostics::Diagnostics;
use crate::commands::output::{self, ReaderLeft};
use crate::commands::{check_config, doctor, exec, explain, leaks, order, report, status, top, tree};
use crate::daemon;

/// Runs the `procwarden` command.
pub fn main() -> ExitCode {
    match run() {
        Ok(code) => code,
        Err(error) if error.is::<ReaderLeft>() => ExitCode::SUCCESS,
        Err(error) => {
            output::print_error(&error);
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<ExitCode> {
    // A reload can be asked for as soon as there is a pid. The daemon lets SIGHUP through once it has a handler.
    let inherited = SigSet::from(Signal::SIGHUP).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let arguments = Arguments::parse();
    if !matches!(arguments.subcommand, Subcommand::Run { .. }) {
        inherited.thread_set_mask()?;
    }
    // A thread that started before this would take the signals that are meant for the command.
    let mask = matches!(arguments.subcommand, Subcommand::Exec(_)).then(exec::block_signals).transpose()?;
    let diagnostics = Diagnostics::start(arguments.verbose)?;
    let outcome = dispatch(arguments.subcommand, mask);
    diagnostics.finish();
    outcome
}

fn dispatch(subcommand: Subcommand, mask: Option<SigSet>) -> Result<ExitCode> {
    let outcome = match subcommand {
        Subcommand::Exec(options) => return Ok(exec::run(&options, mask.unwrap_or_else(SigSet::empty))),
        Subcommand::Leaks(options) => leaks::run(&options),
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
    };
    outcome.map(|()| ExitCode::SUCCESS)
}
