//! Without the probes: learns of the end of chosen processes through pidfds.

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use monitor_core::Input;
use monitor_core::domain::{Moment, ProcessId};
use rustix::event::{Timespec, epoll};

use crate::clock;
use crate::observe::process::{ProcDir, is_gone};

pub struct Exits {
    poller: OwnedFd,
    watched: HashMap<u32, (ProcessId, OwnedFd)>,
    already_gone: Vec<ProcessId>,
}

impl Exits {
    pub fn new() -> io::Result<Exits> {
        Ok(Exits {
            poller: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            watched: HashMap::new(),
            already_gone: Vec::new(),
        })
    }

    /// With no descriptor to spare, the end is left for a sweep to find.
    pub fn watch(&mut self, id: ProcessId) {
        match ProcDir::with_pidfd(id) {
            Ok((pidfd, _)) => {
                if epoll::add(&self.poller, &pidfd, epoll::EventData::new_u64(id.pid.into()), epoll::EventFlags::IN)
                    .is_ok()
                {
                    self.watched.insert(id.pid, (id, pidfd));
                }
            }
            Err(error) if is_gone(&error) => self.already_gone.push(id),
            Err(_) => {}
        }
    }

    pub fn unwatch(&mut self, id: ProcessId) {
        if self.watched.get(&id.pid).is_some_and(|(known, _)| *known == id) {
            self.watched.remove(&id.pid);
        }
    }

    pub fn drain(&mut self, mut take: impl FnMut(Moment, Input)) {
        for id in self.already_gone.drain(..) {
            take(clock::now(), Input::Exited { id, status: None, context: None });
        }
        let mut buffer = [MaybeUninit::uninit(); 64];
        while let Ok((ready @ [_, ..], _)) = epoll::wait(&self.poller, &mut buffer, Some(&Timespec::default())) {
            for (id, pidfd) in ready.iter().filter_map(|event| self.watched.remove(&({ event.data }.u64() as u32))) {
                let status = status_of_zombie(id).or_else(|| status_once_collected(&pidfd));
                take(clock::now(), Input::Exited { id, status: status.map(|it| it as u16), context: None });
            }
        }
    }
}

impl AsFd for Exits {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

/// Another user's zombie shows 0, which spares.
fn status_of_zombie(id: ProcessId) -> Option<i32> {
    ProcDir::of(id).ok().and_then(|(_, stat)| stat.exit_code)
}

/// Linux 6.15 and later keep it for the holders of a pidfd.
#[expect(unsafe_code, reason = "no crate wraps this ioctl")]
fn status_once_collected(pidfd: &OwnedFd) -> Option<i32> {
    // SAFETY: the structure holds only integers.
    let mut info: libc::pidfd_info = unsafe { std::mem::zeroed() };
    info.mask = libc::PIDFD_INFO_EXIT.into();
    // SAFETY: the request encodes the size of the structure that it is given.
    let result = unsafe { libc::ioctl(pidfd.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info) };
    (result == 0 && info.mask & u64::from(libc::PIDFD_INFO_EXIT) != 0).then_some(info.exit_code)
}
