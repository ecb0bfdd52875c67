//! How far the tree can be trusted: what was lost, and whether a sweep has made up for it.

use crate::prelude::*;

#[derive(Debug, Default)]
pub struct Certainty {
    with_probes: bool,
    last_loss: Option<Moment>,
    /// Only a sweep that begins after this can make the tree whole.
    in_doubt_since: Option<Moment>,
    /// The classifier has changed, and no sweep has applied it to every process yet.
    must_reclassify: bool,
    last_sweep_began: Option<Moment>,
    /// While a sweep is under way: the exits that it may not have noticed.
    exits_during_sweep: Option<BTreeSet<ProcessId>>,
    /// Since this was last logged: the records that were lost, and what there was no room for.
    lost: u64,
    untracked: u64,
}

impl Certainty {
    pub(super) fn new(with_probes: bool) -> Certainty {
        Certainty { with_probes, ..Certainty::default() }
    }

    /// The tree holds every fork and exec so far.
    pub fn is_sure(&self) -> bool {
        self.with_probes && !self.awaits_sweep()
    }

    pub fn awaits_sweep(&self) -> bool {
        self.in_doubt_since.is_some()
    }

    pub fn has_swept(&self) -> bool {
        self.last_sweep_began.is_some()
    }

    pub fn has_swept_since(&self, moment: Moment) -> bool {
        self.last_sweep_began.is_some_and(|began| began >= moment)
    }

    pub fn has_lost_since(&self, moment: Moment) -> bool {
        self.last_loss.is_some_and(|loss| loss >= moment)
    }

    pub(super) fn must_reclassify(&self) -> bool {
        self.must_reclassify
    }

    pub fn doubt(&mut self, now: Moment, classifier_changed: bool) {
        self.in_doubt_since = Some(now);
        self.must_reclassify |= classifier_changed;
    }

    pub fn note_lost(&mut self, now: Moment, count: u64) {
        self.lost += count;
        self.last_loss = Some(now);
        self.doubt(now, false);
    }

    pub fn note_untracked(&mut self) {
        self.untracked += 1;
    }

    pub(super) fn note_untracked_process(&mut self, now: Moment) {
        self.note_untracked();
        self.last_loss = Some(now);
    }

    /// (lost, untracked)
    pub fn take_counts(&mut self) -> (u64, u64) {
        (mem::take(&mut self.lost), mem::take(&mut self.untracked))
    }

    /// False if one is under way already.
    pub fn begin_sweep(&mut self) -> bool {
        let is_new = self.exits_during_sweep.is_none();
        self.exits_during_sweep.get_or_insert_default();
        is_new
    }

    pub fn note_exit(&mut self, id: ProcessId) {
        if let Some(exits) = &mut self.exits_during_sweep {
            exits.insert(id);
        }
    }

    /// Returns the exits that came meanwhile.
    pub fn end_sweep(&mut self) -> BTreeSet<ProcessId> {
        self.exits_during_sweep.take().unwrap_or_default()
    }

    /// Clears the doubt. If the sweep did not answer it, it is returned, to be raised again with [`Certainty::doubt`].
    pub fn trust_sweep(&mut self, began: Moment, has_gaps: bool) -> Option<Moment> {
        self.last_sweep_began = Some(began);
        let unanswered = self.in_doubt_since.take().filter(|since| *since > began || has_gaps);
        self.must_reclassify &= unanswered.is_some();
        unanswered
    }
}
