//! One profile that waits for removal, and what is remembered of its browser for the log.

use crate::prelude::*;

/// A one-off sweep stays for this many, which is about three seconds.
pub const PROMPT_ATTEMPTS: u32 = 8;
/// What one takes beside its texts: its structures, its timer, its places in the indexes and the allocator's headers.
const FIXED_BYTES: usize = 1024;
/// The path is in the profile, in the singleton directory and its folder, and in an index.
const COPIES_OF_PATH: usize = 4;

pub struct PendingRemoval {
    /// Its `makers` are the live processes that could have made it, and so may use it again. Each write of the ledger
    /// shares it.
    pub(super) saved: Arc<SavedRemoval>,
    /// The browser in full, whose arguments alone are several times the size of all the rest.
    pub(super) details: Option<Box<(Subject, WorkloadFacts)>>,
    placement: Option<Arc<Placement>>,
    pub(super) attempts: u32,
}

impl PendingRemoval {
    pub fn new(throwaway: Throwaway, main: Subject, facts: WorkloadFacts, makers: Vec<ProcessId>) -> PendingRemoval {
        let (name, owner) = (facts.name.clone(), facts.owner.clone());
        let brief = PendingRemoval::restored(SavedRemoval { main: main.party(), name, owner, throwaway, makers });
        PendingRemoval { placement: main.placement.clone(), details: Some(Box::new((main, facts))), ..brief }
    }

    pub fn restored(saved: SavedRemoval) -> PendingRemoval {
        PendingRemoval { saved: Arc::new(saved), details: None, placement: None, attempts: 0 }
    }

    pub(super) fn path(&self) -> String {
        self.saved.throwaway.profile.path.full()
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.saved.makers.is_empty() && self.attempts < PROMPT_ATTEMPTS
    }

    /// An estimate, without `details`, that stays the same for as long as it waits.
    pub(super) fn bytes(&self) -> usize {
        let SavedRemoval { main, owner, throwaway, .. } = &*self.saved;
        let parties = owner.iter().chain([main]).map(|it| it.name.as_str().len() + it.command_line.as_str().len());
        let TemporaryPath { folder, relative } = &throwaway.profile.path;
        let path = folder.len().max(throwaway.singleton_folder.len()) + relative.len();
        FIXED_BYTES + parties.sum::<usize>() + COPIES_OF_PATH * path
    }

    pub(super) fn event(self, now: Moment, detail: Detail, message: String) -> Event {
        let profile = Some(Text::new(self.path()));
        let SavedRemoval { main, name, owner, throwaway, .. } = Arc::unwrap_or_clone(self.saved);
        let (subject, facts) = self.details.map(|it| *it).unwrap_or_else(|| {
            let subject = Subject { placement: self.placement, ..Subject::remembered(&main, throwaway.uid) };
            (
                subject,
                WorkloadFacts {
                    id: main.id,
                    name,
                    kind: WorkloadKind::Browser,
                    class: None,
                    owner,
                    death: None,
                    profile,
                },
            )
        });
        Event { subject: Some(subject), workload: Some(facts), ..Event::new(now, detail, message) }
    }
}
