//! The system calls that have no safe wrapper.
#![allow(unsafe_code, reason = "small system-call wrappers")]

use std::io;
use std::net::UdpSocket;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// The child's pid in the parent, and `None` in the child.
pub fn fork() -> io::Result<Option<u32>> {
    // SAFETY: the stand-in's other threads share no lock with this one but the allocator's, which glibc resets.
    checked(unsafe { libc::fork() }).map(|pid| (pid > 0).then_some(pid as u32))
}

/// The copy's pid, or 0 in the copy.
pub fn fork_sibling() -> io::Result<u32> {
    let flags = (libc::CLONE_PARENT | libc::SIGCHLD) as libc::c_long;
    // SAFETY: with no new stack it acts as `fork`. The caller has no other thread, so no lock is left held.
    checked(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) } as _).map(|pid| pid as u32)
}

pub fn ignore_broken_pipes() {
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
}

pub fn restore_signals(signals: &[libc::c_int]) {
    for &signal in signals {
        // SAFETY: the default disposition installs no handler.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

pub fn raise_loopback() -> io::Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    // SAFETY: all zeroes are a valid `ifreq`, and the request outlives the call.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        checked(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request)).map(drop)
    }
}

pub fn in_new_session(command: &mut Command) {
    // SAFETY: `setsid` is async-signal-safe.
    unsafe { command.pre_exec(|| checked(libc::setsid()).map(drop)) };
}

/// Gives the child these as descriptors 3 and 4.
pub fn with_pipe(command: &mut Command, ends: [RawFd; 2]) {
    // SAFETY: `fcntl` and `dup2` are async-signal-safe. Both ends move out of the way first, as one may be 3 or 4.
    unsafe {
        command.pre_exec(move || {
            let moved = ends.map(|end| libc::fcntl(end, libc::F_DUPFD_CLOEXEC, 100));
            checked(libc::dup2(moved[0], 3)).and(checked(libc::dup2(moved[1], 4))).map(drop)
        })
    };
}

/// Takes over descriptors 3 and 4, which then stay out of children.
pub fn inherited_pipe() -> io::Result<std::fs::File> {
    // SAFETY: `fcntl` proves that both are open, and nothing else in the process owns them.
    unsafe {
        checked(libc::fcntl(3, libc::F_SETFD, libc::FD_CLOEXEC))?;
        checked(libc::fcntl(4, libc::F_SETFD, libc::FD_CLOEXEC))?;
        Ok(std::os::fd::FromRawFd::from_raw_fd(3))
    }
}

pub fn end_this_thread() {
    // SAFETY: the thread's stack stays mapped, and no other thread refers to it.
    unsafe { libc::syscall(libc::SYS_exit, 0) };
}

pub fn fault() {
    // SAFETY: the first page is never mapped, so the write ends the process and changes nothing.
    unsafe { std::ptr::without_provenance_mut::<u8>(8).write_volatile(0) };
}
