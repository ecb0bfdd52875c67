//! Signals, which go only to one process whose identity has been checked. Never to a pid, and never to a group.

use std::io;
use std::os::fd::OwnedFd;

use procfs::process::StatM;
use rustix::process::{Signal, pidfd_send_signal};

use crate::model::identity::ProcessId;
use crate::model::image::base_name;
use crate::model::workload::Force;
use crate::observe::process::ProcDir;

pub struct Verified {
    pidfd: OwnedFd,
    /// Resident and not backed by a file.
    pub memory_bytes: u64,
    /// Present if it was asked for.
    name: Option<Vec<u8>>,
}

impl Verified {
    /// Fails with ESRCH or ENOENT if the process has ended, whoever has its pid now.
    pub fn open(id: ProcessId, read_name: bool) -> io::Result<Verified> {
        let (pidfd, process): (OwnedFd, ProcDir) = ProcDir::with_pidfd(id)?;
        let pages: StatM = process.parse("statm")?;
        let memory_bytes: u64 = pages.resident.saturating_sub(pages.shared) * procfs::page_size();
        let name: Option<Vec<u8>> =
            if read_name { Some(base_name(&process.living_thread()?.executable()?.0).to_vec()) } else { None };
        Ok(Verified { pidfd, memory_bytes, name })
    }

    pub fn name(&self) -> Option<&[u8]> {
        self.name.as_deref()
    }

    pub fn send(&self, force: Force) -> io::Result<()> {
        match force {
            Force::Kill => Ok(pidfd_send_signal(&self.pidfd, Signal::KILL)?),
            Force::Terminate => {
                pidfd_send_signal(&self.pidfd, Signal::TERM)?;
                // A stopped process acts on nothing until it runs. One that has died already needs no waking.
                let _: rustix::io::Result<()> = pidfd_send_signal(&self.pidfd, Signal::CONT);
                Ok(())
            }
        }
    }
}
