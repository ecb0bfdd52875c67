//! When the throwaway profile of an ended workload may be removed.

use std::time::Duration;

use bytesize::ByteSize;

use crate::model::identity::{Moment, ProcessId};
use crate::model::inspection::Throwaway;
use crate::model::observation::Removal;
use crate::model::workload::Workload;
use crate::policy::{Action, Timer, Warden};
use crate::report::event::{Detail, Event, Subject, WorkloadFacts};
use crate::report::redact::Text;
use crate::report::verdict::Party;

const MAX_LITTER_PER_USER: usize = 256;
const FIRST_RETRY: Duration = Duration::from_millis(25);
/// The delay doubles each time, so the last attempt comes after about a day.
const MAX_ATTEMPTS: u32 = 22;
/// A one-off sweep stays for this many, which is about three seconds.
const PROMPT_ATTEMPTS: u32 = 8;

#[derive(Clone, Debug)]
pub struct Litter {
    pub throwaway: Throwaway,
    pub main: Subject,
    pub party: Party,
    pub facts: WorkloadFacts,
    /// None while a removal is under way.
    due: Option<Moment>,
    /// The live processes that could have made it, and so may use it again. Emptied when the wait for them is over.
    pub makers: Vec<ProcessId>,
    attempts: u32,
}

impl Litter {
    pub fn is_under_way(&self) -> bool {
        self.makers.is_empty() && self.attempts < PROMPT_ATTEMPTS
    }
}

impl Warden {
    pub(super) fn leave_litter(&mut self, workload: &Workload) {
        let is_covered = workload.is_kept() || workload.traits.is_protected;
        if let Some(throwaway) = workload.throwaway.clone().filter(|_| !is_covered) {
            self.add_litter(throwaway, workload.main.clone(), workload.facts(), workload.launchers.clone());
        }
    }

    pub(super) fn add_litter(
        &mut self,
        throwaway: Throwaway,
        main: Subject,
        facts: WorkloadFacts,
        mut makers: Vec<ProcessId>,
    ) {
        let users = self.litter.values().filter(|litter| litter.throwaway.uid == throwaway.uid);
        if self.settings.dry_run || users.count() >= MAX_LITTER_PER_USER {
            return;
        }
        makers.extend(facts.owner.as_ref().map(|owner| owner.id).filter(|owner| !makers.contains(owner)));
        makers.retain(|id| self.table.get_live(*id).is_some());
        for maker in &makers {
            self.watch(*maker);
        }
        let delay = if makers.is_empty() { Duration::ZERO } else { self.settings.idle_after };
        let id = facts.id;
        self.litter.insert(id, Litter { throwaway, party: main.party(), main, facts, due: None, makers, attempts: 0 });
        self.postpone_litter(id, delay);
        self.save_soon();
    }

    fn postpone_litter(&mut self, id: ProcessId, delay: Duration) {
        let Some(litter) = self.litter.get_mut(&id) else { return };
        if let Some(before) = litter.due.replace(self.now + delay) {
            self.timers.remove(&(before, Timer::Litter(id)));
        }
        self.set_timer(delay, Timer::Litter(id));
    }

    pub(super) fn forget_litter(&mut self, id: ProcessId) -> Option<Litter> {
        let litter = self.litter.remove(&id)?;
        if let Some(due) = litter.due {
            self.timers.remove(&(due, Timer::Litter(id)));
        }
        self.save_soon();
        Some(litter)
    }

    /// A profile that a new workload uses is litter no longer. Whoever could have made it still counts.
    pub(super) fn reclaim_litter(&mut self, workload: &mut Workload) {
        let Some(path) = workload.traits.profile.clone() else { return };
        let is_it = |litter: &Litter| {
            litter.throwaway.profile.path.full() == path.as_str().trim_end_matches('/')
                && litter.throwaway.uid == workload.main.uid
        };
        for id in self.litter_where(is_it) {
            let Some(Litter { mut makers, .. }) = self.forget_litter(id) else { continue };
            makers.retain(|maker| !workload.launchers.contains(maker));
            workload.launchers.extend(makers);
            workload.reuses_throwaway = true;
        }
    }

    pub(super) fn hasten_litter_of(&mut self, ended: ProcessId) {
        for id in self.litter_where(|litter| litter.makers.contains(&ended)) {
            let Some(litter) = self.litter.get_mut(&id) else { continue };
            litter.makers.retain(|maker| *maker != ended);
            if litter.makers.is_empty() {
                self.postpone_litter(id, Duration::ZERO);
            }
        }
    }

    fn litter_where(&self, wanted: impl Fn(&Litter) -> bool) -> Vec<ProcessId> {
        self.litter.values().filter(|litter| wanted(litter)).map(|litter| litter.facts.id).collect()
    }

    pub(super) fn remove_if_due(&mut self, id: ProcessId) {
        if self.settings.dry_run {
            self.forget_litter(id);
        } else if let Some(litter) = self.litter.get_mut(&id) {
            litter.due = None;
            litter.makers.clear();
            let just_ended = litter.attempts + 1 < PROMPT_ATTEMPTS;
            self.actions.push(Action::Remove {
                workload: id,
                throwaway: Box::new(litter.throwaway.clone()),
                just_ended,
            });
        }
    }

    pub(super) fn removed(&mut self, id: ProcessId, outcome: Removal) {
        if let (Removal::TryAgain(why), Some(litter)) = (&outcome, self.litter.get_mut(&id)) {
            litter.attempts += 1;
            if litter.attempts < MAX_ATTEMPTS {
                let delay = FIRST_RETRY * (1 << (litter.attempts - 1));
                return self.postpone_litter(id, delay);
            }
            tracing::warn!("gave up on removing {}: {}", litter.throwaway.profile.path.full(), Text::new(why));
        }
        if let (Some(litter), Removal::Done { path, bytes, inodes }) = (self.forget_litter(id), outcome) {
            let message = format!("removed {path}, which freed {} and {inodes} inodes", ByteSize(bytes));
            let detail = Detail::ProfileRemoved { path: Text::new(path), bytes, inodes };
            self.events.push(Event { workload: Some(litter.facts), ..self.event(detail, Some(litter.main), message) });
        }
    }
}
