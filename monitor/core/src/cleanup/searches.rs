//! Browsers that have ended, and whose profiles are being looked for.

use crate::prelude::*;

/// Each is answered within milliseconds, unless its user's removals are stuck.
const MAX_PER_USER: usize = 1024;

#[derive(Default)]
pub struct Searches(BTreeMap<ProcessId, Search>);

pub struct Search {
    pub path: String,
    pub main: Subject,
    pub facts: WorkloadFacts,
    pub makers: Vec<ProcessId>,
    /// Not all of its environment was seen.
    pub may_be_kept: bool,
}

impl Searches {
    /// False if there is no room.
    pub fn add(&mut self, search: Search) -> bool {
        let has_room = self.0.values().filter(|it| it.main.uid == search.main.uid).count() < MAX_PER_USER;
        if has_room {
            self.0.insert(search.main.id, search);
        }
        has_room
    }

    pub fn take(&mut self, id: ProcessId) -> Option<Search> {
        self.0.remove(&id)
    }

    /// Returns the makers of those that were for this profile.
    pub fn cancel(&mut self, path: &str, uid: u32) -> Vec<ProcessId> {
        let cancelled = self.0.extract_if(.., |_, it| it.main.uid == uid && it.path == path);
        cancelled.flat_map(|(_, search)| search.makers).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
