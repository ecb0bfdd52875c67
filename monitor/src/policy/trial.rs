//! The way from a cause to a verdict. No workload is reaped without a fresh look at who is using it.

use std::time::Duration;

use crate::model::identity::{Moment, ProcessId};
use crate::model::inspection::{Channels, Client};
use crate::model::launch::Link;
use crate::model::visits::Visit;
use crate::model::workload::{Cause, State, Trial, Workload};
use crate::policy::rules::{self, Case, Sentence};
use crate::policy::tracking::SIGKILL;
use crate::policy::{Timer, Warden};
use crate::report::event::{Detail, Event, Subject, WorkloadKind};
use crate::report::redact::Text;
use crate::report::verdict::{Culprit, Death, Ending, Evidence, Rule, Verdict};

const MAX_ATTEMPTS: u8 = 6;
const FIRST_RETRY: Duration = Duration::from_millis(5);

impl Warden {
    pub(super) fn review_dependants(&mut self, link: ProcessId) {
        self.dependants_of(link).into_iter().for_each(|id| self.review(id));
    }

    /// Opens a trial if the workload has lost its main process, its owner or a wrapper.
    pub(super) fn review(&mut self, id: ProcessId) {
        let now = self.now;
        let Some(workload) = self.workloads.get_mut(&id).filter(|it| it.trial.is_none()) else {
            return;
        };
        if workload.is_beheaded() {
            if workload.leftovers_at.take_if(|due| *due <= now).is_some()
                && let Some(ending) = workload.main_ending.clone()
            {
                self.open_trial(id, Cause::MainEnded(ending), None);
            }
            return;
        }
        let workload = &self.workloads[&id];
        let ends = workload.launch.links.iter().filter_map(|link| Some((link, self.end_of(link.process.id)?)));
        let Some((link, (at, ending))) = ends.min_by_key(|(_, (at, _))| *at) else {
            return;
        };
        // One that ended before the workload was forked did not leave it behind.
        let was_running = self.table.get(id).is_none_or(|main| main.born <= at);
        let failed = match ending {
            Ending::Unseen | Ending::Exited { code: 0 } => false,
            Ending::Exited { .. } => !self.is_status_of_another_command(link),
            Ending::Signalled { .. } => true,
        };
        let abandons = was_running && (failed || self.is_being_reaped(link.process.id));
        let death = Death { process: link.process.clone(), is_wrapper: link.is_wrapper, ending };
        let subject = self
            .table
            .subject(link.process.id)
            .unwrap_or_else(|| Subject::remembered(&link.process, workload.main.uid));
        self.open_trial(id, Cause::LauncherEnded { death, abandons }, Some((at, subject)));
    }

    /// The status of `bash -c 'chromium … & curl …'` is that of `curl`, which bash may also have become by an exec. It
    /// says nothing about the browser, which whoever ran the shell may want for a next command.
    fn is_status_of_another_command(&self, link: &Link) -> bool {
        let is_wrapper = |id: &ProcessId| self.table.get(*id).is_some_and(|it| it.role().wraps());
        // The owner above a wrapper is a link too, and would have been judged first if it had ended first.
        let caller_lives = link.is_wrapper
            || self.table.ancestors(link.process.id).find(|id| !is_wrapper(id)).is_none_or(|id| self.table.is_well(id));
        link.ran_command_string && caller_lives
    }

    /// None while the process is well. A dry run's victims, and those whose status nobody will learn, count as killed.
    pub(super) fn end_of(&self, id: ProcessId) -> Option<(Moment, Ending)> {
        let Some(process) = self.table.get(id) else { return Some((self.now, Ending::Unseen)) };
        let reaped = Ending::Signalled { signal: SIGKILL, culprit: Culprit::Procwarden };
        if self.was_killed(id) { Some((self.now, reaped)) } else { process.end.as_deref().cloned() }
    }

