//! Reads that can hang for ever. A process's arguments are in its memory, which may be paged from a dead mount, and a
//! user's directory may be on one. Such a read cannot be cancelled, so its thread is left behind and the work goes on.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::observe::process::{ProcDir, all_pids, if_visible};
use crate::report::sync::lock;

const LIMIT: Duration = Duration::from_secs(1);
/// With this many, the memory of none of that user's processes is read.
const MAX_HUNG_PER_USER: usize = 4;
const MAX_HUNG: usize = 64;

/// For each thread that hangs on a process, that one's (uid, pid).
static HUNG_PROCESSES: Mutex<Vec<(u32, u32)>> = Mutex::new(Vec::new());
static USERS_AWAITED: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

pub fn may_read_memory(process: &ProcDir) -> io::Result<()> {
    let hung: BTreeSet<(u32, u32)> = lock(&HUNG_PROCESSES).iter().copied().collect();
    if hung.is_empty() {
        return Ok(());
    }
    let uid = process.user()?.0;
    let same_user = hung.iter().filter(|(user, _)| *user == uid).count();
    if same_user >= MAX_HUNG_PER_USER || hung.contains(&(uid, process.pid)) {
        Err(ErrorKind::TimedOut.into())
    } else {
        Ok(())
    }
}

struct Progress<T> {
    /// Last first.
    pids: Vec<u32>,
    found: Vec<T>,
    /// What each abandoned thread hangs on. A thread's number is how many were abandoned before it.
    abandoned: Vec<(u32, u32)>,
}

/// Looks at every process. One that hangs is looked at again, with `may_read_memory` refusing.
pub fn look_at_all<T: Send + 'static>(
    look: impl Fn(u32) -> io::Result<Option<T>> + Send + Sync + 'static,
) -> io::Result<Vec<T>> {
    look_at(all_pids()?, look)
}

fn look_at<T: Send + 'static>(
    mut pids: Vec<u32>,
    look: impl Fn(u32) -> io::Result<Option<T>> + Send + Sync + 'static,
) -> io::Result<Vec<T>> {
    pids.reverse();
    let shared = Arc::new((Mutex::new(Progress { pids, found: Vec::new(), abandoned: Vec::new() }), look));
    loop {
        let (own, number) = (Arc::clone(&shared), lock(&shared.0).abandoned.len());
        let outcome = start(move || work(&own.0, number, &own.1))?;
        let mut stood_at = None;
        loop {
            match outcome.recv_timeout(LIMIT) {
                Err(RecvTimeoutError::Timeout) => {}
                done => return done.map_err(io::Error::other)?.map(|()| std::mem::take(&mut lock(&shared.0).found)),
            }
            let mut progress = lock(&shared.0);
            let current = progress.pids.last().copied();
            let mut hung = lock(&HUNG_PROCESSES);
            if let Some(pid) =
                current.filter(|_| std::mem::replace(&mut stood_at, current) == current && hung.len() < MAX_HUNG)
                && let Ok((uid, _)) = ProcDir::of_pid(pid).and_then(|process| process.user())
                // If it hangs even with its memory left alone, or is only slow, another thread would fare no better.
                && !progress.abandoned.contains(&(uid, pid))
            {
                hung.push((uid, pid));
                progress.abandoned.push((uid, pid));
                break;
            }
        }
    }
}

fn work<T>(shared: &Mutex<Progress<T>>, number: usize, look: &impl Fn(u32) -> io::Result<Option<T>>) -> io::Result<()> {
    let mut next = lock(shared).pids.last().copied();
    while let Some(pid) = next {
        let seen = if_visible(look(pid));
        let mut progress = lock(shared);
        if let Some(hung_on) = progress.abandoned.get(number) {
            let mut hung = lock(&HUNG_PROCESSES);
            if let Some(own) = hung.iter().position(|entry| entry == hung_on) {
                hung.swap_remove(own);
            }
            break;
        }
        progress.found.extend(seen?.flatten());
        progress.pids.pop();
        next = progress.pids.last().copied();
    }
    Ok(())
}

