//! Browsers that die under a waiting owner, once or again and again.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::identity::{Moment, ProcessId};
use crate::model::workload::Workload;
use crate::policy::findings::CRASH_LOOP;
use crate::policy::tracking::SIGKILL;
use crate::policy::{Timer, Warden};
use crate::report::event::{Detail, Event, WorkloadKind};
use crate::report::verdict::{Culprit, Ending};

/// A signal to a process group reaches the browser and its owner in either order. That is no crash.
const REPORT_AFTER: Duration = Duration::from_millis(50);
const STABLE_AFTER: Duration = Duration::from_secs(30);
const LOOP_LENGTH: u64 = 10;

#[derive(Debug, Default)]
pub struct Crashes {
    /// With the owner and wrappers.
    unreported: BTreeMap<ProcessId, (Event, Vec<ProcessId>)>,
    streaks: BTreeMap<ProcessId, Streak>,
}

#[derive(Debug)]
struct Streak {
    failures: u64,
    /// A browser that had already been up for long before this cannot end the streak.
    began: Moment,
}

impl Warden {
    /// True if the browser crashed.
    pub(super) fn note_browser_end(&mut self, id: ProcessId, ending: &Ending) -> bool {
        self.announce(id);
        let workload = &self.workloads[&id];
        let launchers = self.launchers(workload);
        let crashed = match ending {
            Ending::Signalled { culprit: Culprit::Process(sender), .. } => !launchers.contains(&sender.id),
            Ending::Signalled { culprit, .. } => !matches!(culprit, Culprit::Procwarden | Culprit::Unknown),
            Ending::Exited { .. } | Ending::Unseen => false,
        };
        // Nobody is waiting for it. When a container stops, the kernel kills whatever is in it.
        let is_with_container =
            launchers.is_empty() && *ending == Ending::Signalled { signal: SIGKILL, culprit: Culprit::Kernel };
        if is_with_container || !launchers.iter().all(|id| self.table.is_well(*id)) {
            return crashed;
        }
        let message = match &workload.launch.owner {
            Some(owner) if self.table.is_well(owner.id) => {
                format!("{} {ending}, and its owner {owner} is still waiting", workload.label())
            }
            _ => format!("{} {ending}", workload.label()),
        };
        let event = self.event_about(workload, Detail::BrowserCrashed { ending: ending.clone() }, message);
        let failed = crashed || matches!(ending, Ending::Exited { code: 1.. });
        let (owner, is_stable) = (launchers.last().copied(), self.now.since(workload.started) >= STABLE_AFTER);
        if is_stable {
            self.review_crash_streaks(Some(id));
        }
        let streak = owner.and_then(|owner| self.crashes.streaks.get(&owner));
        if crashed && (is_stable || streak.is_none_or(|streak| streak.failures < LOOP_LENGTH)) {
            self.crashes.unreported.insert(id, (event, launchers));
            self.set_timer(REPORT_AFTER, Timer::Crash(id));
        }
        if let Some(owner) = owner.filter(|_| failed && !is_stable) {
            self.count_failure(owner, id, ending);
        }
        crashed
    }

    /// Its wrappers and owner, and those of its driver. The last is the program that wanted a browser.
    fn launchers(&self, workload: &Workload) -> Vec<ProcessId> {
        let driver = workload.launch.link_ids().last().and_then(|id| self.workloads.get(&id));
        workload.launch.link_ids().chain(driver.into_iter().flat_map(|it| it.launch.link_ids())).collect()
    }

    fn count_failure(&mut self, owner: ProcessId, browser: ProcessId, ending: &Ending) {
        let began = self.workloads[&browser].started;
        let streak = self.crashes.streaks.entry(owner).or_insert(Streak { failures: 0, began });
        streak.failures += 1;
        let count = streak.failures;
        if count >= LOOP_LENGTH {
            // The crashes that make the loop are logged before it.
            let is_owners =
                |_: &ProcessId, (_, launchers): &mut (Event, Vec<ProcessId>)| launchers.last() == Some(&owner);
            let waiting = self.crashes.unreported.extract_if(.., is_owners);
            self.events.extend(waiting.map(|(_, (event, _))| event));
            let workload = &self.workloads[&browser];
            let message = format!(
                "{count} browsers in a row from {} failed within {} s; the last {ending}",
                self.table.party(owner),
                STABLE_AFTER.as_secs()
            );
            let event = self.event_about(workload, Detail::CrashLoop { count }, message);
            self.raise(Event { subject: self.subject_in(workload, owner), ..event });
        }
    }

    pub(super) fn excuse_crashes(&mut self, launcher: ProcessId, ending: &Ending) {
        if matches!(ending, Ending::Signalled { .. }) {
            self.crashes.unreported.retain(|_, (_, launchers)| !launchers.contains(&launcher));
        }
    }

    pub(super) fn report_crash(&mut self, id: ProcessId) {
        self.events.extend(self.crashes.unreported.remove(&id).map(|(event, _)| event));
    }

    pub(super) fn review_crash_streaks(&mut self, just_ended: Option<ProcessId>) {
        let proves_stable = |workload: &Workload| {
            let owner = *self.launchers(workload).last()?;
            let is_proof = workload.kind() == WorkloadKind::Browser
                && (workload.main_ending.is_none() || Some(workload.id()) == just_ended)
                && workload.started > self.crashes.streaks.get(&owner)?.began
                && self.now.since(workload.started) >= STABLE_AFTER;
            is_proof.then_some(owner)
        };
        for owner in self.workloads.values().filter_map(proves_stable).collect::<Vec<ProcessId>>() {
            self.end_crash_streak(owner);
        }
    }

    pub(super) fn end_crash_streak(&mut self, owner: ProcessId) {
        self.crashes.streaks.remove(&owner);
        self.clear(CRASH_LOOP, owner);
    }
}