    fn is_being_reaped(&self, id: ProcessId) -> bool {
        self.reap_of(id).is_some_and(|reap| reap.signalled.contains_key(&id))
    }

    /// The first cause wins. When it has been dealt with, `review` finds any that came meanwhile.
    pub(super) fn open_trial(&mut self, id: ProcessId, cause: Cause, death: Option<(Moment, Subject)>) {
        let Some(workload) = self.workloads.get_mut(&id).filter(|it| it.trial.is_none() && !it.is_doomed()) else {
            return;
        };
        workload.trial = Some(Trial { cause, opened: self.now, death, asked: None, relatives: None, attempts: 0 });
        self.ask_for_trial(id);
    }

    pub(super) fn ask_for_trial(&mut self, id: ProcessId) {
        let Some(workload @ Workload { trial: Some(Trial { asked: None, opened, attempts, .. }), .. }) =
            self.workloads.get(&id)
        else {
            return;
        };
        if !self.has_seen_since(*opened) {
            return self.sweep_by(self.now);
        }
        self.inspections += 1;
        let mut query = self.client_query(workload);
        query.relatives = query.relatives.filter(|_| *attempts == 0);
        let relatives = query.relatives.clone();
        self.actions.push(self.inspection_of(workload, Some(query)));
        if let Some(Workload { trial: Some(trial), .. }) = self.workloads.get_mut(&id) {
            trial.asked = Some((self.inspections, self.now));
            (trial.relatives, trial.attempts) = (relatives, trial.attempts.saturating_add(1));
        }
    }

    /// Takes the inspection that a trial asked for.
    pub(super) fn hear(&mut self, id: ProcessId, serial: u64, mut channels: Result<Channels, Text>) {
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        let is_its_own = |trial: &mut Trial| trial.asked.is_some_and(|(asked, _)| asked == serial);
        let Some(mut trial) = workload.trial.take_if(is_its_own) else { return };
        let asked_at = trial.asked.take().map_or(trial.opened, |(_, at)| at);
        let workload = &self.workloads[&id];
        let is_moot = match trial.cause {
            Cause::Aged(age) => self.settings.max_age.is_none_or(|limit| age < limit),
            Cause::MainEnded(_) | Cause::Requested { .. } | Cause::Unfinished(_) => false,
            Cause::Idle(_) if self.now.since(workload.last_use) < workload.idle_limit(self.settings.idle_after) => true,
            _ => workload.is_beheaded(),
        };
        if is_moot {
            return if workload.traits.entry.is_ad_hoc() { self.dissolve(id) } else { self.review(id) };
        }
        let was_joined = workload.last_accept >= asked_at;
        if let Ok(channels) = &mut channels {
            channels.clients.retain(|client| !client.holder.is_some_and(|holder| self.is_doomed_driver(holder)));
        }
        let mut visits = self.recent_visits(workload, &trial);
        let is_stale = !self.has_seen_since(trial.opened)
            || trial.relatives.as_ref().is_some_and(|searched| self.has_new_relatives(workload, searched))
            || channels.as_ref().map_or(true, |channels| {
                // If every fork was seen, one that is not in the table has exited and been dropped.
                let is_dead = |id| self.table.get(id).map_or(self.saw_all_of(workload), |it| it.end.is_some());
                let may_go = |id| self.may_go_too(id, &trial);
                match (channels.clients.is_empty(), visits.is_empty()) {
                    (true, true) => was_joined,
                    _ => {
                        channels.clients.iter().all(|it| it.holder.is_some_and(|id| is_dead(id) || may_go(id)))
                            && visits
                                .iter()
                                .all(|it| it.visitor.is_some_and(|id| may_go(id) || self.only_waits(id, workload)))
                    }
                }
            });
        if is_stale && (trial.attempts < MAX_ATTEMPTS || !self.has_seen_since(trial.opened)) {
            return self.look_again(id, FIRST_RETRY * (1 << trial.attempts.min(MAX_ATTEMPTS)), trial);
        }
        visits.retain(|visit| !visit.visitor.is_some_and(|id| self.only_waits(id, workload)));
        if let Some(channels) =
            channels.as_mut().ok().filter(|it| was_joined && visits.is_empty() && it.clients.is_empty())
        {
            channels.clients.push(Client {
                holder: None,
                channel: Text::new("its port, now and then"),
                is_pipe: false,
            });
        }
        // A launcher whose end was missed may have handed the workload off before this one died.
        if let Cause::LauncherEnded { abandons, death } = &mut trial.cause {
            let was_missed = |link: ProcessId| {
                link != death.process.id
                    && matches!(self.end_of(link), Some((_, Ending::Unseen)))
                    && !self.is_being_reaped(link)
            };
            *abandons &= !workload.launch.link_ids().any(was_missed);
        }
        self.conclude(id, trial, &channels, &visits);
        self.review(id);
    }

