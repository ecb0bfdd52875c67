//! Keeps what is known of a workload's sockets, profile and environment current, so that a trial has little to read.

use crate::agenda::Timer;
use crate::detectors::News;
use crate::host::Host;
use crate::messages::*;
use crate::prelude::*;
use crate::rules::{clients, displays};
use crate::steps::Core;
use crate::steps::profiles::profile_query;
use crate::workload::Workload;

/// Connections that come within this time share one inspection.
const DELAY: Duration = Duration::from_millis(50);
/// A browser makes its profile and its singleton directory some time after it starts, and nothing reports that.
const FIRST_REPEAT: Duration = Duration::from_millis(100);
const STARTING_FOR: Duration = Duration::from_secs(30);
/// If the main process has ended, this many members are tried for the cgroup.
const MAX_PLACED: usize = 8;

impl Core {
    pub(super) fn plan_first_inspections(&mut self, id: ProcessId) {
        if !self.host.mode.one_off {
            self.set_timer(Duration::ZERO, Timer::Inspect(id));
            self.set_timer(FIRST_REPEAT, Timer::InspectWhileStarting(id));
        }
    }

    /// Repeats at doubling intervals until the start is over, for as long as there is something to find.
    pub(super) fn inspect_while_starting(&mut self, id: ProcessId) {
        let Some(workload) = self.host.workloads.get(id) else { return };
        let age = self.host.now.since(workload.started());
        let is_incomplete = !workload.environment_is_read()
            || workload.profile_to_examine().is_some()
            || !*workload.entry().main_listens
            || workload.window() == Some(Window::OnScreen);
        if is_incomplete {
            if age < STARTING_FOR {
                self.set_timer(age.min(STARTING_FOR - age).max(FIRST_REPEAT), Timer::InspectWhileStarting(id));
            }
            self.inspect(id);
        }
    }

    pub(super) fn inspect(&mut self, id: ProcessId) {
        if self.host.workloads.get_mut(id).is_some_and(Workload::begin_routine_inspection)
            && let Some(workload) = self.host.workloads.get(id)
        {
            self.agenda.request(inspection_of(&self.host, workload, None));
        }
    }

    /// It may have a socket that is not known yet.
    pub(super) fn inspect_sockets_soon(&mut self, id: ProcessId) {
        if let Some(workload) = self.host.workloads.get_mut(id) {
            workload.doubt_sockets();
        }
        self.inspect_soon(id);
    }

    fn inspect_soon(&mut self, id: ProcessId) {
        if self.host.workloads.get_mut(id).is_some_and(Workload::plan_routine_inspection) {
            self.set_timer(DELAY, Timer::Inspect(id));
        }
    }

    pub(super) fn listening(&mut self, process: ProcessId) {
        self.look_for_new_port(process);
        if let Some(id) = self.host.workload_of(process).map(Workload::id) {
            self.set_timer(Duration::ZERO, Timer::Inspect(id));
            // The probe runs just before the listener enters the kernel's table, so the first may be too early.
            self.inspect_sockets_soon(id);
        }
    }

    pub(super) fn accepted(&mut self, at: Moment, port: Port) {
        let listeners = self.host.workloads.listeners(port);
        if let Some((_, visits)) = self.host.orphans.ports.get_mut(&port) {
            visits.note_accepted(at);
        } else if listeners.is_empty() {
            // Another program has taken the port.
            self.agenda.request(Request::WatchPort(port, false));
        }
        for id in listeners {
            if let Some(usage) = self.host.workloads.get_mut(id).map(Workload::usage_mut) {
                usage.note_connection(at);
                usage.visits.note_accepted(at);
            }
            self.used(id, at);
            self.inspect_sockets_soon(id);
        }
        self.tell_detectors(News::Accepted(port));
    }

    pub(super) fn dialled(&mut self, at: Moment, caller: ProcessId, port: Port) {
        self.job_dialled(at, caller, port);
        for id in self.host.workloads.listeners(port) {
            let insiders = self.host.workloads.get(id).map(|it| clients::insiders_behind(&self.host, it, caller));
            let Some((insiders, workload)) = insiders.zip(self.host.workloads.get_mut(id)) else { continue };
            let (usage, tree) = (workload.usage_mut(), &self.host.tree);
            usage.visits.forget_insiders_unless(|id| tree.is_running(id));
            usage.visits.note_local_caller(at, caller, &insiders);
            usage.note_dialler(caller, |id| tree.get(id).is_some());
            self.note_owner_among_callers(id, caller);
        }
    }

