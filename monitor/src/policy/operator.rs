//! What an operator can ask of the policy. The caller has checked the right to ask.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::model::identity::{Moment, ProcessId};
use crate::model::inspection::{Channels, Client};
use crate::model::launch::Link;
use crate::model::survey::Activity;
use crate::model::workload::{Cause, State, Trial, Workload};
use crate::policy::Warden;
use crate::policy::findings::{IDLE, SUSPECTED};
use crate::policy::rules::{self, Sentence};
use crate::policy::tracking::SIGKILL;
use crate::report::redact::Text;
use crate::report::verdict::{Culprit, Death, Ending, Verdict};

/// What the rules would say if something came to pass.
#[derive(Clone, Debug)]
pub struct Forecast {
    /// As in "if its owner is killed".
    pub condition: &'static str,
    /// How long until then, where only time has to pass.
    pub due_in: Option<Duration>,
    pub reaps: bool,
    pub verdict: Verdict,
}

impl Warden {
    /// A live workload, or one that the preset will make.
    pub fn listed(&self, id: ProcessId) -> Option<&Workload> {
        self.workloads.get(&id).or_else(|| self.upcoming.get(&id))
    }

    /// How long until rule 2 reaps it, if nothing shields it.
    pub fn time_to_max_age(&self, workload: &Workload, now: Moment) -> Option<Duration> {
        let max_age = self.settings.max_age.filter(|_| !workload.is_doomed() && self.shield(workload).is_none())?;
        Some(max_age.saturating_sub(now.since(workload.started)))
    }

    /// Marks a workload and those that it owns, or takes the mark away.
    pub fn keep(&mut self, id: ProcessId, kept: bool) -> Result<()> {
        let workload = self.listed(id).with_context(|| format!("workload {id} has ended"))?;
        ensure!(workload.state != State::Reaping, "{} is already being reaped", workload.label());
        ensure!(
            kept || !workload.traits.keep_mark,
            "{} was launched with PROCWARDEN_KEEP=1, which cannot be undone",
            workload.label()
        );
        self.install_if_upcoming(id);
        for id in [id].into_iter().chain(self.dependants_of(id)) {
            if let Some(workload) = self.workloads.get_mut(&id).filter(|it| it.state != State::Reaping) {
                (workload.kept, workload.maybe_kept, workload.next_review) = (kept, false, self.now);
            }
            if kept {
                if self.workloads.get(&id).is_some_and(|it| it.state == State::Condemned) {
                    self.pardon(id);
                }
                [IDLE, SUSPECTED].into_iter().for_each(|finding| self.clear(finding, id));
            }
        }
        // The preset chooses anew at each check, and the mark stays with the process.
        if self.workloads.get(&id).is_some_and(|it| it.traits.entry.is_ad_hoc()) {
            self.dissolve(id);
        }
        self.list_upcoming();
        self.save_promptly();
        Ok(())
    }

    /// Starts to reap a workload, whatever any rule but the first says.
    pub fn reap(&mut self, id: ProcessId, uid: u32, now: Moment) -> Result<()> {
        self.now = self.now.max(now);
        let workload = self.listed(id).with_context(|| format!("workload {id} has ended"))?;
        if let Some(shield) = self.shield(workload) {
            bail!("{} is never signalled: {shield}", workload.label());
        }
        if matches!(workload.trial, Some(Trial { cause: Cause::Requested { .. }, .. })) {
            return Ok(());
        }
        self.install_if_upcoming(id);
        self.workloads.entry(id).and_modify(|workload| workload.trial = None);
        self.open_trial(id, Cause::Requested { uid }, None);
        Ok(())
    }

    /// The owner's end is judged as if no other client remained.
    pub fn forecast(&self, id: ProcessId, now: Moment) -> Vec<Forecast> {
        let Some(workload) = self.listed(id).filter(|it| !it.is_doomed()) else {
            return Vec::new();
        };
        if let Some(Trial { cause, opened, .. }) = &workload.trial {
            let (sentence, verdict) = rules::judge(&self.case(workload, cause, &Ok(Channels::default())));
            let due_in = (*opened + workload.time_to_finish(verdict.rule)).since(now);
            if sentence == Sentence::Reap && !due_in.is_zero() {
                let condition = "if it has not finished, and no client has come";
                return vec![Forecast { condition, due_in: Some(due_in), reaps: true, verdict }];
            }
        }
        let mut causes = Vec::new();
        if let Some(Link { process, is_wrapper, .. }) = workload.launch.links.last() {
            let ended = |ending: Ending, abandons: bool| Cause::LauncherEnded {
                death: Death { process: process.clone(), is_wrapper: *is_wrapper, ending },
                abandons,
            };
            let killed = Ending::Signalled { signal: SIGKILL, culprit: Culprit::Unknown };
            causes.push(("if its owner is killed or fails, and no other client remains", None, ended(killed, true)));
            causes.push((
                "if its owner exits with status 0, and no other client remains",
                None,
                ended(Ending::Exited { code: 0 }, false),
            ));
        }
        let limit = workload.idle_limit(self.settings.idle_after);
        if !workload.traits.entry.is_ad_hoc() {
            let due_in = limit.saturating_sub(now.since(workload.last_use));
            causes.push(("if it stays unused", Some(due_in), Cause::Idle(limit)));
        }
        if let Some(age) = self.settings.max_age {
            causes.push((
                "when it reaches max_age",
                Some(age.saturating_sub(now.since(workload.started))),
                Cause::Aged(age),
            ));
        }
        let foresee = |(condition, due_in, cause): (&'static str, Option<Duration>, Cause)| {
            let mut channels = Channels { ports: workload.ports.clone(), ..Channels::default() };
            channels.pipe_peer_gone = matches!(cause, Cause::LauncherEnded { .. });
            if matches!(cause, Cause::Idle(_)) && workload.pulse.activity.as_ref().is_some_and(Activity::has_client) {
                channels.clients.push(Client {
                    holder: None,
                    channel: Text::new("its control channel"),
                    is_pipe: false,
                });
            }
            let (sentence, verdict) = rules::judge(&self.case(workload, &cause, &Ok(channels)));
            Forecast { condition, due_in, reaps: sentence == Sentence::Reap, verdict }
        };
        causes.into_iter().map(foresee).collect()
    }
}
