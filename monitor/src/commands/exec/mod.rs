//! `procwarden exec`

mod clean_up;
mod step;
mod supervise;
mod witness;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::ExitCode;
use std::{env, fmt};

use anyhow::{Context, Result};
use monitor_core::domain::Text;
use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{SigSet, Signal};
use rustix::process::WaitStatus;

use self::step::Observer;
pub use self::supervise::block_signals;
use self::supervise::{Supervised, end_like, has_children};
use crate::commands::output::print_error;
use crate::config::{Config, Overrides};

/// As `env` and `timeout` have them.
const OWN_FAILURE: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Say what would be ended, but send no signal and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Debug)]
struct NotStarted(Text, ErrorKind);

impl fmt::Display for NotStarted {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "cannot run {}", self.0)
    }
}

/// `mask` is what [`block_signals`] returned.
pub fn run(options: &Options, mask: SigSet) -> ExitCode {
    // A shell that executes this program leaves it its children, such as the `gzip` of `> >(gzip > log.gz)`. They are
    // not the command's, so the work is left to a child that has none.
    let outcome = if has_children() { run_again(mask) } else { run_and_clean_up(options, mask) };
    outcome.map(end_like).unwrap_or_else(|error| {
        print_error(&error);
        ExitCode::from(match error.downcast_ref::<NotStarted>() {
            Some(NotStarted(_, ErrorKind::NotFound)) => NOT_FOUND,
            Some(_) => CANNOT_RUN,
            None => OWN_FAILURE,
        })
    })
}

fn run_again(mask: SigSet) -> Result<WaitStatus> {
    let words: Vec<_> = [env::current_exe()?.into()].into_iter().chain(env::args_os().skip(1)).collect();
    Supervised::start(&words, mask)?.wait(None)
}

/// Once the command has run, its status stands, whatever goes wrong with what it left.
fn run_and_clean_up(options: &Options, mask: SigSet) -> Result<WaitStatus> {
    let config = Config::load(None, &Overrides { dry_run: options.dry_run, ..Overrides::default() })?;
    set_child_subreaper(true).context("cannot become a subreaper")?;
    let mut observer = Observer::new(&config.policy, &options.command)?;
    let command = Supervised::start(&options.command, mask).map_err(|error| {
        let cause = NotStarted(Text::new(options.command[0].as_encoded_bytes()), error.kind());
        anyhow::Error::new(error).context(cause)
    })?;
    let pid = command.pid;
    let status = command.wait(Some(&mut observer))?;
    observer.follow_last_forks();
    if has_children() {
        // A person can give up waiting. A runner's SIGTERM is the very reason to go on.
        SigSet::from(Signal::SIGINT).thread_unblock()?;
        if let Err(error) = clean_up::run(config, observer.into_step(pid)) {
            print_error(&error.context("the command has run, but what it left may still be running"));
        }
        has_children();
    }
    Ok(status)
}
