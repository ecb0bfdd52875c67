//! The periodic check, and the trials that it opens: for age, for idleness and for a closed pipe.

use crate::agenda::Timer;
use crate::detectors::News;
use crate::journal::IDLE;
use crate::messages::{Activity, CheckReport, CheckRequest, Measurement, MeasurementRequest, Request};
use crate::prelude::*;
use crate::rules::preset;
use crate::steps::Core;
use crate::workload::{Cause, Standing, Workload};

impl Core {
    pub(super) fn check(&mut self) {
        self.agenda.replace(self.host.now + self.host.policy.check_every, Timer::Check);
        if !self.is_ready() {
            return;
        }
        self.log_losses();
        self.judge_the_aged();
        self.tell_detectors(News::CheckIsDue);
        if self.progress.check_asked.is_some() {
            return;
        }
        let host = &self.host;
        self.progress.check_asked = Some(host.now);
        let measurement = |workload: &Workload| {
            let mut plan = workload.channel_plan();
            // Looking for a download reads every descriptor, which can wait until the workload nears its idle limit.
            plan.partial_downloads.take_if(|_| workload.usage().idle_time(host.now) < host.policy.idle_after / 2);
            MeasurementRequest {
                workload: workload.id(),
                members: workload.members().iter().map(|member| member.pid).collect(),
                plan,
                is_detached: workload.standing() == Standing::Detached,
                socket_directory: workload.traits().socket_directory.clone(),
                pipe_thread: workload.entry().pipe_thread.to_string(),
            }
        };
        let mut request = CheckRequest {
            live: host.tree.live().map(|(id, _)| id).collect(),
            workloads: host.workloads.iter().filter(|it| it.is_in_service()).map(measurement).collect(),
            pending_removals: self.cleanup.next_to_look_for(),
            without_probes: !host.mode.with_probes,
            ..CheckRequest::default()
        };
        for detector in &self.detectors {
            detector.add_to_check(&mut request, host);
        }
        self.agenda.request(Request::Check(request));
    }

    pub(super) fn checked(&mut self, report: &CheckReport) {
        let now = self.host.now;
        // A check that was slow to come back says nothing of the time since it was asked for.
        let asked = self.progress.check_asked.take().unwrap_or(now);
        // A driver is in use when its browser is, so all use is noted before any workload is found idle.
        for measurement in &report.measurements {
            self.workload_checked(measurement);
        }
        for measurement in &report.measurements {
            let Some(workload) = self.host.workloads.get(measurement.workload).filter(|it| it.is_in_service()) else {
                continue;
            };
            let idle = workload.usage().idle_time(asked);
            if idle >= workload.idle_limit(self.host.policy.idle_after) && workload.usage().may_be_tried(now) {
                self.open_trial(measurement.workload, Cause::Idle(idle), None);
            }
        }
        self.tell_detectors(News::Checked(report));
        for id in &report.vanished_profiles {
            self.cleanup.note_vanished(now, &mut self.agenda, *id);
        }
    }

    fn workload_checked(&mut self, measurement: &Measurement) {
        let (id, now) = (measurement.workload, self.host.now);
        let Some(workload) = self.host.workloads.get_mut(id).filter(|it| it.is_in_service()) else { return };
        let change = workload.record_check(now, measurement);
        if let Some(activity) = &measurement.activity {
            self.learn_sockets(id, activity.sockets.clone(), &activity.ports);
            if let Some(at) = activity.newest_socket_file {
                self.used(id, at.min(now));
            }
        }
        if change.shows_use {
            self.used(id, now);
        }
        if measurement.activity.as_ref().is_some_and(Activity::has_client) {
            self.end_doubt_about_adopter(id);
        }
        let Some(workload) = self.host.workloads.get(id) else { return };
        if change.has_become_unknown {
            let what = "counts as in use, since its sockets cannot be read or are too many to follow";
            self.journal.log(workload.gave_up(now, Obstacle::UseUnknown, what));
        }
        let is_used = change.shows_use || change.had_connection;
        let news = News::WorkloadChecked { workload, measurement, previous: change.previous.as_ref(), is_used };
        for detector in &mut self.detectors {
            detector.notice(news, &self.host, &mut self.journal);
        }
        if workload.is_browser() && change.pipe_stays_closed && workload.usage().may_be_tried(now) {
            self.open_trial(id, Cause::PipeClosed, None);
        }
    }

    /// The use of a browser is use of its driver too.
    pub(super) fn used(&mut self, id: ProcessId, at: Moment) {
        let owner = self.host.workloads.get(id).and_then(|it| it.launch().owner_id());
        for id in [id].into_iter().chain(owner) {
            if self.host.workloads.get_mut(id).is_some_and(|it| it.usage_mut().note_use(at)) {
                self.journal.clear(self.host.now, IDLE, id);
            }
        }
    }

    pub(super) fn judge_the_aged(&mut self) {
        let (now, Some(max_age)) = (self.host.now, self.host.policy.max_age) else { return };
        for workload in preset::choices(&self.host, max_age).into_iter().filter(|it| !it.is_kept()) {
            self.install(workload);
        }
        for id in self.host.workloads.ids() {
            let Some(workload) = self.host.workloads.get_mut(id) else { continue };
            let age = now.since(workload.started());
            if age >= max_age && workload.usage().may_be_tried(now) {
                // In a one-off sweep there is no later check, so age takes its place in the order of the rules at once.
                if self.host.mode.one_off {
                    workload.close_trial();
                }
                self.open_trial(id, Cause::Aged(age), None);
            }
        }
    }
}
