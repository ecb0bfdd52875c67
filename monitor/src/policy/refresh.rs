//! Keeps what is known of a workload's sockets, profile and environment current, so that a verdict has little to read.

use std::sync::Arc;
use std::time::Duration;

use monitor_common::Port;

use crate::model::identity::{Moment, ProcessId};
use crate::model::inspection::{
    ClientQuery, Inspection, InspectionRequest, KnownSockets, ProfileQuery, Throwaway, Window, WindowQuery,
};
use crate::model::profile::Naming;
use crate::model::role::Role;
use crate::model::workload::Workload;
use crate::policy::{Action, Timer, Warden};
use crate::report::event::WorkloadKind;
use crate::report::redact::Text;

/// Connections that come within this time share one look.
const REFRESH_DELAY: Duration = Duration::from_millis(50);
/// A browser makes its profile and its singleton directory some time after it starts, and nothing reports that.
const SETTLING: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(30));

impl Warden {
    pub(super) fn refresh_at_start(&mut self, id: ProcessId) {
        if !self.mode.one_off {
            self.set_timer(Duration::ZERO, Timer::Refresh(id));
            self.set_timer(SETTLING.0, Timer::Settle(id));
        }
    }

    /// Looks again at doubling intervals, for as long as there is something to find.
    pub(super) fn settle(&mut self, id: ProcessId) {
        let Some(workload) = self.workloads.get(&id) else { return };
        let age = self.now.since(workload.started);
        let is_incomplete = !workload.inspected
            || workload.profile_to_examine().is_some()
            || workload.kind() == WorkloadKind::Other
            || (workload.has_window() && workload.window == Window::OnScreen);
        if is_incomplete && age < SETTLING.1 {
            self.set_timer(age.max(SETTLING.0), Timer::Settle(id));
        }
        if is_incomplete {
            self.refresh(id);
        }
    }

    /// Until a look that begins after this has seen them all, every look walks the kernel's table.
    pub(super) fn doubt_sockets(&mut self, id: ProcessId) {
        self.workloads.entry(id).and_modify(|workload| workload.socket_changes += 1);
    }

    pub(super) fn learn_sockets(&mut self, id: ProcessId, mut sockets: KnownSockets, ports: &[Port]) {
        // Without the probes nothing would say when they cease to be whole.
        sockets.whole_as_of = sockets.whole_as_of.filter(|_| self.mode.with_probes);
        self.workloads.entry(id).and_modify(|workload| workload.sockets = sockets);
        self.set_ports(id, ports);
    }

    pub(super) fn refresh_soon(&mut self, id: ProcessId) {
        if self.workloads.get_mut(&id).is_some_and(|it| !std::mem::replace(&mut it.refresh_due, true)) {
            self.set_timer(REFRESH_DELAY, Timer::Refresh(id));
        }
    }

    pub(super) fn listening(&mut self, process: ProcessId) {
        if let Some(id) = self.table.get(process).and_then(|process| process.workload) {
            self.doubt_sockets(id);
            self.set_timer(Duration::ZERO, Timer::Refresh(id));
            // The probe runs just before the listener enters the kernel's table.
            self.refresh_soon(id);
        }
    }

    pub(super) fn refresh(&mut self, id: ProcessId) {
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        workload.refresh_due = false;
        if workload.is_doomed() || workload.is_beheaded() {
            return;
        }
        workload.refresh_again = std::mem::replace(&mut workload.refreshing, true);
        if !workload.refresh_again {
            self.actions.push(self.inspection_of(&self.workloads[&id], None));
        }
    }

