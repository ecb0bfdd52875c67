//! Signals, which go only to one process whose identity has been checked. Never to a pid, and never to a group.

use std::io;
use std::os::fd::OwnedFd;

use procfs::process::{StatM, Status};
use rustix::process::{Signal, pidfd_send_signal};

use crate::model::catalogue::CloseSignal;
use crate::model::identity::ProcessId;
use crate::model::program::base_name;
use crate::model::workload::Force;
use crate::observe::process::ProcDir;

pub struct Verified {
    pidfd: OwnedFd,
    process: ProcDir,
    /// Resident and not backed by a file.
    pub memory_bytes: u64,
    /// Present if it was asked for.
    name: Option<Vec<u8>>,
}

impl Verified {
    /// Fails with ESRCH or ENOENT if the process has ended, whoever has its pid now.
    pub fn open(id: ProcessId, read_name: bool) -> io::Result<Verified> {
        let (pidfd, process) = ProcDir::with_pidfd(id)?;
        let pages: StatM = process.parse("statm")?;
        let memory_bytes = pages.resident.saturating_sub(pages.shared) * procfs::page_size();
        let (process, name) = if read_name {
            let thread = process.living_thread()?;
            let name = base_name(&thread.executable()?.0).to_vec();
            (thread, Some(name))
        } else {
            (process, None)
        };
        Ok(Verified { pidfd, process, memory_bytes, name })
    }

    pub fn name(&self) -> Option<&[u8]> {
        self.name.as_deref()
    }

    /// False if no signal was called for.
    pub fn send(&self, force: Force) -> io::Result<bool> {
        let signal = match force {
            Force::LetExit => return Ok(false),
            Force::Kill => return Ok(pidfd_send_signal(&self.pidfd, Signal::KILL).map(|()| true)?),
            Force::Close(CloseSignal::Interrupt) => (!self.was_interrupted()?).then_some(Signal::INT),
            Force::Close(CloseSignal::Terminate) | Force::Terminate => Some(Signal::TERM),
        };
        if let Some(signal) = signal {
            pidfd_send_signal(&self.pidfd, signal)?;
        }
        // A stopped process acts on nothing until it runs. One that has died already needs no waking.
        let _ = pidfd_send_signal(&self.pidfd, Signal::CONT);
        Ok(signal.is_some())
    }

    /// Ctrl-C reaches a browser together with its owner. Chromium then drops its handler for SIGINT and keeps the one
    /// for SIGTERM, so that a second SIGINT would kill it in the middle of saving.
    fn was_interrupted(&self) -> io::Result<bool> {
        let status: Status = self.process.parse("status")?;
        let has = |mask: u64, signal: Signal| mask & (1 << (signal.as_raw() - 1)) != 0;
        Ok(has(status.shdpnd, Signal::INT) || (has(status.sigcgt, Signal::TERM) && !has(status.sigcgt, Signal::INT)))
    }
}
