//! Signals, which go only to one process whose identity has been checked, and only on an order of the core.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;

use monitor_core::catalogue::base_name;
use monitor_core::domain::{self, ProcessId};
use monitor_core::messages::{HeldProcess, Order, SignalResult, Victim};
use procfs::process::Status;
use rustix::process::{Signal, pidfd_send_signal};

use crate::observe::process::ProcDir;
use crate::observe::traces::has_signal;

pub struct Verified {
    id: ProcessId,
    pidfd: OwnedFd,
    process: ProcDir,
    pub facts: HeldProcess,
}

impl Verified {
    /// Fails with ESRCH or ENOENT if the process has ended, whoever has its pid now.
    pub fn open(victim: &Victim) -> io::Result<Verified> {
        let (pidfd, mut process) = ProcDir::with_pidfd(victim.id)?;
        let memory_bytes = process.private_memory()?;
        let mut name = None;
        if victim.expected_name.is_some() {
            process = process.living_thread()?;
            name = Some(base_name(&process.executable()?.0).to_vec());
        }
        Ok(Verified { id: victim.id, pidfd, process, facts: HeldProcess { memory_bytes, name } })
    }

    pub fn send(&self, order: &Order) -> io::Result<SignalResult> {
        if order.victim() != self.id {
            return Err(ErrorKind::InvalidInput.into());
        }
        let signal = match order.signal() {
            domain::Signal::Interrupt => (!self.was_interrupted()?).then_some(Signal::INT),
            domain::Signal::Terminate => Some(Signal::TERM),
            domain::Signal::Kill => Some(Signal::KILL),
        };
        if let Some(signal) = signal {
            pidfd_send_signal(&self.pidfd, signal)?;
        }
        // A stopped process acts on nothing else until it runs. One that has died already needs no waking.
        if signal != Some(Signal::KILL) {
            let _ = pidfd_send_signal(&self.pidfd, Signal::CONT);
        }
        Ok(if signal.is_some() { SignalResult::Sent } else { SignalResult::Withheld })
    }

    /// Ctrl-C reaches a browser together with its owner. Chromium then drops its handler for SIGINT and keeps the one
    /// for SIGTERM, so that a second SIGINT would kill it in the middle of saving.
    fn was_interrupted(&self) -> io::Result<bool> {
        let status: Status = self.process.parse("status")?;
        let has = |mask, signal: Signal| has_signal(mask, signal.as_raw());
        Ok(has(status.shdpnd, Signal::INT) || (has(status.sigcgt, Signal::TERM) && !has(status.sigcgt, Signal::INT)))
    }
}