/// Reads a user's files. While one such read hangs, the next ones for that user fail at once.
pub fn read_files_of<T: Send + 'static>(
    uid: u32,
    read: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    if !lock(&USERS_AWAITED).insert(uid) {
        return Err(ErrorKind::TimedOut.into());
    }
    let read_and_release = move || -> io::Result<T> {
        let outcome = read();
        lock(&USERS_AWAITED).remove(&uid);
        outcome
    };
    let outcome = start(read_and_release).inspect_err(|_| _ = lock(&USERS_AWAITED).remove(&uid))?;
    outcome.recv_timeout(LIMIT).unwrap_or_else(|_| Err(ErrorKind::TimedOut.into()))
}

fn start<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> io::Result<Receiver<T>> {
    let (sender, receiver) = sync_channel(1);
    thread::Builder::new().name("read".to_owned()).spawn(move || drop(sender.send(job())))?;
    Ok(receiver)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_hangs_is_passed_over_and_the_rest_are_seen() {
        let mut child = std::process::Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
        let (hanging, own) = (child.id(), std::process::id());
        let (release, held) = sync_channel::<()>(0);
        let held = Mutex::new(held);
        let look = move |pid| {
            let may_read = may_read_memory(&ProcDir::of_pid(pid)?).is_ok();
            if may_read && pid == hanging {
                lock(&held).recv().unwrap();
            }
            Ok(Some((pid, may_read)))
        };
        assert_eq!(look_at(vec![hanging, own], look).unwrap(), [(hanging, false), (own, true)]);
        release.send(()).unwrap();
        while may_read_memory(&ProcDir::of_pid(hanging).unwrap()).is_err() {
            thread::yield_now();
        }
        child.wait().unwrap();
    }

    #[test]
    fn searches_that_hang_on_one_process_all_pass_it_over_and_it_counts_once_until_the_last_is_back() {
        let mut child = std::process::Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
        let hanging = child.id();
        let may_read = |pid| may_read_memory(&ProcDir::of_pid(pid).unwrap()).is_ok();
        let all_are_reading = Arc::new(std::sync::Barrier::new(MAX_HUNG_PER_USER));
        let (results, finished) = std::sync::mpsc::channel();
        let mut releases = Vec::new();
        for _ in 0..MAX_HUNG_PER_USER {
            let (release, held) = sync_channel::<()>(0);
            let (held, all, results) = (Mutex::new(Some(held)), Arc::clone(&all_are_reading), results.clone());
            releases.push(release);
            let look = move |pid| {
                let first_time = lock(&held).take();
                if let Some(held) = first_time {
                    all.wait();
                    _ = held.recv();
                }
                Ok(Some(may_read(pid)))
            };
            thread::spawn(move || results.send(look_at(vec![hanging], look).unwrap()));
        }
        for _ in &releases {
            assert_eq!(finished.recv_timeout(LIMIT * 60), Ok(vec![false]));
        }
        assert!(may_read(std::process::id()));

        releases.pop();
        while lock(&HUNG_PROCESSES).iter().filter(|(_, pid)| *pid == hanging).count() > releases.len() {
            thread::yield_now();
        }
        assert!(!may_read(hanging));
        child.wait().unwrap();
    }

    #[test]
    fn a_user_whose_files_hang_is_refused_until_they_answer_and_others_are_not() {
        let (release, held) = sync_channel::<()>(0);
        let timed_out = |outcome: io::Result<()>| outcome.is_err_and(|error| error.kind() == ErrorKind::TimedOut);
        assert!(timed_out(read_files_of(70_001, move || held.recv().map_err(io::Error::other))));
        assert!(timed_out(read_files_of(70_001, || panic!("a second read was begun"))));
        assert!(read_files_of(70_002, || Ok(())).is_ok());
        release.send(()).unwrap();
        while read_files_of(70_001, || Ok(())).is_err() {
            thread::yield_now();
        }
    }
}
