//! Rule 2: what has run for longer than `max_age`.

use std::sync::Arc;
use std::time::Duration;

use crate::model::catalogue::Entry;
use crate::model::identity::{Moment, ProcessId};
use crate::model::image::{Image, Role, Traits};
use crate::model::launch::Launch;
use crate::model::preset;
use crate::model::table::Process;
use crate::model::workload::{Cause, Workload};
use crate::policy::Warden;
use crate::report::redact::Text;

impl Warden {
    pub(super) fn review_ages(&mut self) {
        let Some(max_age): Option<Duration> = self.settings.max_age else { return };
        let is_old = |since: Moment| -> bool { self.now.since(since) >= max_age };
        let mut strays: Vec<ProcessId> = (self.table.live())
            .filter(|(_, process): &(ProcessId, &Process)| {
                is_old(process.running_since) && process.image.as_ref().is_some_and(|it: &Arc<Image>| it.is_automation)
            })
            .map(|(id, _): (ProcessId, &Process)| id)
            .collect();
        strays.sort_by_key(|id: &ProcessId| (id.start_ticks, id.pid));
        strays.into_iter().for_each(|id: ProcessId| self.round_up(id));

        let old: Vec<(ProcessId, Duration)> = (self.workloads.values())
            .map(|workload: &Workload| (workload, self.now.since(workload.started)))
            .filter(|(workload, age): &(&Workload, Duration)| *age >= max_age && workload.next_review <= self.now)
            .map(|(workload, age): (&Workload, Duration)| (workload.id(), age))
            .collect();
        for (id, age) in old {
            // In a one-off sweep there is no later check, so age takes its place in the order of the rules at once.
            if let Some(workload) = self.workloads.get_mut(&id).filter(|_: &&mut Workload| self.mode.one_off) {
                workload.trial = None;
            }
            self.open_trial(id, Cause::Aged(age), None);
        }
    }

    /// Makes a workload of a process that only the preset takes for automation, with the tree below it.
    fn round_up(&mut self, id: ProcessId) {
        let Some(process @ Process { image: Some(image), workload: None, .. }) = self.table.get_live(id) else {
            return;
        };
        let is_crash_handler: bool = preset::is_crash_handler(image.program());
        if (is_crash_handler && self.descends_from_a_live_program(id)) || self.protected_among(vec![id]).is_some() {
            return;
        }
        let Some(main) = self.table.subject(id) else { return };
        let mut traits: Traits = Traits::bare(Arc::new(Entry::ad_hoc(Text::new(image.name()).as_str())));
        traits.control_fds.extend(preset::crash_handler_client_fd(image.program()));
        if self.install(Workload::new(main, traits, Launch::default(), process.running_since, self.now)) {
            let tree: Vec<ProcessId> = self.table.descendants(id, |it: &Process| !it.exited && it.workload.is_none());
            [id].into_iter().chain(tree).for_each(|member: ProcessId| self.join(member, id));
        }
    }

    /// Whether the program that started a crash handler, through any number of forks, still runs and is no browser.
    fn descends_from_a_live_program(&self, handler: ProcessId) -> bool {
        let is_handler = |image: &Arc<Image>| -> bool { preset::is_crash_handler(image.program()) };
        for process in self.table.ancestors(handler).filter_map(|id: ProcessId| self.table.get(id)) {
            match &process.image {
                Some(image) if is_handler(image) => {}
                Some(image) if image.is_automation || image.role == Role::Init => return false,
                _ if !process.exited => return true,
                _ if process.has_executed => return false,
                _ => {}
            }
        }
        false
    }
}
