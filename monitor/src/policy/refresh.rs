//! Keeps what is known of a workload's sockets, profile and environment current, so that a verdict has little to read.

use std::sync::Arc;
use std::time::Duration;

use monitor_common::Port;

use crate::model::identity::ProcessId;
use crate::model::image::TemporaryPath;
use crate::model::inspection::{ClientQuery, Inspection, InspectionRequest, KnownSockets, Throwaway};
use crate::model::table::Process;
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
        let age: Duration = self.now.since(workload.started);
        let is_incomplete: bool =
            !workload.inspected || workload.profile_to_examine().is_some() || workload.kind() == WorkloadKind::Other;
        if is_incomplete && age < SETTLING.1 {
            self.set_timer(age.max(SETTLING.0), Timer::Settle(id));
        }
        if is_incomplete {
            self.refresh(id);
        }
    }

    /// Until a look that begins after this has seen them all, every look walks the kernel's table.
    pub(super) fn doubt_sockets(&mut self, id: ProcessId) {
        self.workloads.entry(id).and_modify(|workload: &mut Workload| workload.socket_changes += 1);
    }

    pub(super) fn learn_sockets(&mut self, id: ProcessId, mut sockets: KnownSockets, ports: &[Port]) {
        // Without the probes nothing would say when they cease to be whole.
        sockets.whole_as_of = sockets.whole_as_of.filter(|_: &u64| self.mode.with_probes);
        self.workloads.entry(id).and_modify(|workload: &mut Workload| workload.sockets = sockets);
        self.set_ports(id, ports);
    }

    pub(super) fn refresh_soon(&mut self, id: ProcessId) {
        if self.workloads.get_mut(&id).is_some_and(|it: &mut Workload| !std::mem::replace(&mut it.refresh_due, true)) {
            self.set_timer(REFRESH_DELAY, Timer::Refresh(id));
        }
    }

    pub(super) fn listening(&mut self, process: ProcessId) {
        if let Some(id) = self.table.get(process).and_then(|process: &Process| process.workload) {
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
            self.actions.push(inspect(workload, None));
        }
    }

    pub(super) fn inspected(&mut self, inspection: Inspection) {
        let id: ProcessId = inspection.workload;
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        workload.refreshing &= inspection.serial.is_some();
        let looks_again: bool = !workload.refreshing && std::mem::take(&mut workload.refresh_again);
        workload.inspected |= inspection.keep_mark.is_some();
        let mut is_news: bool = inspection.keep_mark == Some(true) && !workload.traits.keep_mark;
        workload.traits.keep_mark |= is_news;
        if let Some(placement) = &inspection.placement {
            workload.main.placement = Some(Arc::new(placement.clone()));
        }
        if let Some(found) = &inspection.profile
            && found.uid == workload.main.uid
            && workload.traits.temporary_profile.as_ref() == Some(&found.profile.path)
            && workload.throwaway.as_ref().is_none_or(|known: &Throwaway| {
                known.profile == found.profile && known != found && known.singleton.is_none()
            })
        {
            (workload.throwaway, is_news) = (Some(found.clone()), true);
        }
        if workload.launch.driver_can_detach
            && workload.launch.on_purpose.is_none()
            && inspection.process_group.is_some_and(|group: u32| workload.launch.leads_with(id, group))
        {
            (workload.launch.on_purpose, is_news) = (Some(Text::new("its driver's detach option")), true);
        }
        if let Ok(channels) = &inspection.channels {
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
}

pub fn inspect(workload: &Workload, trial: Option<ClientQuery>) -> Action {
    let profile: Option<TemporaryPath> = workload.profile_to_examine().cloned();
    // A launcher may give its browser an environment of its own, and the probes read only so much of it.
    let others = workload.members.iter().copied().filter(|_: &ProcessId| workload.traits.entry.is_ad_hoc());
    let marked = std::iter::once(workload.id()).chain(workload.launch.link_ids()).chain(others);
    Action::Inspect(Box::new(InspectionRequest {
        workload: workload.id(),
        uid: workload.main.uid,
        started: workload.started,
        plan: workload.channel_plan(),
        trial,
        profile: profile.map(|path: TemporaryPath| (path, workload.traits.temporary_folder.clone())),
        environments: marked.filter(|_: &ProcessId| !workload.inspected).collect(),
        wants_placement: !workload.inspected,
    }))
}
