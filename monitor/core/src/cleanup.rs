//! The throwaway profiles of ended workloads, and when each may be removed.

use bytesize::ByteSize;

use crate::agenda::{Agenda, Timer};
use crate::host::Host;
use crate::messages::{Removal, RemovalRequest, Request};
use crate::prelude::*;

const MAX_PER_USER: usize = 256;
const FIRST_RETRY: Duration = Duration::from_millis(25);
/// The delay doubles each time, so the last attempt comes after about a day.
const MAX_ATTEMPTS: u32 = 22;
/// A one-off sweep stays for this many, which is about three seconds.
const PROMPT_ATTEMPTS: u32 = 8;

/// By the workload that left each.
#[derive(Default)]
pub struct Cleanup(BTreeMap<ProcessId, PendingRemoval>);

pub struct PendingRemoval {
    /// Its `makers` are the live processes that could have made it, and so may use it again.
    saved: SavedRemoval,
    main: Subject,
    facts: WorkloadFacts,
    attempts: u32,
}

impl PendingRemoval {
    pub fn new(throwaway: Throwaway, main: Subject, facts: WorkloadFacts, makers: Vec<ProcessId>) -> PendingRemoval {
        let (name, owner) = (facts.name.clone(), facts.owner.clone());
        PendingRemoval {
            saved: SavedRemoval { main: main.party(), name, owner, throwaway, makers },
            main,
            facts,
            attempts: 0,
        }
    }

    pub fn restored(SavedRemoval { main, name, owner, throwaway, makers }: SavedRemoval) -> PendingRemoval {
        let profile = Some(Text::new(throwaway.profile.path.full()));
        let facts = WorkloadFacts { id: main.id, name, kind: WorkloadKind::Browser, owner, death: None, profile };
        let main = Subject::remembered(&main, throwaway.uid);
        PendingRemoval::new(throwaway, main, facts, makers)
    }

    fn is_under_way(&self) -> bool {
        self.saved.makers.is_empty() && self.attempts < PROMPT_ATTEMPTS
    }
}

impl Cleanup {
    /// Returns the makers that it waits for, whose ends have to be watched.
    pub fn add(&mut self, host: &Host, agenda: &mut Agenda, mut pending: PendingRemoval) -> Vec<ProcessId> {
        let SavedRemoval { makers, owner, throwaway, .. } = &mut pending.saved;
        if host.policy.dry_run || self.saved().filter(|it| it.throwaway.uid == throwaway.uid).count() >= MAX_PER_USER {
            return Vec::new();
        }
        makers.extend(owner.as_ref().map(|owner| owner.id).filter(|owner| !makers.contains(owner)));
        makers.retain(|id| host.tree.get_live(*id).is_some());
        let makers = makers.clone();
        let delay = if makers.is_empty() { Duration::ZERO } else { host.policy.idle_after };
        agenda.replace(host.now + delay, Timer::Remove(pending.facts.id));
        agenda.save_soon(host.now);
        self.0.insert(pending.facts.id, pending);
        makers
    }

    pub fn saved(&self) -> impl Iterator<Item = &SavedRemoval> {
        self.0.values().map(|pending| &pending.saved)
    }

    pub fn is_under_way(&self) -> bool {
        self.0.values().any(PendingRemoval::is_under_way)
    }

    /// A new workload uses this profile. Returns its makers, if it was waiting for removal.
    pub fn reclaim(&mut self, now: Moment, agenda: &mut Agenda, path: &str, uid: u32) -> Option<Vec<ProcessId>> {
        let is_it = |it: &&SavedRemoval| {
            it.throwaway.uid == uid && it.throwaway.profile.path.full() == path.trim_end_matches('/')
        };
        let ids: Vec<_> = self.saved().filter(is_it).map(|it| it.main.id).collect();
        let makers = ids.iter().filter_map(|id| self.forget(now, agenda, *id)).flat_map(|it| it.saved.makers).collect();
        (!ids.is_empty()).then_some(makers)
    }

    pub fn note_exit(&mut self, now: Moment, agenda: &mut Agenda, ended: ProcessId) {
        for (id, pending) in self.0.iter_mut().filter(|(_, it)| it.saved.makers.contains(&ended)) {
            pending.saved.makers.retain(|maker| *maker != ended);
            if pending.saved.makers.is_empty() {
                agenda.replace(now, Timer::Remove(*id));
            }
        }
    }

    /// Most are removed by their launchers.
    pub fn note_vanished(&mut self, now: Moment, agenda: &mut Agenda, id: ProcessId) {
        if self.0.get(&id).is_some_and(|pending| !pending.is_under_way()) {
            self.forget(now, agenda, id);
        }
    }

    pub fn attempt(&mut self, host: &Host, agenda: &mut Agenda, id: ProcessId) {
        let Some(PendingRemoval { saved, attempts, .. }) = self.0.get_mut(&id) else { return };
        let classifier = Arc::clone(&host.policy.classifier);
        if host.policy.dry_run || !classifier.may_remove(&saved.throwaway.profile.path) {
            return drop(self.forget(host.now, agenda, id));
        }
        saved.makers.clear();
        let (throwaway, just_ended) = (saved.throwaway.clone(), *attempts + 1 < PROMPT_ATTEMPTS);
        agenda.request(Request::Remove(Box::new(RemovalRequest { workload: id, throwaway, just_ended, classifier })));
    }

    /// Returns the event, if it was removed.
    pub fn attempted(&mut self, now: Moment, agenda: &mut Agenda, id: ProcessId, outcome: Removal) -> Option<Event> {
        if let Removal::TryAgain(why) = &outcome {
            let pending = self.0.get_mut(&id)?;
            pending.attempts += 1;
            if pending.attempts < MAX_ATTEMPTS {
                agenda.replace(now + FIRST_RETRY * (1 << (pending.attempts - 1)), Timer::Remove(id));
                return None;
            }
            let path = pending.saved.throwaway.profile.path.full();
            agenda.request(Request::Warn(Text::new(format!("gave up on removing {path}: {why}"))));
        }
        let pending = self.forget(now, agenda, id)?;
        let Removal::Done { path, bytes, inodes } = outcome else { return None };
        let message = format!("removed {path}, which freed {} and {inodes} inodes", ByteSize(bytes));
        let event = Event::new(now, Detail::ProfileRemoved { path: Text::new(path), bytes, inodes }, message);
        Some(Event { subject: Some(pending.main), workload: Some(pending.facts), ..event })
    }

    fn forget(&mut self, now: Moment, agenda: &mut Agenda, id: ProcessId) -> Option<PendingRemoval> {
        agenda.cancel(Timer::Remove(id));
        self.0.remove(&id).inspect(|_| agenda.save_soon(now))
    }
}
