//! Where news of processes comes from: the probes, or pidfds when they cannot load.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use monitor_core::Input;
use monitor_core::domain::{Moment, Port, ProcessId};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::observe::exits::Exits;
use crate::observe::probes::Probes;

pub enum Source {
    Probes(Box<Probes>),
    Pidfds(Exits),
}

impl Source {
    pub fn probes(&mut self) -> Option<&mut Probes> {
        if let Source::Probes(probes) = self { Some(probes) } else { None }
    }

    pub fn drain(&mut self, take: impl FnMut(Moment, Input)) {
        match self {
            Source::Probes(probes) => probes.drain(take),
            Source::Pidfds(exits) => exits.drain(take),
        }
    }

    pub fn watch(&mut self, id: ProcessId, watched: bool) {
        match self {
            Source::Probes(probes) => probes.watch(id.pid, watched),
            Source::Pidfds(exits) if watched => exits.watch(id),
            Source::Pidfds(exits) => exits.unwatch(id),
        }
    }

    pub fn watch_port(&mut self, port: Port, watched: bool) {
        if let Some(probes) = self.probes() {
            probes.watch_port(port, watched);
        }
    }

    /// Becomes readable when there is urgent news.
    #[expect(unsafe_code, reason = "tokio has no safe way to wait on a descriptor of another kind than its own")]
    pub fn readiness(&self) -> io::Result<AsyncFd<OwnedFd>> {
        let descriptor = match self {
            Source::Probes(probes) => probes.as_fd().try_clone_to_owned()?,
            Source::Pidfds(exits) => exits.as_fd().try_clone_to_owned()?,
        };
        // SAFETY: the descriptor is owned, and is neither replaced nor closed while it is registered.
        Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
    }
}