    pub(super) fn inspected(&mut self, inspection: Inspection) {
        let id = inspection.workload;
        let Some(workload) = self.host.workloads.get_mut(id) else { return };
        let is_wanted_again = inspection.serial.is_none() && workload.end_routine_inspection();
        if workload.learn(&inspection) {
            self.save_soon();
        }
        self.learn_scopes(inspection.user_names, inspection.placements);
        if let Some(display) = inspection.display.filter(|it| displays::is_of_another_job(&self.host.tree, *it, id)) {
            self.host.tree.note_shared_display(display);
        }
        if let Some((found, made)) = inspection.profile {
            self.learn_profile(id, found, made);
        }
        if let Ok(channels) = &inspection.channels {
            if channels.is_downloading {
                self.used(id, self.host.now);
            }
            self.learn_sockets(id, channels.sockets.clone(), &channels.ports);
        }
        if is_wanted_again {
            self.inspect_soon(id);
        }
        self.announce(id);
        if let Some(serial) = inspection.serial {
            self.continue_trial(id, serial, inspection.channels);
        }
    }

    pub(super) fn learn_sockets(&mut self, id: ProcessId, mut sockets: KnownSockets, ports: &[Port]) {
        let (now, with_probes) = (self.host.now, self.host.mode.with_probes);
        let Some(workload) = self.host.workloads.get_mut(id) else { return };
        // Without the probes nothing would say when they cease to be whole.
        sockets.whole_as_of.take_if(|_| !with_probes);
        workload.set_sockets(sockets);
        let mut new: Vec<_> = ports.iter().copied().filter(|port| !workload.ports().contains(port)).collect();
        if new.is_empty() {
            return;
        }
        // The probe reports only registered ports, so earlier connections to these were missed.
        workload.doubt_sockets();
        self.used(id, now);
        new.retain(|port| self.host.workloads.add_port(id, *port));
        for port in new {
            self.agenda.request(Request::WatchPort(port, true));
            let Some(usage) = self.host.workloads.get_mut(id).map(Workload::usage_mut) else { return };
            usage.visits.note_new_port(now);
            if with_probes {
                // This makes a trial that has found the port only now inspect it again.
                usage.note_connection(now);
                self.set_timer(Duration::ZERO, Timer::Inspect(id));
            }
        }
    }

    pub(super) fn read_timed_out(&mut self, pid: Option<u32>, what: Text) {
        let (host, message) = (&self.host, format!("{what} does not answer; whatever depends on it is spared"));
        let (id, detail) = (pid.and_then(|pid| host.tree.live_with_pid(pid)), Detail::ReadTimedOut { what });
        let subject = id.and_then(|id| host.tree.subject(id));
        self.journal.log(match id.and_then(|id| host.workload_of(id)) {
            Some(workload) => workload.event_on(subject, host.now, detail, message),
            None => Event::new(host.now, detail, message).with_subject(subject),
        });
    }
}

pub(super) fn inspection_of(host: &Host, workload: &Workload, trial: Option<ClientQuery>) -> Request {
    // A launcher may give its browser an environment of its own, and the probes read only so much of it.
    let others = workload.members().iter().copied().filter(|_| workload.entry().is_ad_hoc());
    let marked = [workload.id()].into_iter().chain(workload.launch().link_ids()).chain(others);
    let is_first = !workload.environment_is_read();
    // A launcher may move it to another cgroup, and a uid may change hands, so each verdict has both read again. That
    // includes the workloads which would go with it.
    let is_decisive = trial.is_some() && !host.policy.scopes.is_empty();
    let to_place = match is_first || workload.policy().is_provisional {
        _ if is_decisive => host.with_owned(workload),
        true => vec![workload],
        false => Vec::new(),
    };
    let some_members =
        |it: &&Workload| [it.id()].into_iter().chain(it.members().iter().copied()).take(MAX_PLACED).collect();
    let users = to_place.iter().filter(|_| host.policy.needs_user_names()).flat_map(|it| host.users_of(it));
    Request::Inspect(Box::new(InspectionRequest {
        workload: workload.id(),
        uid: workload.main().uid,
        started: workload.started(),
        plan: workload.channel_plan(),
        profile: profile_query(host, workload),
        profile_to_save: trial.as_ref().and(workload.gentle_closing()).and(workload.traits().profile.clone()),
        window: workload.window().map(|_| window_query(host, trial.as_ref())),
        placed: to_place.iter().map(some_members).collect(),
        users: users.collect(),
        trial,
        environments: marked.filter(|_| is_first).collect(),
    }))
}

fn window_query(host: &Host, trial: Option<&ClientQuery>) -> WindowQuery {
    let displays = host.tree.live().filter(|(_, process)| process.runs(|it| it.is_virtual_display));
    let browsers = host.workloads.iter().filter(|it| it.is_browser() && !it.traits().headless);
    let not_viewers = trial.map(|query| browsers.flat_map(Workload::members).chain(&query.dying).copied().collect());
    WindowQuery { virtual_displays: displays.map(|(id, _)| id).collect(), not_viewers: not_viewers.unwrap_or_default() }
}
