//! Rule 5 for connections that have closed again: whose they were, and which of them count at a death.

use crate::model::identity::{Moment, ProcessId};
use crate::model::table::Process;
use crate::model::visits::Visit;
use crate::model::workload::{Cause, Trial, Workload};
use crate::policy::Warden;
use crate::report::event::WorkloadKind;

/// How far above a caller the workload's launchers are looked for.
const MAX_GENERATIONS: usize = 32;

impl Warden {
    /// A short-lived caller such as `curl` is gone by the time of a death, so those who ran it are noted now.
    pub(super) fn note_caller(&mut self, id: ProcessId, at: Moment, caller: ProcessId) {
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        let line: Vec<ProcessId> =
            [caller].into_iter().chain(self.table.ancestors(caller)).take(MAX_GENERATIONS).collect();
        let is_launcher =
            |id: &ProcessId| workload.launchers.contains(id) || workload.launch.link_ids().any(|link| link == *id);
        let insiders = line.iter().position(is_launcher).map_or(&[][..], |last| &line[..=last]);
        let is_its_own = insiders.is_empty() && workload.members.contains(&caller);
        workload.visits.forget_insiders_unless(|id| self.table.is_well(id));
        workload.visits.note_local_caller(at, caller, if is_its_own { &line[..1] } else { insiders });
    }

    /// Empty unless the trial is for a death.
    pub(super) fn recent_visits(&self, workload: &Workload, trial: &Trial) -> Vec<Visit> {
        if !matches!(trial.cause, Cause::LauncherEnded { .. }) {
            return Vec::new();
        }
        let counts = |id| self.table.is_well(id) && !workload.members.contains(&id) && !self.is_doomed_driver(id);
        let died = trial.death.as_ref().map_or(trial.opened, |(at, _)| *at);
        workload.visits.recent(died, counts)
    }

    /// Whether it is a wrapper that runs nothing but lasting workloads and their displays. It may have checked that one
    /// was up, but is no user of it. A script between two commands looks the same, so one look is not enough.
    pub(super) fn only_waits(&self, id: ProcessId, workload: &Workload) -> bool {
        let is_other_work = |process: &Process| match process.workload.and_then(|id| self.workloads.get(&id)) {
            Some(other) => other.traits.is_one_shot,
            None => !process.is_virtual_display(),
        };
        let is_command = |id: ProcessId| self.table.get_live(id).is_some_and(|it| !it.role().wraps());
        workload.launchers.contains(&id)
            && self.table.get(id).is_some_and(|it| it.role().wraps())
            && !self.table.descendants(id, is_other_work).into_iter().any(is_command)
    }

    /// Whether it is in a driver that is being reaped, or would be but for a dry run.
    pub(super) fn is_doomed_driver(&self, id: ProcessId) -> bool {
        self.driver_of(id).is_some_and(Workload::is_doomed)
    }

    /// Whether a client may be about to go with the same death: it is a driver that waits for a verdict, or it has just
    /// been sent the signal that ended the launcher.
    pub(super) fn may_go_too(&self, client: ProcessId, trial: &Trial) -> bool {
        let Cause::LauncherEnded { death, .. } = &trial.cause else { return false };
        let signal_to = |id| self.table.get(id)?.last_signal.as_deref();
        self.driver_of(client).is_some_and(|it| it.trial.is_some())
            || (signal_to(client).is_some() && signal_to(client) == signal_to(death.process.id))
    }

    pub(super) fn driver_of(&self, id: ProcessId) -> Option<&Workload> {
        self.workloads.get(&self.table.get(id)?.workload?).filter(|it| it.kind() == WorkloadKind::Driver)
    }
}
