//! Sweeps of procfs, which fill the tree at the start and repair it when the probes have missed something.

use crate::agenda::Timer;
use crate::messages::{Request, Sighting, Snapshot};
use crate::prelude::*;
use crate::steps::Core;
use crate::tree::{Process, Seen};
use crate::workload::{Cause, Workload};

const PERIOD_WITHOUT_PROBES: Duration = Duration::from_secs(1);
/// Unless a verdict waits, the pause after a sweep is this many times as long as the sweep.
const PAUSE_FACTOR: u32 = 10;
const RETRY_AFTER_FAILURE: Duration = Duration::from_millis(250);
/// Workloads that are nested more deeply than this are found in any order.
const MAX_DEPTH: usize = 256;

type Sightings<'a> = BTreeMap<ProcessId, &'a Sighting>;

impl Core {
    pub(super) fn sweep_by(&mut self, due: Moment) {
        self.agenda.no_later_than(due, Timer::Sweep);
    }

    /// No idle clock is reset: a lost connection is reported afterwards, and a port that is found late counts as used.
    pub(super) fn lost(&mut self, count: u64) {
        self.host.tree.certainty.note_lost(self.host.now, count);
        self.sweep_by(self.progress.no_sweep_before);
    }

    pub(super) fn log_losses(&mut self) {
        let (lost, untracked) = self.host.tree.certainty.take_counts();
        for (count, what) in [
            (lost, "kernel events were lost; the tree is being rebuilt from procfs"),
            (untracked, "processes or workloads go untracked because a table is full"),
        ] {
            if count > 0 {
                let detail = Detail::EventsLost { count, stage: LossStage::Probes, forwarder: None };
                self.journal.log(Event::new(self.host.now, detail, format!("{count} {what}")));
            }
        }
    }

    pub(super) fn sweep(&mut self) {
        if self.host.tree.certainty.begin_sweep() {
            self.log_losses();
            self.agenda.request(Request::Sweep(Arc::clone(&self.host.policy.classifier)));
        }
    }

    /// Brings the tree in line with the snapshot, finds the workloads that the probes did not show, and goes on with
    /// whatever waited for it.
    pub(super) fn swept(&mut self, snapshot: Option<Snapshot>) {
        let exits = self.host.tree.certainty.end_sweep();
        let Some(Snapshot { began, processes }) = snapshot else {
            return self.sweep_by(self.host.now + RETRY_AFTER_FAILURE);
        };
        let (was_sure, is_first) = (self.host.tree.certainty.is_sure(), !self.is_ready());
        let sighted: Sightings<'_> = processes.iter().map(|it| (it.id, it)).collect();
        let present: Vec<_> = processes.iter().filter(|it| !it.exiting && !exits.contains(&it.id)).collect();
        self.repair_tree(began, &sighted, &present);

        // A process that was forked during the sweep, by one that was unknown or mistaken until now, is still unknown.
        let has_gaps = !was_sure
            && (self.host.tree.forget_outdated_images(began)
                || self.host.tree.live().any(|(id, it)| it.image.is_none() && !sighted.contains_key(&id)));
        let unanswered_doubt = self.host.tree.certainty.trust_sweep(began, has_gaps);
        let marks_unknown_until = self.restore();
        self.retrace_the_ownerless();
        self.find_workloads(&sighted, &exits, marks_unknown_until);
        if let Some(until) = marks_unknown_until {
            self.presume_preset_choices_kept(until);
        }
        if let Some(since) = unanswered_doubt {
            self.host.tree.certainty.doubt(since, false);
        }
        self.plan_next_sweep(began);
        self.review_soon();

        let one_off = self.host.mode.one_off;
        if is_first && !one_off {
            self.agenda.replace(self.host.now, Timer::Check);
        }
        for id in self.host.workloads.ids() {
            if self.host.mode.with_probes && !was_sure && !is_first {
                self.inspect_sockets_soon(id);
            }
            self.inspect_for_trial(id);
            if is_first && one_off && self.host.workloads.get(id).is_some_and(Workload::is_piped_browser) {
                self.open_trial(id, Cause::PipeClosed, None);
            }
        }
        if is_first && one_off {
            self.judge_the_aged();
        }
    }

    fn repair_tree(&mut self, began: Moment, sighted: &Sightings<'_>, present: &[&Sighting]) {
        let now = self.host.now;
        let vanished = self.host.tree.live().filter(|(id, it)| it.last_record < began && !sighted.contains_key(id));
        for id in vanished.map(|(id, _)| id).collect::<Vec<_>>() {
            self.exited(now, id, None, None);
        }
        let mut new = Vec::new();
        for sighting in present {
            match self.host.tree.absorb(now, began, sighting, &self.host.policy.classifier) {
                Seen::New => new.extend(self.is_ready().then_some(sighting.id)),
                Seen::WithAnotherProgram => self.changed_program(sighting.id),
                Seen::AsKnown => {}
            }
        }
        for sighting in present {
            let parent = self.host.tree.live_with_pid(sighting.parent_pid);
            if let Some(parent) = parent.filter(|parent| parent.start_ticks <= sighting.id.start_ticks) {
                self.host.tree.supply_creator(sighting.id, parent);
            }
        }
        for id in new {
            self.log_process(now, id, Detail::Exec {}, None);
        }
    }

    /// Ancestors first, so that a fork of a main process joins it and does not become a workload of its own.
    fn find_workloads(
        &mut self,
        sighted: &Sightings<'_>,
        exits: &BTreeSet<ProcessId>,
        marks_unknown_until: Option<Moment>,
    ) {
        for member in self.host.workloads.iter().flat_map(Workload::members).copied().collect::<Vec<_>>() {
            self.gather(member);
        }
        let tree = &self.host.tree;
        let is_candidate =
            |it: &Process| it.workload.is_none() && (it.has_executed || !it.seen_born) && it.traits().is_some();
        let is_leaving = |id| sighted.get(&id).is_some_and(|it| it.exiting || exits.contains(&id));
        let mut candidates: Vec<_> =
            tree.live().filter(|(id, it)| is_candidate(it) && !is_leaving(*id)).map(|(id, _)| id).collect();
        candidates.sort_by_cached_key(|id| tree.ancestors(*id).take(MAX_DEPTH).count());
        for id in candidates {
            self.recognise(id, self.dead_session(id, sighted), marks_unknown_until);
        }
    }

    /// The session of a process that was not seen to start, if its leader is gone and its owner is not in it.
    fn dead_session(&self, id: ProcessId, sighted: &Sightings<'_>) -> Option<u32> {
        let (tree, session) = (&self.host.tree, sighted.get(&id)?.session);
        let owner = tree.trace_launch(id, tree.get(id).filter(|process| !process.seen_born)?.traits()?).owner_id();
        let owner_is_in_it = owner.and_then(|owner| sighted.get(&owner)).is_some_and(|owner| owner.session == session);
        (session != 0 && tree.live_with_pid(session).is_none() && !owner_is_in_it).then_some(session)
    }

    fn plan_next_sweep(&mut self, began: Moment) {
        let (now, every) = (self.host.now, self.host.policy.reconcile_every);
        self.progress.no_sweep_before = now + now.since(began) * PAUSE_FACTOR;
        let period = match self.host.mode.with_probes {
            _ if self.host.tree.certainty.awaits_sweep() => Duration::ZERO,
            true => every,
            false => every.min(PERIOD_WITHOUT_PROBES),
        };
        self.sweep_by(self.progress.no_sweep_before.max(now + period));
    }
}
