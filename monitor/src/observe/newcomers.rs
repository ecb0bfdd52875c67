//! The processes that begin while a search runs. One list of pids is not enough: a process that forks and exits, as
//! a daemon does, is gone when its turn comes, and its child is not on the list.

use std::io;

use procfs::{Current, LoadAverage};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::observe::process::all_pids;

/// On a host that forks without a pause, there is always one more.
const MAX_ROUNDS: usize = 16;
/// With more, it is quicker to list `/proc` again.
const MAX_TRIED: u32 = 16_384;

/// Yields pids until none is new. It looks for more only when the caller has dealt with the last.
#[derive(Clone)]
pub struct Newcomers {
    /// Ascending. Those up to `next` have been yielded.
    listed: Vec<u32>,
    next: usize,
    /// The kernel hands pids out in rising order, and then begins again.
    last_pid: u32,
    rounds: usize,
}

/// All that there are now, and then the newcomers.
pub fn every_pid() -> io::Result<Newcomers> {
    let last_pid = last_pid()?;
    Ok(Newcomers { listed: all_pids()?, next: 0, last_pid, rounds: 0 })
}

impl Newcomers {
    /// For those that begin from now on, once this has been read to its end.
    pub fn later_ones(&self) -> Newcomers {
        Newcomers { listed: Vec::new(), next: 0, last_pid: self.last_pid, rounds: 0 }
    }

    /// False if no pid has been handed out since the last round.
    fn begin_round(&mut self) -> io::Result<bool> {
        let earlier = std::mem::replace(&mut self.last_pid, last_pid()?);
        let mut new = match self.last_pid.checked_sub(earlier) {
            Some(0..=MAX_TRIED) => (earlier + 1..=self.last_pid).collect(),
            _ => all_pids()?,
        };
        new.retain(|pid| self.listed.binary_search(pid).is_err());
        (self.listed, self.next) = (new, 0);
        self.rounds += 1;
        Ok(self.last_pid != earlier)
    }
}

impl Iterator for Newcomers {
    type Item = io::Result<u32>;

    fn next(&mut self) -> Option<io::Result<u32>> {
        loop {
            while let Some(&pid) = self.listed.get(self.next) {
                self.next += 1;
                // Only now, since a fork that has its pid may not be finished until its parent has been read.
                if self.rounds == 0 || may_be_a_process(pid) {
                    return Some(Ok(pid));
                }
            }
            match (self.rounds < MAX_ROUNDS).then(|| self.begin_round())? {
                Ok(true) => {}
                Ok(false) => return None,
                Err(error) => return Some(Err(error)),
            }
        }
    }
}

/// In the reader's own PID namespace.
fn last_pid() -> io::Result<u32> {
    Ok(LoadAverage::current().map_err(io::Error::other)?.latest_pid)
}

/// Most new pids have ended or are threads, for which older kernels give EINVAL and newer ones ENOENT.
fn may_be_a_process(pid: u32) -> bool {
    let opened = Pid::from_raw(pid as i32).map(|pid| pidfd_open(pid, PidfdFlags::empty()));
    !matches!(opened, Some(Err(Errno::SRCH | Errno::INVAL | Errno::NOENT)))
}

#[cfg(test)]
mod tests {
    use std::process::{Child, Command, Stdio};

    use super::*;

    fn start() -> Child {
        Command::new("cat").stdin(Stdio::piped()).spawn().unwrap()
    }

    #[test]
    fn a_process_that_begins_while_the_last_is_dealt_with_is_found_too() {
        let mut children = vec![start()];
        let mut pids = every_pid().unwrap();
        children.push(start());
        for index in 0..3 {
            assert!(pids.any(|pid| pid.unwrap() == children[index].id()), "child {index}");
            children.push(start());
        }
        pids.by_ref().for_each(drop);
        children.push(start());
        let last = children.last().unwrap().id();
        assert!(pids.later_ones().any(|pid| pid.unwrap() == last));
        // As if the pids had begun again since.
        assert!(Newcomers { last_pid: u32::MAX, ..pids.later_ones() }.any(|pid| pid.unwrap() == last));
        children.iter_mut().for_each(|child| assert!(child.wait().unwrap().success()));
    }
}
