//! Keep marks and hand-offs belong to the process. They wait here while a change of config or of program leaves it in
//! no workload, and apply again if it becomes one.

use crate::ledger::format::SavedWorkload;
use crate::model::identity::ProcessId;
use crate::model::workload::{State, Workload};
use crate::policy::Warden;
use crate::policy::membership::MAX_WORKLOADS_PER_USER;

impl Warden {
    pub(super) fn hold_marks(&mut self, saved: SavedWorkload) {
        let id = saved.main.id;
        if !(saved.is_kept() || was_handed_off(&saved)) || self.table.get_live(id).is_none() {
            return;
        }
        if self.marks.values().filter(|it| it.uid == saved.uid).count() >= MAX_WORKLOADS_PER_USER {
            self.sight.untracked += 1;
            return;
        }
        // Whatever it runs next has a profile of its own.
        self.marks.insert(id, SavedWorkload { members: Vec::new(), throwaway: None, ..saved });
        self.save_soon();
    }

    pub(super) fn forget_marks(&mut self, id: ProcessId) {
        if self.marks.remove(&id).is_some() {
            self.save_soon();
        }
    }

    /// Whether the process has a keep mark, as a workload's main process or otherwise.
    pub(super) fn is_kept(&self, id: ProcessId) -> bool {
        self.workloads.get(&id).is_some_and(Workload::is_kept)
            || self.marks.get(&id).is_some_and(SavedWorkload::is_kept)
    }

    pub(super) fn with_held_marks(&self, mut workload: Workload) -> Workload {
        let Some(saved) = self.marks.get(&workload.id()) else { return workload };
        workload.kept |= saved.kept;
        workload.maybe_kept |= saved.maybe_kept;
        workload.traits.keep_mark |= saved.keep_mark;
        if was_handed_off(saved) {
            workload.launch = saved.launch.clone();
            workload.state = saved.state;
            workload.verdict = saved.verdict.clone();
            workload.death = saved.death.clone();
        }
        workload
    }
}

fn was_handed_off(saved: &SavedWorkload) -> bool {
    match saved.state {
        State::Detached => true,
        State::Owned => saved.launch.on_purpose.is_some() || saved.launch.service.is_some(),
        State::Suspected | State::Reaping | State::Condemned => false,
    }
}
