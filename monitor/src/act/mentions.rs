//! One search for all the profiles that wait for removal. It can only tell who might use each, and mostly nobody does.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use aho_corasick::AhoCorasick;
use monitor_core::domain::{Directory, ProcessId, Throwaway};

use crate::act::in_use::{self, MountViews, Place};
use crate::observe::newcomers::{Newcomers, every_pid};
use crate::observe::process::{ProcDir, if_visible};
use crate::slow::{Searches, Share};

/// Stands for processes that are not listed: those beyond the limit, and those that have a mount, which is read through
/// only one of them. No closer look finds it to be a user, so the removal makes a search of its own.
const OTHERS: u32 = 0;
const MAX_PIDS_PER_NAME: usize = 64;

/// Each removal announces the names of its directories.
pub type MentionShare = Share<Vec<String>, Mentions>;

pub struct Mentions {
    /// For each name that was searched for, the pids that have it in an argument, a path or a mount.
    by_name: BTreeMap<String, BTreeSet<u32>>,
    /// These could have any.
    unread: BTreeSet<u32>,
    /// Those that have begun since.
    later: Newcomers,
}

/// Anyone can begin to use a profile at any time, so no result is used for longer than it has to be.
pub fn searches() -> Searches<Vec<String>, Mentions> {
    Searches::new(Duration::ZERO)
}

pub fn names_in(throwaway: &Throwaway) -> Vec<String> {
    [&throwaway.profile].into_iter().chain(&throwaway.singleton).map(|it| it.path.relative.clone()).collect()
}

/// Answers as [`in_use::user_of`] does, from a search that began after the removal was asked for.
pub fn user_of(
    directories: &[Directory],
    owner_uid: u32,
    ignored: &[ProcessId],
    share: &MentionShare,
) -> io::Result<Option<u32>> {
    let (suspects, later) = share.answer(
        |earlier| Ok(earlier.of(directories)),
        |waiting| {
            let own = directories.iter().map(|it| it.path.relative.clone());
            let mentions = Mentions::search(waiting.into_iter().flatten().chain(own).collect())?;
            Ok((mentions.of(directories).ok_or(io::ErrorKind::NotFound)?, mentions))
        },
    )?;
    if suspects.iter().all(|pid| ignored.iter().any(|it| it.pid == *pid)) {
        // A job that was restarted at once may have been given the same profile.
        return in_use::user_among(later, directories, owner_uid, ignored);
    }
    match in_use::user_among(suspects.into_iter().map(Ok), directories, owner_uid, ignored)? {
        // A suspect may have left the directory to a child since.
        None => in_use::user_of(directories, owner_uid, ignored),
        found => Ok(found),
    }
}

impl Mentions {
    fn search(names: BTreeSet<String>) -> io::Result<Mentions> {
        let finder = AhoCorasick::new(&names).map_err(io::Error::other)?;
        let (mut found, mut unread) = (vec![BTreeSet::new(); names.len()], BTreeSet::new());
        let (mut views, mut pids) = (MountViews::default(), every_pid()?);
        for pid in &mut pids {
            let pid = pid?;
            let note = |text: &[u8], place| {
                for name in finder.find_overlapping_iter(text) {
                    let pids = &mut found[name.pattern()];
                    pids.insert(if place == Place::Mount || pids.len() >= MAX_PIDS_PER_NAME { OTHERS } else { pid });
                }
                false
            };
            let process = ProcDir::of_pid(pid).and_then(ProcDir::living_thread);
            if if_visible(process.and_then(|process| in_use::any_text_of(&process, None, &mut views, note))).is_err() {
                unread.insert(pid);
            }
        }
        Ok(Mentions { by_name: names.into_iter().zip(found).collect(), unread, later: pids.later_ones() })
    }

    /// The suspects, and the processes that it has not read. None if one of them was not searched for.
    fn of(&self, directories: &[Directory]) -> Option<(BTreeSet<u32>, Newcomers)> {
        let mut pids = self.unread.clone();
        for directory in directories {
            pids.extend(self.by_name.get(&directory.path.relative)?);
        }
        Some((pids, self.later.clone()))
    }
}
