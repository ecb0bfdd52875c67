//! Rule 2: what has run for longer than `max_age`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::model::catalogue::Entry;
use crate::model::identity::ProcessId;
use crate::model::image::{Image, Traits};
use crate::model::launch::Launch;
use crate::model::preset;
use crate::model::role::Role;
use crate::model::table::Process;
use crate::model::workload::{Cause, Workload};
use crate::policy::{Warden, memory};
use crate::report::redact::Text;

impl Warden {
    pub(super) fn review_ages(&mut self) {
        let Some(max_age) = self.settings.max_age else { return };
        for workload in self.preset_choices(max_age) {
            if !workload.is_kept() {
                self.install_with_members(workload);
            }
        }

        let old: Vec<(ProcessId, Duration)> = (self.workloads.values())
            .map(|workload| (workload, self.now.since(workload.started)))
            .filter(|(workload, age)| *age >= max_age && workload.next_review <= self.now)
            .map(|(workload, age)| (workload.id(), age))
            .collect();
        for (id, age) in old {
            // In a one-off sweep there is no later check, so age takes its place in the order of the rules at once.
            if let Some(workload) = self.workloads.get_mut(&id).filter(|_| self.mode.one_off) {
                workload.trial = None;
            }
            self.open_trial(id, Cause::Aged(age), None);
        }
    }

    /// Lists what the preset will take once it is old enough, so that an operator can see it coming.
    pub fn list_upcoming(&mut self) {
        let choices = self.settings.max_age.map(|_| self.preset_choices(Duration::ZERO)).unwrap_or_default();
        // The environment is read at the verdict. Until then, assume that it holds no mark.
        self.upcoming = choices.into_iter().map(|it| (it.id(), Workload { inspected: true, ..it })).collect();
    }

    pub fn upcoming(&self) -> &BTreeMap<ProcessId, Workload> {
        &self.upcoming
    }

    /// Makes a real workload of an upcoming one, for an operator's order.
    pub(super) fn install_if_upcoming(&mut self, id: ProcessId) {
        if let Some(workload) = self.upcoming.remove(&id) {
            self.install_with_members(Workload { inspected: false, ..workload });
        }
    }

    pub(super) fn presume_marks_on_preset_choices(&mut self) {
        if self.sight.marks_unknown_until.is_none() {
            return;
        }
        for workload in self.preset_choices(Duration::ZERO) {
            if self.sight.may_have_lost_marks_of(workload.id()) {
                self.hold_marks(memory::saved(&Workload { maybe_kept: true, ..workload }));
            }
        }
    }

    fn install_with_members(&mut self, mut workload: Workload) {
        let id = workload.id();
        let members = std::mem::take(&mut workload.members);
        if self.install(workload) {
            for member in members {
                self.join(member, id);
            }
        }
    }

    /// The processes of at least this age that only the preset takes for automation, each with the tree below it.
    fn preset_choices(&self, age: Duration) -> Vec<Workload> {
        let is_candidate = |process: &Process| {
            self.now.since(process.running_since) >= age && process.image.as_ref().is_some_and(|it| it.is_automation)
        };
        let mut candidates: Vec<ProcessId> =
            self.table.live().filter(|(_, process)| is_candidate(process)).map(|(id, _)| id).collect();
        candidates.sort_by_key(|id| (id.start_ticks, id.pid));
        let mut taken = BTreeSet::new();
        let mut choices = Vec::new();
        for id in candidates {
            if !taken.contains(&id)
                && let Some(workload) = self.preset_choice(id)
            {
                taken.extend(workload.members.iter().copied());
                choices.push(workload);
            }
        }
        choices
    }

    /// One with a keep mark of its own is still listed, so that the mark can be seen and undone.
    fn preset_choice(&self, id: ProcessId) -> Option<Workload> {
        let process = self.table.get_live(id).filter(|process| process.workload.is_none())?;
        let image = process.image.as_ref()?;
        let serves_a_program = preset::is_crash_handler(image.program()) && self.descends_from_a_live_program(id);
        if serves_a_program || (!self.is_kept(id) && self.protected_among(vec![id]).is_some()) {
            return None;
        }
        let entry = Entry::ad_hoc(Text::new(image.name()).as_str());
        let mut traits = Traits { closing: image.closing, ..Traits::bare(Arc::new(entry)) };
        traits.control_fds.extend(preset::crash_handler_client_fd(image.program()));
        // A browser below it is a choice of its own, which is closed in the way that makes it save.
        let is_another_browser =
            |it: &Process| image.closing.is_none() && it.image.as_ref().is_some_and(|it| it.closing.is_some());
        let tree = self.table.descendants(id, |it| !it.exited && it.workload.is_none() && !is_another_browser(it));
        let workload =
            Workload::new(self.table.subject(id)?, traits, Launch::default(), process.running_since, self.now);
        Some(self.with_held_marks(Workload { members: tree.into_iter().chain([id]).collect(), ..workload }))
    }

    /// Whether the program that started a crash handler, through any number of forks, still runs and is no browser.
    fn descends_from_a_live_program(&self, handler: ProcessId) -> bool {
        let is_handler = |image: &Arc<Image>| preset::is_crash_handler(image.program());
        for process in self.table.ancestors(handler).filter_map(|id| self.table.get(id)) {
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
