//! Sweeps of procfs, which fill the table at the start and mend it when the probes have missed something.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use crate::model::identity::{Moment, ProcessId};
use crate::model::launch::Launch;
use crate::model::observation::{Context, Sighting, Snapshot};
use crate::model::table::Process;
use crate::model::workload::{Cause, Workload};
use crate::policy::{Action, Settings, Timer, Warden};
use crate::report::event::{Detail, LossStage};

const SWEEP_WITHOUT_PROBES: Duration = Duration::from_secs(1);
/// Unless a verdict waits, sweeps take at most one part in this many of the time.
const REST_PER_SWEEP: u32 = 10;
const RETRY_AFTER_FAILURE: Duration = Duration::from_millis(250);

/// How far the table can be trusted.
#[derive(Debug, Default)]
pub struct Sight {
    pub last_loss: Option<Moment>,
    /// Processes and workloads for which there was no room, since this was last logged.
    pub untracked: u64,
    /// Set during the first sweep if the ledger could not be read.
    pub marks_unknown_until: Option<Moment>,
    /// Only a sweep that begins after this can make the table whole.
    doubt: Option<Moment>,
    reclassify: bool,
    lost: u64,
    last_began: Option<Moment>,
    next_due: Option<Moment>,
    rested: Moment,
    /// While a sweep is under way: the exits that it may not have noticed.
    sweeping: Option<HashSet<ProcessId>>,
}

impl Sight {
    pub fn is_waiting(&self) -> bool {
        self.doubt.is_some()
    }

    pub fn may_have_lost_marks_of(&self, id: ProcessId) -> bool {
        self.marks_unknown_until.is_some_and(|until| id.started() <= until)
    }

    pub fn note_exit(&mut self, id: ProcessId) {
        if let Some(exits) = &mut self.sweeping {
            exits.insert(id);
        }
    }
}

impl Warden {
    /// Whether the table holds every fork and exec so far.
    pub(super) fn is_sure(&self) -> bool {
        self.mode.with_probes && !self.sight.is_waiting()
    }

    /// Whether the table is good enough to judge what happened at `moment`.
    pub(super) fn has_seen_since(&self, moment: Moment) -> bool {
        self.is_sure()
            || (self.is_ready() && self.mode.one_off)
            || self.sight.last_began.is_some_and(|began| began >= moment)
    }

    pub(super) fn doubt(&mut self) {
        self.sight.doubt = Some(self.now);
        self.sweep_by(self.sight.rested);
    }

    /// `reclassify` says that programs are now told apart differently. No verdict is given until they all have been.
    pub fn reconfigure(&mut self, now: Moment, settings: Settings, reclassify: bool) {
        self.now = self.now.max(now);
        if std::mem::replace(&mut self.settings, settings).dry_run != self.settings.dry_run {
            self.workloads.keys().copied().collect::<Vec<ProcessId>>().into_iter().for_each(|id| self.pardon(id));
        }
        self.timers.retain(|(_, timer)| *timer != Timer::Check);
        self.set_timer(Duration::ZERO, Timer::Check);
        self.sight.reclassify |= reclassify;
        for workload in self.workloads.values_mut() {
            workload.next_review = self.now;
            if let Some(trial) = &mut workload.trial {
                (trial.opened, trial.asked) = (self.now, None);
            }
        }
        self.doubt();
        self.sweep_by(self.now);
    }

    pub(super) fn lost(&mut self, count: u64) {
        self.sight.lost += count;
        self.sight.last_loss = Some(self.now);
        self.doubt();
        // A connection may have gone unheard.
        for workload in self.workloads.values_mut() {
            workload.last_use = self.now;
        }
    }

    pub(super) fn admit(&mut self, id: ProcessId, process: Process) -> bool {
        let fits = self.table.insert(id, process);
        if !fits {
            self.sight.untracked += 1;
            self.sight.last_loss = Some(self.now);
        }
        fits
    }

    pub(super) fn sweep_by(&mut self, due: Moment) {
        if self.sight.next_due.is_none_or(|planned| due < planned) {
            if let Some(planned) = self.sight.next_due.replace(due) {
                self.timers.remove(&(planned, Timer::Sweep));
            }
            self.timers.insert((due, Timer::Sweep));
        }
    }

