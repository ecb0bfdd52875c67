//! What the core knows of the host at one moment. Rules, detectors and commands read it, and only `steps` changes it.

use crate::orphans::Orphans;
use crate::policy::{Mode, Policy};
use crate::prelude::*;
use crate::tree::Tree;
use crate::workload::{Marks, Workload, Workloads};

pub struct Host {
    pub now: Moment,
    pub policy: Policy,
    pub mode: Mode,
    pub tree: Tree,
    pub workloads: Workloads,
    pub orphans: Orphans,
    pub(crate) marks: Marks,
}

impl Host {
    pub fn state_of(&self, workload: &Workload) -> State {
        workload.state(self.policy.dry_run)
    }

    /// The workload that a process is a member of.
    pub fn workload_of(&self, member: ProcessId) -> Option<&Workload> {
        self.workloads.get(self.tree.get(member)?.workload?)
    }

    /// The same, if that is a driver.
    pub fn driver_of(&self, member: ProcessId) -> Option<&Workload> {
        self.workload_of(member).filter(|it| it.entry().kind == WorkloadKind::Driver)
    }

    /// The workload that owns this one now.
    pub fn owning_workload(&self, workload: &Workload) -> Option<&Workload> {
        self.workloads.get(workload.launch().link_ids().last()?)
    }

    pub(crate) fn is_harness(&self, id: ProcessId) -> bool {
        self.tree.get(id).is_some_and(|it| it.runs(|image| self.policy.catalogue().is_harness(image.program())))
    }

    /// A wrapper other than a shell, such as `timeout` or `npm`.
    pub(crate) fn passes_signals_on(&self, id: ProcessId) -> bool {
        let is_shell = |name: &[u8]| self.policy.catalogue().shells.matches(name);
        self.tree
            .get(id)
            .is_some_and(|it| it.role().wraps() && !it.runs(|image| is_shell(image.program().applet().name())))
    }

    pub(crate) fn is_cleaner(&self, id: ProcessId) -> bool {
        self.tree.get(id).is_some_and(|it| it.runs(|image| self.policy.catalogue().is_cleaner(image.program())))
    }

    /// Whether a reap has dealt with it, though it has not exited yet.
    pub(crate) fn is_being_reaped(&self, id: ProcessId) -> bool {
        self.workload_of(id).and_then(Workload::reap).is_some_and(|reap| reap.has_handled(id))
    }

    /// None while the process runs. A dry run's victims count as killed.
    pub(crate) fn end_of(&self, id: ProcessId) -> Option<(Moment, Ending)> {
        let Some(process) = self.tree.get(id) else { return Some((self.now, Ending::Unseen)) };
        if self.policy.dry_run && self.is_being_reaped(id) {
            return Some((self.now, Ending::Signalled { signal: SIGKILL, culprit: Culprit::Procwarden }));
        }
        process.end.as_deref().cloned()
    }

    /// Whether the tree is good enough to judge what happened at `moment`.
    pub(crate) fn has_seen_since(&self, moment: Moment) -> bool {
        let certainty = &self.tree.certainty;
        certainty.is_sure() || (self.mode.one_off && certainty.has_swept()) || certainty.has_swept_since(moment)
    }

    /// Whether every fork and every connection since its start has been observed.
    pub(crate) fn saw_all_of(&self, workload: &Workload) -> bool {
        let certainty = &self.tree.certainty;
        certainty.is_sure()
            && self.tree.get(workload.id()).is_some_and(|it| it.seen_born && !certainty.has_lost_since(it.born))
    }

    /// In order of id. The next run finds the preset's choices and a dry run's victims by its own sweep.
    pub fn saved_workloads(&self) -> Vec<SavedWorkload> {
        let catalogued = self.workloads.iter().filter(|it| !it.entry().is_ad_hoc());
        let lasting = catalogued.map(|it| it.saved(self.policy.dry_run)).filter(|it| it.state != State::Condemned);
        let mut all: Vec<_> = lasting.chain(self.marks.all().cloned()).collect();
        all.sort_by_key(|it| it.main.id);
        all
    }
}
