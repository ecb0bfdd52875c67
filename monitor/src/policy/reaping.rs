//! Carries out a verdict: names each member to be signalled, until none is left.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use nix::sys::signal::Signal;

use crate::model::identity::{Moment, ProcessId};
use crate::model::image::Image;
use crate::model::observation::Sender;
use crate::model::workload::{Force, Reap, State, Workload};
use crate::policy::{Timer, Warden};
use crate::report::event::{Detail, Event, WorkloadKind};
use crate::report::redact::Text;
use crate::report::verdict::{Rule, Verdict};

/// From a first, gentler signal to SIGKILL, and from SIGKILL to giving up on what is stuck in the kernel.
const GRACE: Duration = Duration::from_secs(5);
/// Forks and exits of members do not wake the daemon, so it looks for them: often at first, then less.
const POLL_BOUNDS: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(20));

/// An order to signal one process. Only the policy can make one.
#[derive(Clone, Debug)]
pub struct Strike {
    workload: ProcessId,
    victim: ProcessId,
    force: Force,
    pretend: bool,
    expected: Option<Arc<Image>>,
}

impl Strike {
    pub fn victim(&self) -> ProcessId {
        self.victim
    }

    /// None in a dry run.
    pub fn force(&self) -> Option<Force> {
        (!self.pretend).then_some(self.force)
    }

    /// The base name that its executable must still have. Set when an exec could have gone unseen.
    pub fn expected_name(&self) -> Option<&[u8]> {
        self.expected.as_deref().map(Image::name)
    }
}

/// What came of a strike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blow {
    Dealt {
        memory_bytes: u64,
    },
    /// It was sent nothing, because it is expected to exit by itself.
    Withheld {
        memory_bytes: u64,
    },
    /// It is gone already, or may not be signalled.
    Missed,
    /// It runs another program now.
    Stranger,
}

impl Warden {
    pub(super) fn begin_reap(&mut self, id: ProcessId, verdict: Verdict, provoked: Option<Moment>) {
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        let force = match workload.gentle_closing() {
            Some(closing) => Force::Close(closing.signal),
            None if workload.kind() == WorkloadKind::Driver || workload.throwaway.is_some() => Force::Kill,
            None => Force::Terminate,
        };
        let was_detached = workload.state == State::Detached;
        workload.state = if self.settings.dry_run { State::Condemned } else { State::Reaping };
        workload.verdict = Some(verdict);
        workload.reap = Some(Reap {
            force,
            began: self.now,
            was_detached,
            pretend: self.settings.dry_run,
            provoked,
            reaction: None,
            signalled: BTreeMap::new(),
            victims: 0,
            stubborn: 0,
            memory_bytes: 0,
            reported: false,
        });
        self.reaping.insert(id);
        self.set_timer(GRACE, Timer::Escalate(id));
        self.save_promptly();
    }

    /// Takes back a verdict that a dry run gave, or that one may not finish.
    pub(super) fn pardon(&mut self, id: ProcessId) {
        let Some(workload) = self.workloads.get_mut(&id).filter(|it| it.is_doomed()) else { return };
        self.reaping.remove(&id);
        let is_proven_orphan = !workload.launch.links.is_empty()
            || workload.reap.as_ref().is_some_and(|reap| reap.was_detached)
            || workload.verdict.as_ref().is_some_and(|verdict| verdict.rule == Rule::DeadDaemon);
        (workload.reap, workload.verdict, workload.last_use) = (None, None, self.now);
        let has_launchers =
            !workload.launch.links.is_empty() && workload.launch.link_ids().all(|link| self.table.is_well(link));
        workload.state = match workload.launch.adopted_by {
            _ if has_launchers || workload.is_daemon() => State::Owned,
            _ if is_proven_orphan => State::Detached,
            Some(_) => State::Suspected,
            None => State::Owned,
        };
        if workload.traits.entry.is_ad_hoc() {
            return self.dissolve(id);
        }
        if workload.is_beheaded() {
            self.judge_leftovers_in(id, self.settings.check_every);
        }
        if !has_launchers {
            self.set_links(id, Vec::new());
        }
        self.save_soon();
    }

    /// The signals to send now, each workload's main process first.
    pub fn strikes(&self) -> Vec<Strike> {
        let mut strikes = Vec::new();
        for workload in self.reaping.iter().filter_map(|id| self.workloads.get(id)) {
            let others = workload.members.iter().copied().filter(|id| *id != workload.id());
            strikes.extend([workload.id()].into_iter().chain(others).filter_map(|id| self.strike(workload, id)));
        }
        strikes
    }

    fn strike(&self, workload: &Workload, victim: ProcessId) -> Option<Strike> {
        let (reap, process) = (workload.reap.as_ref()?, self.table.get_live(victim)?);
        // A browser's helpers write its profile for it, and leave when they have finished.
        let is_helper_of_closing_browser = matches!(reap.force, Force::Close(_)) && victim != workload.id();
        let force = if is_helper_of_closing_browser { Force::LetExit } else { reap.force };
        let is_due = process.workload == Some(workload.id())
            && process.end.is_none()
            && reap.signalled.get(&victim).is_none_or(|earlier| force == Force::Kill && *earlier != force)
            && !workload.is_kept()
            && !self.is_protected(victim);
        is_due.then(|| Strike {
            workload: workload.id(),
            victim,
            force,
            pretend: reap.pretend,
            expected: process.image.clone().filter(|_| !self.is_sure()),
        })
    }

