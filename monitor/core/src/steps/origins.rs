//! Keeps the origin of each process that could be left behind.

use crate::agenda::Timer;
use crate::messages::Look;
use crate::orphans::{Tracer, adopter_of, hand_off_by};
use crate::prelude::*;
use crate::steps::Core;

const MAX_ORIGINS: usize = 16_384;
const MAX_PER_USER: usize = 4096;
/// They come and go often, and one that is lost is found again for as long as its starters live.
const SAVE_DELAY: Duration = Duration::from_secs(2);

/// By uid.
type Counts = BTreeMap<Option<u32>, usize>;

impl Core {
    /// None if it is of no class. What an earlier look or run knew of its starters stands.
    pub(super) fn origin_after(
        &self,
        look: &Look,
        traces: &BTreeMap<ProcessId, Traces>,
        owns_a_workload: bool,
    ) -> Option<Origin> {
        let (host, known) = (&self.host, self.host.orphans.origin(look.id));
        // Nothing has been read of its starters, since it has not run or has no channel.
        if known.is_none()
            && !host.tree.ancestors(look.id).any(|id| traces.contains_key(&id))
            && !owns_a_workload
            && look.writes_to.is_none()
            && !host.mode.one_off
        {
            return None;
        }
        let tracer = Tracer { host, traces };
        let mut origin = tracer.origin(look.id);
        origin.job = origin.job.or_else(|| Some(tracer.presumed_job(look.id, look.writes_to?)));
        if host.orphans.marks_unknown_until.is_some_and(|until| look.id.started() <= until) {
            let unknown = Verdict::of(Rule::Protected, Evidence::LedgerDamaged);
            origin.job.iter_mut().for_each(|job| job.descent.spared_by = Some(unknown.clone()));
            origin.descent.spared_by = Some(unknown);
        }
        if let Some(known) = known {
            origin = known.revised_by(origin, hand_off_by(&host.tree, look.id));
        }
        if origin.inputs.is_empty() && !look.inputs.is_empty() {
            origin.inputs.clone_from(&look.inputs);
            origin.seen_waiting = Some(host.now);
        }
        origin.owns_a_workload |= owns_a_workload;
        // It may begin to wait for its input only after a restart, when the tree has forgotten the hand-off.
        let is_handed_off = look.may_get_input && origin.descent.spared_by.is_some();
        (origin.class().is_some() || is_handed_off || adopter_of(host, look.id).is_some()).then_some(origin)
    }

    pub(super) fn keep_origin(&mut self, origin: Origin) {
        if self.host.orphans.origin(origin.id) != Some(&origin) {
            self.host.orphans.origins.insert(origin.id, Arc::new(origin));
            self.agenda.no_later_than(self.host.now + SAVE_DELAY, Timer::Save);
        }
    }

    pub(super) fn revise_job(&mut self, id: ProcessId, change: impl FnOnce(&mut JobOrigin)) {
        let Some(mut origin) = self.host.orphans.origin(id).cloned() else { return };
        if let Some(job) = &mut origin.job {
            change(job);
            self.keep_origin(origin);
        }
    }

    /// After an exec it is no longer the program that was seen waiting, but it has the same starters.
    pub(super) fn forget_behaviour(&mut self, id: ProcessId) {
        if let Some(origin) = self.host.orphans.origins.get_mut(&id) {
            *origin = Arc::new(Origin { inputs: Vec::new(), may_be_worker: false, ..Origin::clone(origin) });
        }
    }

    pub(super) fn count_origins(&self) -> Counts {
        let mut counts = Counts::new();
        for id in self.host.orphans.origins.keys() {
            *counts.entry(self.host.tree.get(*id).map(|it| it.context.uid)).or_default() += 1;
        }
        counts
    }

    pub(super) fn keep_origin_if_room(&mut self, origin: Origin, counts: &mut Counts) {
        let origins = &self.host.orphans.origins;
        let count = counts.entry(self.host.tree.get(origin.id).map(|it| it.context.uid)).or_default();
        if !origins.contains_key(&origin.id) {
            if origins.len() >= MAX_ORIGINS || *count >= MAX_PER_USER {
                return self.host.tree.certainty.note_untracked();
            }
            *count += 1;
        }
        self.keep_origin(origin);
    }
}