    pub(super) fn sweep_if_due(&mut self) {
        self.sight.next_due = None;
        if self.sight.sweeping.is_none() {
            self.report_losses();
            self.sight.sweeping = Some(HashSet::new());
            self.actions.push(Action::Sweep);
        }
    }

    pub(super) fn report_losses(&mut self) {
        let causes = [
            (std::mem::take(&mut self.sight.lost), "kernel events were lost; the tree is being rebuilt from procfs"),
            (std::mem::take(&mut self.sight.untracked), "processes or workloads go untracked because a table is full"),
        ];
        for (count, what) in causes.into_iter().filter(|(count, _)| *count > 0) {
            let detail = Detail::EventsLost { count, stage: LossStage::Probes };
            self.events.push(self.event(detail, None, format!("{count} {what}")));
        }
    }

    pub(super) fn sweep_failed(&mut self) {
        self.sight.sweeping = None;
        self.sweep_by(self.now + RETRY_AFTER_FAILURE);
    }

    pub(super) fn swept(&mut self, snapshot: Snapshot) {
        let began = snapshot.began;
        let exits = self.sight.sweeping.take().unwrap_or_default();
        let (was_sure, is_first) = (self.is_sure(), !self.is_ready());
        let sighted: HashMap<ProcessId, &Sighting> = snapshot.processes.iter().map(|it| (it.id, it)).collect();
        let vanished: Vec<ProcessId> = (self.table.live())
            .filter(|(id, process)| process.touched < began && !sighted.contains_key(id))
            .map(|(id, _)| id)
            .collect();
        for id in vanished {
            self.exited(self.now, id, None, None);
        }
        let present: Vec<&Sighting> =
            snapshot.processes.iter().filter(|it| !it.exiting && !exits.contains(&it.id)).collect();
        let news: Vec<&Sighting> = present.iter().copied().filter(|it| self.absorb(it, began, was_sure)).collect();
        for sighting in &present {
            let parent = self.table.live_with_pid(sighting.parent_pid);
            if let Some(parent) = parent.filter(|parent| parent.start_ticks <= sighting.id.start_ticks) {
                self.table.supply_creator(sighting.id, parent);
            }
        }
        if !is_first {
            news.iter().for_each(|sighting| self.log_exec(self.now, sighting.id, None));
        }

        self.sight.last_began = Some(began);
        // A process that was forked during the sweep, by one that was unknown until now, is still unknown.
        let is_unknown = |(id, process): (ProcessId, &Process)| process.image.is_none() && !sighted.contains_key(&id);
        let has_gaps = !was_sure && self.table.live().any(is_unknown);
        let doubt = self.sight.doubt.take().filter(|doubt| *doubt > began || has_gaps);
        self.sight.reclassify &= doubt.is_some();
        self.restore();
        self.enrol(&present, &sighted);
        self.presume_marks_on_preset_choices();
        self.sight.doubt = doubt;
        self.sight.marks_unknown_until = None;
        self.plan_next_sweep(began);
        self.resume_after_sweep(is_first, was_sure);
    }

    /// Takes in what a sweep saw of one process, unless the probes know better. True if the process is new.
    fn absorb(&mut self, sighting: &Sighting, began: Moment, was_sure: bool) -> bool {
        let id = sighting.id;
        let Some(process) = self.table.get_mut(id) else {
            let context = Context { parent_pid: sighting.parent_pid, uid: sighting.uid, cgroup_id: 0 };
            let process = Process { image: sighting.image.clone(), ..Process::new(None, context, id.started()) };
            return self.table.live_with_pid(id.pid).is_none() && self.admit(id, process);
        };
        if sighting.unresponsive && !was_sure && process.touched < began {
            process.image.take_if(|image| !image.is_protected);
        }
        let Some(new) = sighting.image.as_ref().filter(|_| !process.exited) else { return false };
        let Some(old) = process.image.clone() else {
            process.image = Some(Arc::clone(new));
            (process.context.parent_pid, process.context.uid) = (sighting.parent_pid, sighting.uid);
            self.changed_program(id);
            return false;
        };
        if process.touched >= began {
            return false;
        }
        (process.context.parent_pid, process.context.uid) = (sighting.parent_pid, sighting.uid);
        if was_sure {
            return false;
        }
        // Programs rewrite their arguments, so only another executable, or a changed verdict on it, proves an exec.
        let is_same_file = old.name() == new.name();
        let is_same_kind = old.role == new.role && old.traits.is_some() == new.traits.is_some();
        if old.is_same_program(new)
            || (is_same_file && is_same_kind && old.traits.is_none() && old.is_browser_child == new.is_browser_child)
        {
            if self.sight.reclassify || (new.is_protected && !old.is_protected) {
                process.image = Some(Arc::clone(new));
                if process.workload == Some(id) {
                    self.changed_program(id);
                }
            }
            return false;
        }
        if is_same_file && old.is_protected && !self.sight.reclassify {
            return false;
        }
        process.torn |= process.seen_born;
        process.execute(Arc::clone(new), if is_same_file && is_same_kind { process.running_since } else { began });
        self.changed_program(id);
        false
    }

