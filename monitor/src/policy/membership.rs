//! Which processes make up a workload, from its first to its last.

use std::sync::Arc;
use std::time::Duration;

use crate::model::identity::ProcessId;
use crate::model::image::Traits;
use crate::model::launch::{self, Launch, Link};
use crate::model::role::Role;
use crate::model::table::Process;
use crate::model::workload::{Cause, State, Workload};
use crate::policy::{Timer, Warden, memory};
use crate::report::event::{Detail, Subject};
use crate::report::redact::Text;
use crate::report::verdict::Ending;

/// Beyond this a user's workloads go untracked, so that one user cannot use up the daemon's memory for all.
pub const MAX_WORKLOADS_PER_USER: usize = 1024;
const MAX_WORKLOADS: usize = 16_384;
const MAX_ENDED: usize = 64;
/// Helpers leave by themselves within a quarter of a second, or a little later on a busy host.
const LEFTOVERS_AFTER_CRASH: Duration = Duration::from_millis(500);
/// Also after a crash, if they may still be writing to a profile that stays.
const LEFTOVERS_AFTER_CLOSE: Duration = Duration::from_secs(5);

impl Warden {
    /// Makes a workload of a process whose program is one. `dead_session` is what a sweep found out about it.
    pub(super) fn recognise(&mut self, id: ProcessId, dead_session: Option<u32>) {
        let Some(process) = self.table.get_live(id).filter(|process| process.workload.is_none()) else {
            return;
        };
        let Some(traits) = process.image.as_ref().and_then(|image| image.traits.as_deref()) else {
            return;
        };
        let mut launch = Launch::trace(&self.table, id, traits);
        // The sweep that is on its way knows more, and calls this again.
        if !self.is_ready() || (launch.incomplete && self.sight.is_waiting()) {
            return;
        }
        launch.unseen |= launch.incomplete;
        if launch.service.is_some() {
            launch.links.retain(|link| self.table.is_well(link.process.id));
        }
        let dead_session = dead_session.filter(|_| traits.from_agent_browser && !launch.by_agent_browser);
        let kept = launch.owner_id().is_some_and(|owner| {
            self.is_kept(owner) && !self.workloads.get(&owner).is_some_and(|driver| driver.maybe_kept)
        });
        let Some(main) = self.table.subject(id) else { return };
        let workload = self.with_held_marks(Workload {
            kept,
            maybe_kept: self.sight.may_have_lost_marks_of(id),
            launchers: launch::launchers(&self.table, id),
            ..Workload::new(main, traits.clone(), launch, process.running_since, self.now)
        });
        let looks_orphaned =
            workload.state == State::Owned && (dead_session.is_some() || workload.launch.adopted_by.is_some());
        if !self.install(workload) {
            return;
        }
        self.join(id, id);
        self.gather(id);
        if looks_orphaned {
            self.open_trial(id, Cause::Swept { dead_session }, None);
        }
        self.review(id);
    }

    /// False if there is no room. The caller adds the members.
    pub(super) fn install(&mut self, mut workload: Workload) -> bool {
        let count = self.workloads_by_user.get(&workload.main.uid).copied().unwrap_or(0);
        if count >= MAX_WORKLOADS_PER_USER || self.workloads.len() >= MAX_WORKLOADS {
            self.sight.untracked += 1;
            return false;
        }
        self.workloads_by_user.insert(workload.main.uid, count + 1);
        let (id, links) = (workload.id(), std::mem::take(&mut workload.launch.links));
        self.reclaim_litter(&mut workload);
        self.marks.remove(&id);
        self.workloads.insert(id, workload);
        self.set_links(id, links);
        self.watch(id);
        self.refresh_at_start(id);
        true
    }

    pub(super) fn set_links(&mut self, id: ProcessId, links: Vec<Link>) {
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        for old in workload.launch.link_ids() {
            self.dependants.remove(&(old, id));
        }
        if let Some(owner) = links.last().filter(|link| !link.is_wrapper) {
            workload.launch.owner = Some(owner.process.clone());
        }
        workload.launch.links = links;
        for link in workload.launch.link_ids().collect::<Vec<ProcessId>>() {
            self.dependants.insert((link, id));
            self.watch(link);
        }
        self.save_soon();
    }