    /// Ask this last, when the victim is held by a pidfd and everything since has been observed.
    pub fn confirms(&self, strike: &Strike) -> bool {
        let again = self.workloads.get(&strike.workload).and_then(|it| self.strike(it, strike.victim));
        again.is_some_and(|again| again.force() == strike.force() && again.expected_name() == strike.expected_name())
    }

    pub fn struck(&mut self, now: Moment, strike: &Strike, blow: Blow) {
        self.now = self.now.max(now);
        let (id, victim) = (strike.workload, strike.victim);
        if blow == Blow::Stranger {
            return self.release(victim);
        }
        let Some(Workload { reap: Some(reap), members, .. }) = self.workloads.get_mut(&id) else { return };
        if !members.contains(&victim) {
            return;
        }
        let force = if matches!(blow, Blow::Withheld { .. }) { Force::LetExit } else { strike.force };
        let earlier = reap.signalled.insert(victim, force);
        let is_complete = reap.pretend && reap.signalled.len() == members.len();
        if let Blow::Dealt { memory_bytes } | Blow::Withheld { memory_bytes } = blow {
            if earlier.is_none() {
                reap.reaction = reap.reaction.or(reap.provoked.map(|at| now.since(at)));
                reap.victims += 1;
                reap.memory_bytes += memory_bytes;
            } else {
                reap.stubborn += 1;
            }
            if let Some(signal) = force.signal() {
                if earlier.and_then(Force::signal).is_none() {
                    self.report_victim(id, victim, signal, memory_bytes);
                }
                // Without probes nothing else tells the table who sent the signal.
                if !strike.pretend && !self.mode.with_probes {
                    self.signalled(
                        self.now,
                        victim,
                        signal as u8,
                        Sender::Process(self.mode.own),
                        force == Force::Kill,
                    );
                }
            }
            self.review_dependants(victim);
        }
        if is_complete {
            self.escalate(id);
        } else if !self.mode.with_probes {
            self.watch(victim);
        }
    }

    pub(super) fn reap_of(&self, member: ProcessId) -> Option<&Reap> {
        self.workloads.get(&self.table.get(member)?.workload?)?.reap.as_ref()
    }

    /// Whether a dry run would have killed it by now.
    pub(super) fn was_killed(&self, member: ProcessId) -> bool {
        self.reap_of(member).is_some_and(|reap| reap.pretend && reap.signalled.contains_key(&member))
    }

    pub(super) fn escalate(&mut self, id: ProcessId) {
        let Some(Workload { reap: Some(reap), .. }) = self.workloads.get_mut(&id) else { return };
        if !reap.pretend && self.now.since(reap.began) < GRACE {
            // The timer was set for a reap that has been taken back.
            return;
        }
        if reap.pretend {
            self.reaping.remove(&id);
        } else if std::mem::replace(&mut reap.force, Force::Kill) != Force::Kill {
            return self.set_timer(GRACE, Timer::Escalate(id));
        }
        self.report_reap(id);
    }

    pub(super) fn reaping_deadline(&self) -> Option<Moment> {
        let reaps = self.reaping.iter().filter_map(|id| self.workloads.get(id)?.reap.as_ref());
        let youngest = reaps.filter(|reap| !reap.reported).map(|reap| reap.began).max()?;
        Some(self.now + (self.now.since(youngest) / 4).clamp(POLL_BOUNDS.0, POLL_BOUNDS.1))
    }

    fn report_victim(&mut self, id: ProcessId, victim: ProcessId, signal: Signal, memory_bytes: u64) {
        let workload = &self.workloads[&id];
        let Some(subject) = self.subject_in(workload, victim) else { return };
        let age = self.now.since(victim.started());
        let message = format!(
            "{} {} to pid {}, {} old: {}",
            if self.settings.dry_run { "would send" } else { "sent" },
            signal,
            victim.pid,
            humantime::format_duration(Duration::from_secs(age.as_secs())),
            subject.command.short(),
        );
        let signal = Text::new(signal.as_str());
        let detail = Detail::ProcessKilled { signal, age_ms: age.as_millis() as u64, memory_bytes };
        let event = self.event_about(workload, detail, message);
        self.events.push(Event { subject: Some(subject), verdict: workload.verdict.clone(), ..event });
    }

    pub(super) fn report_reap(&mut self, id: ProcessId) {
        let Some(Workload { reap: Some(reap), members, .. }) = self.workloads.get_mut(&id) else { return };
        let unkillable: Vec<u32> = members.iter().filter(|_| !reap.pretend).map(|it| it.pid).collect();
        if std::mem::replace(&mut reap.reported, true) || (reap.victims == 0 && unkillable.is_empty()) {
            return;
        }
        let workload @ Workload { reap: Some(reap), verdict: Some(verdict), .. } = &self.workloads[&id] else { return };
        let mut message = format!(
            "{} {}, {} {} with {}: {verdict}",
            if reap.pretend { "would reap" } else { "reaped" },
            workload.label(),
            reap.victims,
            if reap.victims == 1 { "process" } else { "processes" },
            ByteSize(reap.memory_bytes),
        );
        if reap.stubborn > 0 {
            message += &format!("; {} did not exit in time and got SIGKILL", reap.stubborn);
        }
        if !unkillable.is_empty() {
            message += &format!("; {} still alive, stuck in the kernel or out of reach", unkillable.len());
        }
        let detail = Detail::WorkloadReaped {
            processes: reap.victims,
            memory_bytes: reap.memory_bytes,
            reaction_us: reap.reaction.map(|reaction| reaction.as_micros() as u64),
            unkillable,
        };
        self.events.push(Event { verdict: Some(verdict.clone()), ..self.event_about(workload, detail, message) });
    }
}
