//! Threads, and locks that survive a panic elsewhere: a fault in reporting must not stop the reaping.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Context;
use rustix::process::{getpriority_process, setpriority_process};

const JOIN_POLL: Duration = Duration::from_millis(2);

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn wait_while<'a, T>(
    changed: &Condvar,
    guard: MutexGuard<'a, T>,
    limit: Option<Duration>,
    condition: impl FnMut(&mut T) -> bool,
) -> MutexGuard<'a, T> {
    match limit {
        Some(limit) => changed.wait_timeout_while(guard, limit, condition).unwrap_or_else(PoisonError::into_inner).0,
        None => changed.wait_while(guard, condition).unwrap_or_else(PoisonError::into_inner),
    }
}

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> anyhow::Result<JoinHandle<()>> {
    thread::Builder::new()
        .name(name.to_owned())
        .spawn(work)
        .with_context(|| format!("cannot start the {name} thread; raise the limit on tasks (TasksMax, ulimit -u)"))
}

/// A thread inherits the loop's raised priority, and on Linux can give it up for itself alone.
pub fn give_up_raised_priority() {
    if getpriority_process(None).is_ok_and(|nice| nice < 0) {
        let _ = setpriority_process(None, 0);
    }
}

pub fn wait_for_end(thread: &JoinHandle<()>, deadline: Instant) {
    while !thread.is_finished() && Instant::now() < deadline {
        thread::sleep(JOIN_POLL);
    }
}