    /// The workloads of which this process is the owner or a wrapper.
    pub(super) fn dependants_of(&self, id: ProcessId) -> Vec<ProcessId> {
        let pairs = self.dependants.range((id, ProcessId::MIN)..=(id, ProcessId::MAX));
        pairs.map(|(_, workload)| *workload).collect()
    }

    pub(super) fn join(&mut self, id: ProcessId, workload: ProcessId) {
        if let Some(process) = self.table.get_mut(id).filter(|process| !process.exited)
            && let Some(joined) = self.workloads.get_mut(&workload)
        {
            (process.workload, process.has_left) = (Some(workload), false);
            joined.members.insert(id);
            self.save_soon();
        }
    }

    /// Enrols the descendants that a member had before it was known to be one.
    pub(super) fn gather(&mut self, member: ProcessId) {
        let Some(Process { workload: Some(id), image: Some(own), .. }) = self.table.get(member) else { return };
        let Some(entry) = self.workloads.get(id).map(|it| &*it.traits.entry) else { return };
        let id = *id;
        let belongs = |process: &Process| {
            process.workload.is_none()
                && !process.has_left
                && match &process.image {
                    Some(image) => image.belongs_in(entry) || image.is_same_program(own),
                    None => process.exited && process.seen_born && !process.has_executed,
                }
        };
        for descendant in self.table.descendants(member, belongs) {
            self.join(descendant, id);
        }
    }

    /// Draws the consequences of a new program for the workloads that the process is in, or leads to.
    pub(super) fn changed_program(&mut self, id: ProcessId) {
        let Some(Process { image: Some(image), workload, watched, .. }) = self.table.get(id) else { return };
        let (image, workload) = (Arc::clone(image), *workload);
        if *watched && !image.role.wraps() {
            self.promote_wrapper(id, image.role);
        }
        let Some(workload) = workload.and_then(|workload| self.workloads.get_mut(&workload)) else { return };
        // A reload can give the same executable another entry.
        let is_same_workload = |traits: &&Traits| {
            !workload.traits.entry.is_ad_hoc()
                && (traits.entry.name == workload.traits.entry.name
                    || image.command().executable == workload.main.command.executable)
        };
        match (workload.id() == id, image.traits.as_deref().filter(is_same_workload)) {
            (true, Some(traits)) => {
                if traits.temporary_profile != workload.traits.temporary_profile {
                    workload.throwaway = None;
                    workload.has_bare_profile = false;
                    workload.reuses_throwaway = false;
                }
                let keep_mark = traits.keep_mark || workload.traits.keep_mark;
                workload.traits = Traits { keep_mark, ..traits.clone() };
                workload.main.command = image.command();
                workload.party = workload.main.party();
            }
            (true, None) if workload.traits.entry.is_ad_hoc() && image.is_automation => {}
            (true, None) => self.dissolve(id),
            (false, _) if image.belongs_in(&workload.traits.entry) => {}
            (false, _) => self.release(id),
        }
    }

    /// After `browser & exec node test.js` the shell is a wrapper no longer.
    fn promote_wrapper(&mut self, id: ProcessId, role: Role) {
        let party = self.table.party(id);
        for dependant in self.dependants_of(id) {
            let Some(launch) = self.workloads.get_mut(&dependant).map(|it| &mut it.launch) else {
                continue;
            };
            let is_it = |link: &Link| link.process.id == id && link.is_wrapper;
            let Some(position) = launch.links.iter().position(is_it) else { continue };
            match role {
                Role::Init | Role::Supervisor => launch.service = Some(party.name.clone()),
                Role::InteractiveShell => launch.on_purpose = Some(Text::new("an interactive shell")),
                _ => {}
            }
            let mut links = launch.links[..position].to_vec();
            links.push(Link { process: party.clone(), is_wrapper: false, ..launch.links[position] });
            self.set_links(dependant, links);
        }
    }

