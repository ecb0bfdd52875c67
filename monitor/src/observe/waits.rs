//! What a process's threads are blocked on, from the system call that each is in.

use std::collections::BTreeSet;
use std::io;

use crate::observe::process::{ProcDir, if_visible};

/// The rest count as waiting with a timeout.
const MAX_THREADS: usize = 256;
/// Of one call's list of descriptors.
const MAX_DESCRIPTORS: usize = 1024;

#[derive(Debug)]
pub struct Wait {
    pub object: Object,
    pub has_no_timeout: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Object {
    Descriptors(Vec<u32>),
    /// In memory that other processes may share.
    SharedLock,
    PrivateLock,
    Child,
}

#[derive(Debug, Default)]
pub struct Waits {
    /// Those that any thread waits to read from.
    pub descriptors: BTreeSet<u32>,
    /// None if the main thread runs, or is in some other call.
    pub main: Option<Wait>,
    /// A thread runs, or waits with a timeout.
    pub has_timed_thread: bool,
}

pub fn read(process: &ProcDir) -> io::Result<Waits> {
    let threads = process.threads()?;
    let mut waits = Waits { has_timed_thread: threads.len() > MAX_THREADS, ..Waits::default() };
    for thread in threads.into_iter().take(MAX_THREADS) {
        // Reading this takes the right to trace the process, which Yama can deny to its own user.
        let call = if_visible(process.text(&format!("task/{thread}/syscall")))?.unwrap_or_default();
        let wait = wait_in(process, &call);
        waits.has_timed_thread |= !wait.as_ref().is_some_and(|it| it.has_no_timeout);
        if let Some(Wait { object: Object::Descriptors(numbers), .. }) = &wait {
            waits.descriptors.extend(numbers);
        }
        if thread == process.pid {
            waits.main = wait;
        }
    }
    Ok(waits)
}

/// `call` is as in `0 0x3 0x7f4c85c95000 0x20000 …`: the number, then the arguments.
fn wait_in(process: &ProcDir, call: &str) -> Option<Wait> {
    let mut words = call.split(' ');
    let number = words.next()?.parse().ok()?;
    let arguments: Vec<_> =
        words.filter_map(|it| u64::from_str_radix(it.trim().strip_prefix("0x")?, 16).ok()).collect();
    let &[first, second, third, fourth, fifth, ..] = &arguments[..] else { return None };
    let is_negative = |milliseconds: u64| (milliseconds as i32) < 0;
    let (waited, has_no_timeout) = match number {
        libc::SYS_read
        | libc::SYS_readv
        | libc::SYS_recvfrom
        | libc::SYS_recvmsg
        | libc::SYS_accept
        | libc::SYS_accept4 => (vec![first as u32], true),
        libc::SYS_futex => {
            let is_private = second as i32 & libc::FUTEX_PRIVATE_FLAG != 0;
            return Some(Wait {
                object: if is_private { Object::PrivateLock } else { Object::SharedLock },
                has_no_timeout: fourth == 0,
            });
        }
        libc::SYS_wait4 | libc::SYS_waitid => return Some(Wait { object: Object::Child, has_no_timeout: true }),
        libc::SYS_epoll_pwait => (in_epoll(process, first)?, is_negative(fourth)),
        libc::SYS_epoll_pwait2 => (in_epoll(process, first)?, fourth == 0),
        libc::SYS_ppoll => (in_poll(process, first, second)?, third == 0),
        libc::SYS_pselect6 => (in_select(process, first, second)?, fifth == 0),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => (in_epoll(process, first)?, is_negative(fourth)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => (in_poll(process, first, second)?, is_negative(third)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_select => (in_select(process, first, second)?, fifth == 0),
        _ => return None,
    };
    // With neither, it waits for a signal, which anyone can send. `pause` is such a `ppoll` on arm64.
    (!waited.is_empty() || !has_no_timeout).then_some(Wait { object: Object::Descriptors(waited), has_no_timeout })
}

/// Each has a line such as `tfd:        0 events:       19 data: …`.
fn in_epoll(process: &ProcDir, epoll: u64) -> Option<Vec<u32>> {
    let for_reading = |line: &str| {
        let mut words = line.strip_prefix("tfd:")?.split_whitespace();
        let (number, events) = (words.next()?.parse().ok()?, i32::from_str_radix(words.nth(1)?, 16).unwrap_or(-1));
        (events & libc::EPOLLIN != 0).then_some(number)
    };
    Some(process.text(&format!("fdinfo/{}", epoll as u32)).ok()?.lines().filter_map(for_reading).collect())
}

/// A `pollfd` is the descriptor, and then two shorts of which the first is the events that are wanted.
fn in_poll(process: &ProcDir, address: u64, count: u64) -> Option<Vec<u32>> {
    let bytes = process.read_at(address, size_of::<libc::pollfd>() * MAX_DESCRIPTORS.min(count as usize)).ok()?;
    let for_reading = |&[a, b, c, d, low, high, _, _]: &[u8; 8]| {
        u32::try_from(i32::from_ne_bytes([a, b, c, d]))
            .ok()
            .filter(|_| i16::from_ne_bytes([low, high]) & libc::POLLIN != 0)
    };
    Some(bytes.as_chunks().0.iter().filter_map(for_reading).collect())
}

/// The set is a bitmap, and the kernel writes to it only as the call returns.
fn in_select(process: &ProcDir, count: u64, address: u64) -> Option<Vec<u32>> {
    let count = if address == 0 { 0 } else { MAX_DESCRIPTORS.min(count as u32 as usize) };
    let bytes = process.read_at(address, count.div_ceil(8)).ok()?;
    Some((0..count).filter(|number| bytes[number / 8] & (1 << (number % 8)) != 0).map(|number| number as u32).collect())
}