    fn look_again(&mut self, id: ProcessId, delay: Duration, trial: Trial) {
        self.set_timer(delay, Timer::Retry(id));
        if let Some(workload) = self.workloads.get_mut(&id) {
            workload.trial = Some(trial);
        }
    }

    fn conclude(&mut self, id: ProcessId, trial: Trial, channels: &Result<Channels, Text>, visits: &[Visit]) {
        let workload = &self.workloads[&id];
        let recent_clients = visits.iter().map(|visit| Evidence::RecentClient {
            pid: visit.visitor.map(|id| id.pid),
            seconds: self.now.since(visit.at).as_secs(),
        });
        let case = Case { recent_clients: recent_clients.collect(), ..self.case(workload, &trial.cause, channels) };
        let (sentence, verdict) = rules::judge(&case);
        // A browser that is first left alone is judged again afterwards, since a client may come meanwhile.
        let finished_by = trial.opened + workload.time_to_finish(verdict.rule);
        if sentence == Sentence::Reap && self.now < finished_by {
            return self.look_again(id, finished_by.since(self.now), Trial { attempts: 1, ..trial });
        }
        // An owner that polls has lost only a wrapper. After a clean exit the hand-off stands.
        let visiting_owner = workload.launch.owner_id().filter(|owner| {
            matches!(trial.cause, Cause::LauncherEnded { abandons: true, .. })
                && self.table.is_well(*owner)
                && visits.iter().any(|visit| visit.visitor == Some(*owner))
        });
        let heir = (channels.as_ref().ok().filter(|_| verdict.rule == Rule::ClientRemains))
            .and_then(|it| visiting_owner.or_else(|| self.heir(workload, &it.clients)));
        if let (Cause::LauncherEnded { death, .. }, Some((_, subject))) = (&trial.cause, &trial.death) {
            self.report_death(id, death, subject, sentence, &verdict);
        }
        if sentence == Sentence::Reap {
            let provoked = trial.death.map(|(at, _)| at);
            return self.begin_reap(id, verdict, provoked);
        }
        match (trial.cause, heir) {
            (Cause::LauncherEnded { .. }, Some(heir)) => self.hand_over(id, heir, verdict),
            (Cause::LauncherEnded { .. } | Cause::Unfinished(_), _) => self.detach(id, verdict),
            (Cause::Swept { .. }, _) => self.suspect(id, verdict),
            (Cause::Idle(idle), _) => self.flag_idle(id, idle, verdict),
            (Cause::Aged(_), _) if self.workloads[&id].traits.entry.is_ad_hoc() => self.dissolve(id),
            (Cause::MainEnded(_), _) => {
                self.workloads.entry(id).and_modify(|workload| workload.leftovers_spared = true);
                self.judge_leftovers_in(id, self.settings.check_every);
            }
            (Cause::Aged(_) | Cause::PipeClosed | Cause::Requested { .. }, _) => self.rest(id),
        }
    }

