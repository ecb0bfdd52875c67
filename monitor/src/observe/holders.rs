//! Which processes hold the given ends of sockets and pipes. Only a read of every descriptor in scope can tell.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use monitor_core::domain::{Moment, ProcessId};
use monitor_core::messages::End;

use crate::clock;
use crate::observe::descriptors::ends_held_by;
use crate::observe::newcomers::every_pid;
use crate::observe::process::{ProcDir, if_visible};
use crate::slow::{Searches, Share};

/// They take 24 MiB. On a host with more, each trial makes its own search.
const MAX_SHARED_ENDS: usize = 1 << 20;

pub type Holders = BTreeMap<End, Vec<ProcessId>>;
/// A trial learns its ends only once it runs, so it announces none, and a search keeps all that it sees.
pub type HolderShare = Share<(), HeldEnds>;

/// All that one search saw.
pub struct HeldEnds {
    began: Moment,
    /// Each with a holder's pid, in order. Empty if there were too many.
    all: Vec<(End, u32)>,
}

/// A result can be used for longer than its search took, since a fork passes an end only from a holder that it names.
pub fn searches() -> Searches<(), HeldEnds> {
    Searches::new(Duration::from_secs(1))
}

pub fn holders_of(ends: &BTreeSet<End>) -> io::Result<Holders> {
    search(ends, |_, _| {})
}

/// The same, from a search that began after the trial did. The `dying` have been waited for.
pub fn shared_holders_of(ends: &BTreeSet<End>, dying: &[ProcessId], share: &HolderShare) -> io::Result<Holders> {
    if ends.is_empty() {
        return Ok(Holders::new());
    }
    share.answer(|earlier| earlier.holders_of(ends, dying), |_| HeldEnds::search(ends))
}

impl HeldEnds {
    fn search(ends: &BTreeSet<End>) -> io::Result<(Holders, HeldEnds)> {
        let (began, mut all) = (clock::now(), Some(Vec::new()));
        let holders = search(ends, |pid, held| {
            all.take_if(|all| all.len() + held.len() > MAX_SHARED_ENDS);
            if let Some(all) = &mut all {
                all.extend(held.iter().map(|end| (*end, pid)));
            }
        })?;
        let mut all = all.unwrap_or_default();
        all.sort_unstable();
        Ok((holders, HeldEnds { began, all }))
    }

    /// None unless it accounts for each of the ends, all of which are open now. One that it did not see is newer, and
    /// one whose holder has died since has been passed on to somebody.
    fn holders_of(&self, ends: &BTreeSet<End>, dying: &[ProcessId]) -> io::Result<Option<Holders>> {
        let mut holders = Holders::new();
        for end in ends {
            let first = self.all.partition_point(|(held, _)| held < end);
            for (_, pid) in self.all[first..].iter().take_while(|(held, _)| held == end) {
                // A process that began later may have taken the holder's pid.
                let is_holder = |id: &ProcessId| id.started() < self.began && !dying.contains(id);
                let Some(id) = if_visible(living_id(*pid))?.filter(is_holder) else { return Ok(None) };
                holders.entry(*end).or_default().push(id);
            }
        }
        Ok((holders.len() == ends.len()).then_some(holders))
    }
}

/// Fails as for an ended process if it is a zombie.
fn living_id(pid: u32) -> io::Result<ProcessId> {
    let process = ProcDir::of_pid(pid)?;
    let id = process.id()?;
    process.living_thread().map(|_| id)
}

/// `note` is told all that each pid holds.
fn search(ends: &BTreeSet<End>, mut note: impl FnMut(u32, &BTreeSet<End>)) -> io::Result<Holders> {
    let mut holders = Holders::new();
    if ends.is_empty() {
        return Ok(holders);
    }
    for pid in every_pid()? {
        let pid = pid?;
        let held: BTreeSet<_> = ends_held_by(pid)?.into_iter().collect();
        note(pid, &held);
        if !held.is_disjoint(ends)
            && let Some(id) = if_visible(ProcDir::of_pid(pid).and_then(|process| process.id()))?
        {
            for end in held.intersection(ends) {
                holders.entry(*end).or_default().push(id);
            }
        }
    }
    Ok(holders)
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;
    use std::process::Command;

    use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

    use super::*;

    fn end_of(socket: impl AsFd) -> End {
        End::Socket(rustix::fs::fstat(socket).unwrap().st_ino)
    }

    fn id_of(pid: u32) -> ProcessId {
        ProcDir::of_pid(pid).unwrap().id().unwrap()
    }

    #[test]
    fn an_earlier_search_answers_only_if_every_end_has_the_holders_that_it_saw() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let (seen, unseen) = (end_of(&theirs), end_of(&ours));
        let mut child = Command::new("cat").stdin(std::os::fd::OwnedFd::from(theirs)).spawn().unwrap();
        let holder = id_of(child.id());
        let earlier = |began| HeldEnds { began, all: vec![(seen, holder.pid)] };
        let ask = |ends: &[End], dying: &[ProcessId]| {
            earlier(Moment(u64::MAX)).holders_of(&ends.iter().copied().collect(), dying).unwrap()
        };
        assert_eq!(ask(&[seen], &[]), Some([(seen, vec![holder])].into()));
        assert_eq!(ask(&[seen, unseen], &[]), None);
        assert_eq!(ask(&[seen], &[holder]), None);
        // The pid was then another process's.
        assert_eq!(earlier(holder.started()).holders_of(&[seen].into(), &[]).unwrap(), None);

        drop(ours);
        waitid(WaitId::Pid(Pid::from_child(&child)), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
        assert_eq!(ask(&[seen], &[]), None);
        child.wait().unwrap();
        assert_eq!(ask(&[seen], &[]), None);
    }
}