    /// A member turns out to be something else, and leaves with its children.
    pub(super) fn release(&mut self, id: ProcessId) {
        let Some(workload) = self.table.get(id).and_then(|process| process.workload) else { return };
        if workload == id {
            return self.dissolve(id);
        }
        let is_member = |process: &Process| process.exited || process.workload == Some(workload);
        // After a loss, they may have been forked by the new program and belong with that.
        let for_good = self.is_sure();
        for member in self.table.descendants(id, is_member).into_iter().chain([id]) {
            self.table.get_mut(member).into_iter().for_each(|process| process.has_left |= for_good);
            self.leave(member);
        }
        self.save_soon();
    }

    pub(super) fn leave(&mut self, id: ProcessId) {
        let Some(left) = self.table.get_mut(id).and_then(|process| process.workload.take()) else {
            return;
        };
        let Some(workload) = self.workloads.get_mut(&left) else { return };
        workload.members.remove(&id);
        if let Some(reap) = &mut workload.reap {
            reap.signalled.remove(&id);
        }
        if workload.members.is_empty() {
            self.finish(left);
        }
    }

    pub(super) fn main_ended(&mut self, id: ProcessId, ending: &Ending) {
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        workload.main_ending = Some(ending.clone());
        if workload.is_beheaded() && !workload.is_doomed() {
            let may_be_saving = workload.has_profile_worth_keeping();
            let crashed = workload.is_daemon() || self.note_browser_end(id, ending);
            let grace = match ending {
                Ending::Unseen if self.mode.one_off => Duration::ZERO,
                _ if crashed && !may_be_saving => LEFTOVERS_AFTER_CRASH,
                _ => LEFTOVERS_AFTER_CLOSE,
            };
            self.judge_leftovers_in(id, grace);
        }
    }

    pub(super) fn judge_leftovers_in(&mut self, id: ProcessId, delay: Duration) {
        let due = self.now + delay;
        self.workloads.entry(id).and_modify(|workload| workload.leftovers_at = Some(due));
        self.set_timer(delay, Timer::Review(id));
    }

    /// Logs the start of a workload, once. It waits for the first inspection, which tells the container.
    pub(super) fn announce(&mut self, id: ProcessId) {
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        if std::mem::replace(&mut workload.announced, true) || workload.traits.entry.is_ad_hoc() {
            return;
        }
        let message = match &workload.launch.owner {
            Some(owner) => format!("{} runs for {owner}", workload.label()),
            None => format!("{} runs with no owner", workload.label()),
        };
        let event = self.event_about(&self.workloads[&id], Detail::WorkloadStarted {}, message);
        self.events.push(event);
    }

    /// Forgets a workload whose processes live on as something else. Its profile is left alone, and its marks stay.
    pub(super) fn dissolve(&mut self, id: ProcessId) {
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        workload.throwaway = None;
        let saved = memory::saved(workload);
        for member in std::mem::take(&mut workload.members) {
            self.table.get_mut(member).into_iter().for_each(|process| process.workload = None);
        }
        self.finish(id);
        self.hold_marks(saved);
    }

    pub(super) fn finish(&mut self, id: ProcessId) {
        self.announce(id);
        self.report_reap(id);
        self.set_links(id, Vec::new());
        self.reaping.remove(&id);
        let Some(mut workload) = self.workloads.remove(&id) else { return };
        match self.workloads_by_user.get_mut(&workload.main.uid) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.workloads_by_user.remove(&workload.main.uid)),
        }
        self.clear_findings_on(id);
        self.retire_ports(&workload);
        self.leave_litter(&workload);
        if !workload.traits.entry.is_ad_hoc() {
            let message = match &workload.main_ending {
                Some(ending) => format!("{} {ending}", workload.label()),
                None => format!("{} is no longer a workload", workload.label()),
            };
            let ending = workload.main_ending.clone().unwrap_or(Ending::Unseen);
            let age_ms = self.now.since(workload.started).as_millis() as u64;
            self.events.push(self.event_about(&workload, Detail::WorkloadEnded { ending, age_ms }, message));
        } else if workload.reap.is_none() {
            return;
        }
        workload.trial = None;
        if self.ended.len() == MAX_ENDED {
            self.ended.pop_front();
        }
        self.ended.push_back(workload);
    }

    /// A process as the subject of an event about a workload, whose container it shares.
    pub(super) fn subject_in(&self, workload: &Workload, id: ProcessId) -> Option<Subject> {
        Some(Subject { placement: workload.main.placement.clone(), ..self.table.subject(id)? })
    }
}
