//! Runs a command as if nothing stood between it and its caller: the same signals, terminal and end.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl::{set_dumpable, set_pdeathsig};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, kill, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, dup2_stdin, dup2_stdout, getpgid, getpgrp, tcgetpgrp};
use rustix::process::{WaitOptions, WaitStatus, wait};

use crate::commands::exec::step::Observer;
use crate::commands::exec::witness::Witness;

/// Those of job control reach the whole process group, and stop or wake this process too.
const PASSED_ON: [Signal; 10] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGWINCH,
    Signal::SIGXCPU,
    Signal::SIGPWR,
];
const OBSERVE_EVERY: Duration = Duration::from_millis(500);
/// A signal to a group reaches its processes one after another.
const GROUP_DELIVERY: Duration = Duration::from_millis(10);
const SIGNAL_BASE: u8 = 128;

/// Returns the mask from before, which is the command's. This has to come before the first thread.
pub fn block_signals() -> Result<SigSet> {
    // An inherited SIG_IGN would have the kernel discard the command's status.
    reset(Signal::SIGCHLD);
    Ok(taken_signals().thread_swap_mask(SigmaskHow::SIG_BLOCK)?)
}

fn taken_signals() -> SigSet {
    PASSED_ON.into_iter().chain([Signal::SIGCHLD]).collect()
}

pub struct Supervised {
    pub pid: Pid,
    witness: Option<Witness>,
}

impl Supervised {
    /// The command stays in this process group, so it has the terminal. It dies if this process is killed.
    pub fn start(words: &[OsString], mask: SigSet) -> io::Result<Supervised> {
        let pid = Pid::from_raw(child(&words[0], mask).args(&words[1..]).spawn()?.id() as i32);
        // Whoever is at the other end of these must see the command close them.
        if let Ok(nothing) = File::options().read(true).write(true).open("/dev/null") {
            let _ = dup2_stdout(&nothing);
            if !io::stdin().is_terminal() {
                let _ = dup2_stdin(&nothing);
            }
        }
        Ok(Supervised { pid, witness: Witness::start(child("cat".as_ref(), taken_signals())) })
    }

    pub fn wait(mut self, mut observer: Option<&mut Observer>) -> Result<WaitStatus> {
        let signals = SignalFd::with_flags(&taken_signals(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        let mut next_look = Instant::now() + OBSERVE_EVERY;
        loop {
            let sources = [Some(signals.as_fd()), observer.as_ref().and_then(|it| it.news())];
            let mut polled: Vec<_> =
                sources.into_iter().flatten().map(|it| PollFd::new(it, PollFlags::POLLIN)).collect();
            let is_due =
                match poll(&mut polled, PollTimeout::try_from(next_look.saturating_duration_since(Instant::now()))?) {
                    Ok(ready) => ready == 0 || next_look <= Instant::now(),
                    Err(Errno::EINTR) => false,
                    Err(error) => return Err(error.into()),
                };
            observer.iter_mut().for_each(|it| it.take_news());
            self.pass_on(&signals);
            if let Some(status) = self.collect() {
                return Ok(status);
            }
            if is_due {
                observer.iter_mut().for_each(|it| it.observe());
                next_look = Instant::now() + OBSERVE_EVERY;
            }
        }
    }

    fn pass_on(&mut self, signals: &SignalFd) {
        let take = || {
            let received = std::iter::from_fn(|| signals.read_signal().ok()?);
            received
                .filter_map(|it| Signal::try_from(it.ssi_signo as i32).ok())
                .filter(|it| *it != Signal::SIGCHLD)
                .collect::<Vec<_>>()
        };
        let mut received = take();
        if received.is_empty() {
            return;
        }
        sleep(GROUP_DELIVERY);
        // A pending signal stays so, and each witness serves once.
        let witness = std::mem::replace(&mut self.witness, Witness::start(child("cat".as_ref(), taken_signals())));
        received.extend(take());
        let is_in_group = getpgid(Some(self.pid)) == Ok(getpgrp());
        received.retain(|signal| !(is_in_group && witness.as_ref().is_some_and(|it| it.has_had(*signal))));
        for signal in received {
            // It has not been waited for, so the pid is still its own. It may have become another user's.
            let _ = kill(self.pid, signal);
        }
    }

    /// Waits for every child that has ended. If the command has stopped itself, the shell has to see this process stop.
    fn collect(&self) -> Option<WaitStatus> {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            match status.stopping_signal().map(Signal::try_from) {
                _ if pid.as_raw_pid() != self.pid.as_raw() => {}
                None => return Some(status),
                // Only a terminal's shell would wake this process. Anyone else wakes the command alone.
                Some(Ok(stop)) if tcgetpgrp(io::stdin()) == Ok(getpgrp()) => {
                    let _ = raise(stop).and_then(|()| kill(self.pid, Signal::SIGCONT));
                }
                Some(_) => {}
            }
        }
        None
    }
}

/// Waits for those that have ended.
pub fn has_children() -> bool {
    std::iter::repeat_with(|| wait(WaitOptions::NOHANG))
        .find(|it| !matches!(it, Ok(Some(_))))
        .is_some_and(|it| it.is_ok())
}

/// Dies of the command's signal, if it had one. A shell stops its loop only if its child died of the Ctrl-C.
pub fn end_like(status: WaitStatus) -> ExitCode {
    let Some(number) = status.terminating_signal() else {
        return ExitCode::from(status.exit_status().unwrap_or(0) as u8);
    };
    if let Ok(fatal) = Signal::try_from(number) {
        reset(fatal);
        let _ = set_dumpable(false).and_then(|()| raise(fatal)).and_then(|()| SigSet::from(fatal).thread_unblock());
    }
    ExitCode::from(SIGNAL_BASE + number as u8)
}

#[expect(unsafe_code, reason = "no crate has a safe way to set a disposition")]
fn reset(which: Signal) {
    // SAFETY: the default disposition runs no code.
    let _ = unsafe { signal(which, SigHandler::SigDfl) };
}

#[expect(unsafe_code, reason = "the standard library has no safe way to set these in a child")]
fn child(program: &std::ffi::OsStr, mask: SigSet) -> Command {
    let mut command = Command::new(program);
    // SAFETY: both calls are async-signal-safe, and the closure allocates nothing.
    unsafe { command.pre_exec(move || Ok(set_pdeathsig(Signal::SIGKILL).and_then(|()| mask.thread_set_mask())?)) };
    command
}