    pub(super) fn inspected(&mut self, inspection: Inspection) {
        let id = inspection.workload;
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        workload.refreshing &= inspection.serial.is_some();
        let looks_again = !workload.refreshing && std::mem::take(&mut workload.refresh_again);
        workload.inspected |= inspection.keep_mark.is_some();
        let mut is_news = inspection.keep_mark == Some(true) && !workload.traits.keep_mark;
        workload.traits.keep_mark |= is_news;
        if let Some(placement) = &inspection.placement {
            workload.main.placement = Some(Arc::new(placement.clone()));
        }
        if inspection.serial.is_some() || inspection.window.is_some() {
            workload.window = inspection.window.unwrap_or_default();
        }
        if workload.launch.driver_can_detach
            && workload.launch.on_purpose.is_none()
            && inspection.process_group.is_some_and(|group| workload.launch.leads_with(id, group))
        {
            (workload.launch.on_purpose, is_news) = (Some(Text::new("its driver's detach option")), true);
        }
        if let Some((found, made)) = inspection.profile {
            self.learn_profile(id, found, made);
        }
        if let Ok(channels) = &inspection.channels {
            if channels.is_downloading {
                self.used(id, self.now);
            }
            self.learn_sockets(id, channels.sockets.clone(), &channels.ports);
        }
        if looks_again {
            self.refresh_soon(id);
        }
        if is_news {
            self.save_soon();
        }
        self.announce(id);
        if let Some(serial) = inspection.serial {
            self.hear(id, serial, inspection.channels);
        }
    }

    fn learn_profile(&mut self, id: ProcessId, found: Throwaway, made: Option<Moment>) {
        let Some(workload) = self.workloads.get_mut(&id).filter(|it| it.main.uid == found.uid) else { return };
        let Some((_, naming)) = workload.traits.temporary_profile.clone().filter(|it| it.0 == found.profile.path)
        else {
            return;
        };
        if naming == Naming::Bare {
            workload.has_bare_profile = true;
            return;
        }
        let is_news =
            |known: &Throwaway| known.profile == found.profile && *known != found && known.singleton.is_none();
        if !workload.throwaway.as_ref().is_none_or(is_news) {
            return;
        }
        workload.throwaway = Some(found);
        // A script can make such a directory and hand it to one child after another. Whoever made it is older than it.
        if let (Naming::Ambiguous { .. }, Some(made)) = (naming, made) {
            for ancestor in self.table.ancestors(id) {
                let Some(process) = self.table.get(ancestor).filter(|it| it.role() != Role::Init) else { break };
                if !workload.launchers.contains(&ancestor) {
                    workload.launchers.push(ancestor);
                }
                if process.born < made {
                    break;
                }
            }
        }
        self.save_soon();
    }

    pub(super) fn inspection_of(&self, workload: &Workload, trial: Option<ClientQuery>) -> Action {
        // A launcher may give its browser an environment of its own, and the probes read only so much of it.
        let others = workload.members.iter().copied().filter(|_| workload.traits.entry.is_ad_hoc());
        let marked = std::iter::once(workload.id()).chain(workload.launch.link_ids()).chain(others);
        Action::Inspect(Box::new(InspectionRequest {
            workload: workload.id(),
            uid: workload.main.uid,
            started: workload.started,
            plan: workload.channel_plan(),
            profile: self.profile_query(workload),
            window: workload.has_window().then(|| self.window_query(trial.as_ref())),
            trial,
            environments: marked.filter(|_| !workload.inspected).collect(),
            wants_placement: !workload.inspected,
        }))
    }

    fn profile_query(&self, workload: &Workload) -> Option<ProfileQuery> {
        let (path, naming) = workload.profile_to_examine()?;
        let driver_started = workload.launch.owner_id().and_then(|id| self.driver_of(id)).map(|driver| driver.started);
        Some(ProfileQuery { path, naming, singleton_folder: workload.traits.temporary_folder.clone(), driver_started })
    }

    fn window_query(&self, trial: Option<&ClientQuery>) -> WindowQuery {
        let displays = self.table.live().filter(|(_, it)| it.is_virtual_display());
        let browsers = self.workloads.values().filter(|it| it.kind() == WorkloadKind::Browser && !it.traits.headless);
        let not_viewers =
            |query: &ClientQuery| browsers.flat_map(|it| &it.members).chain(&query.dying).copied().collect();
        WindowQuery {
            virtual_displays: displays.map(|(id, _)| id).collect(),
            not_viewers: trial.map(not_viewers).unwrap_or_default(),
        }
    }
}