    /// Finds the members and the workloads that the probes did not show, ancestors first.
    fn enrol(&mut self, present: &[&Sighting], sighted: &HashMap<ProcessId, &Sighting>) {
        let is_candidate = |process: &Process| {
            process.workload.is_none()
                && (process.has_executed || !process.seen_born)
                && process.image.as_ref().is_some_and(|image| image.traits.is_some())
        };
        let members: Vec<ProcessId> = self.workloads.values().flat_map(|it| it.members.iter().copied()).collect();
        members.into_iter().for_each(|member| self.gather(member));

        let fresh = self.table.live().filter(|(id, _)| !sighted.contains_key(id));
        let ids = present.iter().map(|it| it.id).chain(fresh.map(|(id, _)| id));
        let mut candidates: Vec<ProcessId> =
            ids.filter(|id| self.table.get_live(*id).is_some_and(is_candidate)).collect();
        candidates.sort_by_cached_key(|id| self.table.ancestors(*id).take(MAX_DEPTH).count());
        for id in candidates {
            let dead_session = sighted.get(&id).and_then(|it| self.dead_session(it, sighted));
            self.recognise(id, dead_session);
        }
    }

    /// The session of a process that was not seen to start, if its leader is gone and its owner is not in it.
    fn dead_session(&self, sighting: &Sighting, sighted: &HashMap<ProcessId, &Sighting>) -> Option<u32> {
        let process = self.table.get(sighting.id).filter(|process| !process.seen_born)?;
        let launch = Launch::trace(&self.table, sighting.id, process.image.as_ref()?.traits.as_ref()?);
        let owner = launch.owner_id().and_then(|owner| sighted.get(&owner));
        let is_dead = sighting.session != 0
            && self.table.live_with_pid(sighting.session).is_none()
            && owner.is_none_or(|owner| owner.session != sighting.session);
        is_dead.then_some(sighting.session)
    }

    fn plan_next_sweep(&mut self, began: Moment) {
        self.sight.rested = self.now + self.now.since(began) * REST_PER_SWEEP;
        let period = match (self.sight.is_waiting(), self.mode.with_probes) {
            (true, _) => Duration::ZERO,
            (false, true) => self.settings.reconcile_every,
            (false, false) => self.settings.reconcile_every.min(SWEEP_WITHOUT_PROBES),
        };
        self.sweep_by(self.sight.rested.max(self.now + period));
    }

    fn resume_after_sweep(&mut self, is_first: bool, was_sure: bool) {
        if is_first && self.mode.one_off {
            self.review_ages();
        } else if is_first {
            self.timers.retain(|(_, timer)| *timer != Timer::Check);
            self.set_timer(Duration::ZERO, Timer::Check);
        }
        for id in self.workloads.keys().copied().collect::<Vec<ProcessId>>() {
            if self.mode.with_probes && !was_sure && !is_first {
                self.doubt_sockets(id);
                self.refresh_soon(id);
            }
            self.ask_for_trial(id);
            if is_first && self.mode.one_off && self.workloads.get(&id).is_some_and(Workload::is_piped_browser) {
                self.open_trial(id, Cause::PipeClosed, None);
            }
        }
    }
}

/// Workloads that are nested more deeply than this are found in any order.
const MAX_DEPTH: usize = 256;
