//! `procwarden exec`

mod clean_up;
mod step;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use monitor_core::domain::Text;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, kill, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rustix::process::{WaitOptions, WaitStatus, wait};

use self::step::Observer;
use crate::commands::output::print_error;
use crate::config::{Config, Overrides};

/// Those of job control reach the whole process group, and stop or wake this process too.
const PASSED_ON: [Signal; 8] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGWINCH,
];
const OBSERVE_EVERY: Duration = Duration::from_millis(500);
/// As `env` and `timeout` have them.
const OWN_FAILURE: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;
const SIGNAL_BASE: u8 = 128;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Say what would be ended, but send no signal and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Returns the mask from before, which is the command's.
pub fn block_signals() -> Result<SigSet> {
    Ok(taken_signals().thread_swap_mask(SigmaskHow::SIG_BLOCK)?)
}

fn taken_signals() -> SigSet {
    PASSED_ON.into_iter().chain([Signal::SIGCHLD]).collect()
}

pub fn run(options: &Options, mask: SigSet) -> ExitCode {
    let status = match supervise(options, mask) {
        Ok(status) => status,
        Err(error) => {
            print_error(&error);
            return ExitCode::from(match error.downcast_ref::<NotStarted>() {
                Some(NotStarted(_, ErrorKind::NotFound)) => NOT_FOUND,
                Some(_) => CANNOT_RUN,
                None => OWN_FAILURE,
            });
        }
    };
    let Some(number) = status.terminating_signal() else {
        return ExitCode::from(status.exit_status().unwrap_or(0) as u8);
    };
    // A shell stops its loop only if its child died of the Ctrl-C. The other signals might dump this process's core.
    if let Ok(fatal @ (Signal::SIGHUP | Signal::SIGINT | Signal::SIGTERM | Signal::SIGKILL)) = Signal::try_from(number)
    {
        let _ = raise(fatal).and_then(|()| SigSet::from(fatal).thread_unblock());
    }
    ExitCode::from(SIGNAL_BASE + number as u8)
}

#[derive(Debug)]
struct NotStarted(Text, ErrorKind);

impl std::fmt::Display for NotStarted {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "cannot run {}", self.0)
    }
}

/// Once the command has run, its status stands, whatever goes wrong with what it left.
fn supervise(options: &Options, mask: SigSet) -> Result<WaitStatus> {
    let config = Config::load(None, &Overrides { dry_run: options.dry_run, ..Overrides::default() })?;
    let signals = SignalFd::with_flags(&taken_signals(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    set_child_subreaper(true).context("cannot become a subreaper")?;
    let mut observer = Observer::new(&config.policy, &options.command)?;
    let child = spawn(&options.command, mask).map_err(|error| {
        let cause = NotStarted(Text::new(options.command[0].as_encoded_bytes()), error.kind());
        anyhow::Error::new(error).context(cause)
    })?;
    let status = wait_for(child, &signals, &mut observer)?;
    if collect(child).1
        && let Err(error) = clean_up::run(config, observer.into_step(child))
    {
        print_error(&error);
    }
    collect(child);
    Ok(status)
}

#[expect(unsafe_code, reason = "neither crate has a safe way to set a disposition, or a child's signal mask")]
fn spawn(words: &[OsString], mask: SigSet) -> io::Result<Pid> {
    // An inherited SIG_IGN would have the kernel discard the command's status.
    // SAFETY: the default disposition runs no code.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    let mut command = Command::new(&words[0]);
    // SAFETY: setting the mask is async-signal-safe, and the closure allocates nothing.
    unsafe { command.args(&words[1..]).pre_exec(move || Ok(mask.thread_set_mask()?)) };
    Ok(Pid::from_raw(command.spawn()?.id() as i32))
}

/// The command stays in this process group, so it has the terminal and gets the terminal's signals by itself.
fn wait_for(child: Pid, signals: &SignalFd, observer: &mut Observer) -> Result<WaitStatus> {
    let mut observed = Instant::now();
    loop {
        let sources = [Some(signals.as_fd()), observer.news()];
        let mut polled: Vec<_> = sources.into_iter().flatten().map(|it| PollFd::new(it, PollFlags::POLLIN)).collect();
        match poll(&mut polled, PollTimeout::try_from(OBSERVE_EVERY.saturating_sub(observed.elapsed()))?) {
            Ok(_) | Err(Errno::EINTR) => observer.take_news(),
            Err(error) => return Err(error.into()),
        }
        while let Some(received) = signals.read_signal()? {
            let signal = Signal::try_from(received.ssi_signo as i32)?;
            // A terminal that hangs up tells only the leader of its session.
            let has_reached_it =
                received.ssi_code == libc::SI_KERNEL && !matches!(signal, Signal::SIGHUP | Signal::SIGALRM);
            if signal != Signal::SIGCHLD && !has_reached_it {
                // It has not been waited for, so the pid is still its own. It may have become another user's.
                let _ = kill(child, signal);
            }
        }
        if let (Some(status), _) = collect(child) {
            observer.take_news();
            return Ok(status);
        }
        if observed.elapsed() + Duration::from_millis(1) >= OBSERVE_EVERY {
            observer.observe();
            observed = Instant::now();
        }
    }
}

/// Waits for every child that has ended. Returns the command's status if it was one, and whether any child is left.
fn collect(command: Pid) -> (Option<WaitStatus>, bool) {
    let mut found = None;
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => found = found.or((pid.as_raw_pid() == command.as_raw()).then_some(status)),
            other => return (found, other.is_ok()),
        }
    }
}
