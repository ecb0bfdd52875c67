//! The periodic check, and what it shows of each workload: in use, idle or wedged.

use std::time::Duration;

use crate::model::identity::{Moment, ProcessId};
use crate::model::survey::{Activity, Connection, Survey, SurveyRequest, Vitals, VitalsRequest};
use crate::model::workload::{Cause, State, Workload};
use crate::policy::findings::{IDLE, WEDGED};
use crate::policy::{Action, Timer, Warden};
use crate::report::event::{Detail, Event, Symptom, WorkloadKind};
use crate::report::verdict::{Rule, Verdict};

/// A WebSocket frame from a client has a 4-byte mask that the answer lacks. An empty ping is 6 bytes.
const MASK_BYTES: u64 = 4;
const EMPTY_PING_BYTES: u64 = 6;

impl Warden {
    pub(super) fn check(&mut self) {
        self.set_timer(self.settings.check_every, Timer::Check);
        if !self.is_ready() {
            return;
        }
        self.report_losses();
        self.review_ages();
        self.review_crash_streaks(None);
        self.review_refusals();
        if self.surveying.is_some() {
            return;
        }
        self.surveying = Some(self.now);
        let vitals = |workload: &Workload| {
            let mut plan = workload.channel_plan();
            // Looking for a download reads every descriptor, which can wait until the workload nears its idle limit.
            plan.partial_downloads.take_if(|_| self.now.since(workload.last_use) < self.settings.idle_after / 2);
            VitalsRequest {
                workload: workload.id(),
                members: workload.members.iter().map(|member| member.pid).collect(),
                plan,
                is_detached: workload.state == State::Detached,
                socket_directory: workload.traits.socket_directory.clone(),
            }
        };
        self.actions.push(Action::Survey(SurveyRequest {
            live: self.table.live().map(|(id, _)| id).collect(),
            workloads: self.workloads.values().filter(|it| !it.is_doomed() && !it.is_beheaded()).map(vitals).collect(),
            find_holders_of: self.close_waits_without_holder(),
            litter: self.litter.values().map(|it| (it.facts.id, it.throwaway.clone())).collect(),
            without_probes: !self.mode.with_probes,
        }));
    }

    pub(super) fn surveyed(&mut self, survey: Survey) {
        let asked = self.surveying.take().unwrap_or(self.now);
        let ids: Vec<ProcessId> = survey.vitals.iter().map(|vitals| vitals.workload).collect();
        // A driver is in use when its browser is, so every pulse is taken before any workload is found idle.
        survey.vitals.into_iter().for_each(|vitals| self.take_pulse(vitals));
        ids.into_iter().for_each(|id| self.review_idleness(id, asked));
        if let Some(broods) = survey.zombies {
            self.review_zombies(broods);
        }
        if let Some(sockets) = survey.close_waits {
            self.review_close_waits(&sockets, survey.holders);
        }
        for id in survey.vanished_litter {
            if self.litter.get(&id).is_some_and(|litter| !litter.is_under_way()) {
                self.forget_litter(id);
            }
        }
    }

    pub(super) fn used(&mut self, id: ProcessId, at: Moment) {
        let driver = self.workloads.get(&id).and_then(|it| it.launch.owner_id());
        for id in [id].into_iter().chain(driver) {
            if let Some(workload) = self.workloads.get_mut(&id).filter(|it| it.last_use < at) {
                workload.last_use = at;
                self.clear(IDLE, id);
            }
        }
    }

    fn take_pulse(&mut self, vitals: Vitals) {
        let (id, now) = (vitals.workload, self.now);
        let Some(workload) = self.workloads.get_mut(&id).filter(|it| !it.is_doomed() && !it.is_beheaded()) else {
            return;
        };
        let (is_daemon, is_browser) = (workload.is_daemon(), workload.kind() == WorkloadKind::Browser);
        let accepted = workload.last_accept > workload.pulse.taken;
        let pulse = &mut workload.pulse;
        // Unknown activity counts as use.
        let in_use = match (&pulse.activity, &vitals.activity) {
            (Some(before), Some(after)) => shows_use(before, after) || (is_daemon && after.has_client()),
            _ => true,
        };
        let is_unread = pulse.activity.as_ref().zip(vitals.activity.as_ref()).is_some_and(leaves_unread);
        let symptoms = [
            (Symptom::Stopped, pulse.stopped.advance(vitals.stopped, now, 2, Duration::ZERO)),
            (Symptom::ChannelUnread, pulse.unread.advance(is_unread, now, 3, Duration::from_secs(5))),
            (Symptom::Spinning, pulse.burn.advance(in_use || accepted, now, vitals.cpu)),
        ];
        let pipe = vitals.activity.as_ref().and_then(|activity| activity.pipe);
        // A browser that is running leaves by itself when its pipe closes, and is given the time to.
        let pipe_closed =
            pulse.pipe_closed.advance(pipe.is_some_and(|it| it.peer_gone), now, 2, Duration::from_secs(1));
        (pulse.taken, pulse.executable_replaced) = (now, vitals.executable_replaced);
        pulse.activity.clone_from(&vitals.activity);
        let may_review = workload.next_review <= now;

        if let Some(activity) = vitals.activity {
            self.learn_sockets(id, activity.sockets, &activity.ports);
            activity.newest_socket_file.into_iter().for_each(|at| self.used(id, at.min(now)));
        }
        if in_use {
            self.used(id, now);
        }
        if is_browser {
            self.diagnose(id, symptoms.into_iter().find_map(|(symptom, shows)| shows.then_some(symptom)));
        }
        if is_browser && pipe_closed && may_review {
            self.open_trial(id, Cause::PipeClosed, None);
        }
    }

