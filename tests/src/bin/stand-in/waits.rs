//! Blocks the main thread through the C library, which picks other system calls on each architecture.
#![allow(unsafe_code, reason = "small system-call wrappers")]

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;
use std::{io, mem, ptr, thread};

use anyhow::{Result, bail};
use procwarden_tests::orders::{Call, Wakener};
use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};

const TIMEOUT: Duration = Duration::from_hours(1);

/// Returns only with an error.
pub fn block(call: Call, wakener: Wakener) -> Result<()> {
    // As a pool's worker does, it holds both ends of its queue.
    let (queue, _sender) = io::pipe()?;
    let waited = match wakener {
        Wakener::Timer => timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
        _ => queue.into(),
    };
    // `poll` passes over a negative one, and `epoll_ctl` refuses it.
    let descriptor = if wakener == Wakener::Signal { -1 } else { waited.as_raw_fd() };
    let timeout = (wakener == Wakener::Timeout).then_some(TIMEOUT);
    match (call, timeout) {
        (Call::Read, _) => drop(File::from(waited).read(&mut [0; 8])),
        (Call::Poll, _) => poll(descriptor, timeout),
        (Call::Select, _) => select(descriptor, timeout),
        (Call::Epoll, _) => epoll(descriptor, timeout),
        (Call::Futex, None) => crate::stay(),
        (Call::Futex, Some(timeout)) => thread::park_timeout(timeout),
        (Call::Pause, _) => nix::unistd::pause(),
    }
    bail!("{call:?} returned: {}", io::Error::last_os_error())
}

fn milliseconds(timeout: Option<Duration>) -> libc::c_int {
    timeout.map_or(-1, |it| it.as_millis() as libc::c_int)
}

fn poll(descriptor: RawFd, timeout: Option<Duration>) {
    let mut wanted = libc::pollfd { fd: descriptor, events: libc::POLLIN, revents: 0 };
    // SAFETY: the list has one entry, and outlives the call.
    unsafe { libc::poll(&mut wanted, 1, milliseconds(timeout)) };
}

fn select(descriptor: RawFd, timeout: Option<Duration>) {
    let mut timeout = timeout.map(|it| libc::timeval { tv_sec: it.as_secs() as _, tv_usec: 0 });
    let timeout = timeout.as_mut().map_or(ptr::null_mut(), ptr::from_mut);
    // SAFETY: all zeroes are an empty set, the descriptor is small, and the set and the timeout outlive the call.
    unsafe {
        let mut wanted: libc::fd_set = mem::zeroed();
        if descriptor >= 0 {
            libc::FD_SET(descriptor, &mut wanted);
        }
        libc::select(descriptor + 1, &mut wanted, ptr::null_mut(), ptr::null_mut(), timeout);
    }
}

fn epoll(descriptor: RawFd, timeout: Option<Duration>) {
    let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
    // SAFETY: the list has one entry, and outlives the calls.
    unsafe {
        let epoll = libc::epoll_create1(libc::EPOLL_CLOEXEC);
        libc::epoll_ctl(epoll, libc::EPOLL_CTL_ADD, descriptor, &mut event);
        libc::epoll_wait(epoll, &mut event, 1, milliseconds(timeout));
    }
}