    pub(super) fn case<'a>(
        &self,
        workload: &'a Workload,
        cause: &'a Cause,
        channels: &'a Result<Channels, Text>,
    ) -> Case<'a> {
        let owned: Vec<&Workload> =
            self.dependants_of(workload.id()).iter().filter_map(|id| self.workloads.get(id)).collect();
        Case {
            workload,
            cause,
            channels,
            shield: self.shield(workload),
            recent_clients: Vec::new(),
            dependent_window: self.dependent_window(workload),
            owns_a_browser: !owned.is_empty(),
            owns_something_of_value: owned.into_iter().any(Workload::has_profile_worth_keeping),
            reap_suspected: self.mode.reap_suspected,
        }
    }

    /// A browser with a window that could not stay open without this driver: one on a pipe to it, or any of an
    /// agent-browser daemon, which may also run the display.
    fn dependent_window(&self, driver: &Workload) -> Option<u32> {
        if driver.kind() != WorkloadKind::Driver {
            return None;
        }
        let mut owned = self.workloads.values().filter(|it| it.launch.owner_id() == Some(driver.id()));
        let browser = owned.find(|it| it.has_window() && (driver.is_daemon() || it.is_piped_browser()))?;
        Some(browser.id().pid)
    }

    fn report_death(&mut self, id: ProcessId, death: &Death, subject: &Subject, sentence: Sentence, verdict: &Verdict) {
        self.workloads.entry(id).and_modify(|workload| workload.death = Some(death.clone()));
        let workload = &self.workloads[&id];
        let message = match sentence {
            Sentence::Reap => format!("{} is orphaned: {death}", workload.label()),
            Sentence::Spare => format!("{} is spared although {death}: {verdict}", workload.label()),
        };
        let subject = Subject { placement: workload.main.placement.clone(), ..subject.clone() };
        let event = self.event_about(workload, Detail::OwnerDied {}, message);
        self.events.push(Event { subject: Some(subject), verdict: Some(verdict.clone()), ..event });
    }

    fn hand_over(&mut self, id: ProcessId, heir: ProcessId, verdict: Verdict) {
        let links = vec![Link { process: self.table.party(heir), is_wrapper: false, ran_command_string: false }];
        if let Some(workload) = self.workloads.get_mut(&id) {
            if !workload.launchers.contains(&heir) {
                workload.launchers.retain(|id| self.table.get(*id).is_some());
                workload.launchers.push(heir);
            }
            workload.first_owner = workload.first_owner.or(workload.launch.owner_id().filter(|owner| *owner != heir));
            workload.launch.by_agent_browser &= workload.first_owner.is_none();
            (workload.verdict, workload.death) = (Some(verdict), None);
        }
        self.set_links(id, links);
    }

    fn detach(&mut self, id: ProcessId, verdict: Verdict) {
        self.set_links(id, Vec::new());
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        (workload.state, workload.verdict) = (State::Detached, Some(verdict.clone()));
        let message = format!("{} is detached: {verdict}", workload.label());
        let event = self.event_about(&self.workloads[&id], Detail::WorkloadDetached {}, message);
        self.events.push(Event { verdict: Some(verdict), ..event });
        self.used(id, self.now);
    }

    fn suspect(&mut self, id: ProcessId, verdict: Verdict) {
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        (workload.state, workload.verdict) = (State::Suspected, Some(verdict.clone()));
        if verdict.rule == Rule::Suspected || workload.maybe_kept {
            let message = format!("{} looks orphaned, but nothing proves it: {verdict}", workload.label());
            let event = self.event_about(&self.workloads[&id], Detail::WorkloadSuspected {}, message);
            self.raise(Event { verdict: Some(verdict), ..event });
        }
        self.save_soon();
    }

    /// Leaves a spared workload in peace for a while, whatever the periodic checks find.
    pub(super) fn rest(&mut self, id: ProcessId) {
        let until = self.now + self.settings.idle_after.min(self.settings.reconcile_every);
        self.workloads.entry(id).and_modify(|workload| workload.next_review = until);
    }
}