    fn diagnose(&mut self, id: ProcessId, symptom: Option<Symptom>) {
        let Some(symptom) = symptom else { return self.clear(WEDGED, id) };
        let workload = &self.workloads[&id];
        let what = match symptom {
            Symptom::Stopped => "is stopped",
            Symptom::ChannelUnread => "leaves its control channel unread",
            Symptom::Spinning => "burns CPU with no commands",
        };
        let detail = Detail::BrowserWedged { symptom, executable_replaced: workload.pulse.executable_replaced };
        self.raise(self.event_about(
            workload,
            detail,
            format!("{} {what}{}", workload.label(), replacement_note(workload)),
        ));
    }

    /// A survey that was slow to come back says nothing of the time since it was asked for.
    fn review_idleness(&mut self, id: ProcessId, asked: Moment) {
        let Some(workload) = self.workloads.get(&id).filter(|it| !it.is_beheaded()) else { return };
        let idle = asked.since(workload.last_use);
        if idle >= workload.idle_limit(self.settings.idle_after) && workload.next_review <= self.now {
            self.open_trial(id, Cause::Idle(idle), None);
        }
    }

    pub(super) fn flag_idle(&mut self, id: ProcessId, idle: Duration, verdict: Verdict) {
        // Its driver's verdict may be about to settle the matter.
        let driver = self.workloads[&id].launch.link_ids().last().and_then(|owner| self.workloads.get(&owner));
        if driver.is_some_and(|driver| driver.trial.is_some() || driver.state == State::Reaping) {
            return;
        }
        self.rest(id);
        let workload = &self.workloads[&id];
        if verdict.rule != Rule::Protected {
            let message =
                format!("{} is idle, and is left running: {verdict}{}", workload.label(), replacement_note(workload));
            let executable_replaced = workload.pulse.executable_replaced;
            let detail = Detail::WorkloadIdle { idle_ms: idle.as_millis() as u64, executable_replaced };
            self.raise(Event { verdict: Some(verdict), ..self.event_about(workload, detail, message) });
        }
    }
}

fn replacement_note(workload: &Workload) -> &'static str {
    if workload.pulse.executable_replaced { "; its executable has been replaced on disk" } else { "" }
}

fn earlier<'a>(before: &'a Activity, now: &Connection) -> Option<&'a Connection> {
    before.connections.iter().find(|it| (it.client, it.outbound) == (now.client, now.outbound))
}

/// A client came or went or sent something that is not a ping, or a download is in progress.
fn shows_use(before: &Activity, after: &Activity) -> bool {
    let is_quiet =
        |now: &Connection| earlier(before, now).is_some_and(|then| then.open == now.open && only_pings(then, now));
    let pipe_is_quiet = match (before.pipe, after.pipe) {
        (Some(then), Some(now)) if then.peer_gone && now.peer_gone => true,
        (Some(then), Some(now)) => {
            now.read_bytes.is_some() && (then.read_bytes, then.peer_gone) == (now.read_bytes, now.peer_gone)
        }
        (then, now) => then == now,
    };
    after.is_downloading
        || before.unix_clients + after.unix_clients > 0
        || before.connections.len() != after.connections.len()
        || !after.connections.iter().all(is_quiet)
        || !pipe_is_quiet
}

/// A compressed command can be as small as a ping, but only a ping is answered with exactly its own bytes.
fn only_pings(then: &Connection, now: &Connection) -> bool {
    let sent = now.command_bytes.wrapping_sub(then.command_bytes);
    let frames = now.command_segments.wrapping_sub(then.command_segments);
    let answered = now.reply_bytes.wrapping_sub(then.reply_bytes);
    sent == 0
        || sent == frames.wrapping_mul(EMPTY_PING_BYTES)
        || sent.wrapping_sub(answered) == frames.wrapping_mul(MASK_BYTES)
}

/// Something waits to be read, and nothing has been read from that channel since the last check.
fn leaves_unread((before, after): (&Activity, &Activity)) -> bool {
    let read = |it: &Connection| it.command_bytes.saturating_sub(it.unread_bytes);
    let is_stuck = |now: &Connection| {
        now.unread_bytes > 0
            && earlier(before, now).is_some_and(|then| then.unread_bytes > 0 && read(then) + 1 >= read(now))
    };
    after.connections.iter().any(is_stuck)
        || before.pipe.zip(after.pipe).is_some_and(|(then, now)| {
            then.unread_bytes > 0 && now.unread_bytes >= then.unread_bytes && then.read_bytes == now.read_bytes
        })
}
