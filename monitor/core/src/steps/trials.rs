//! From a cause to the inspection that decides it. No workload is reaped without a fresh inspection of who is using it.

use crate::agenda::Timer;
use crate::host::Host;
use crate::messages::{Channels, Client, Unreadable};
use crate::prelude::*;
use crate::rules::{clients, displays, dry_run, relays};
use crate::steps::Core;
use crate::steps::inspections::inspection_of;
use crate::workload::{Asked, Cause, Trial, Workload};

/// The wait doubles each time, which makes a third of a second in all.
const MAX_ATTEMPTS: u8 = 6;
const FIRST_RETRY: Duration = Duration::from_millis(5);
/// A browser's wrappers have its `DISPLAY` and end a little after it, and a job that is retried at once may take it over.
const DISPLAY_WAIT: Duration = Duration::from_secs(2);

impl Core {
    pub(super) fn judge_dependants_of(&mut self, launcher: ProcessId) {
        for id in self.host.workloads.dependants_of(launcher) {
            self.judge_if_anyone_ended(id);
        }
    }

    /// Opens a trial if the workload has lost its main process, its owner or a wrapper.
    pub(super) fn judge_if_anyone_ended(&mut self, id: ProcessId) {
        let Some(workload) = self.host.workloads.get_mut(id).filter(|it| !it.is_judged()) else { return };
        if workload.is_leftovers() {
            if let Some(cause) = workload.take_due_leftovers(self.host.now) {
                self.open_trial(id, cause, None);
            }
        } else if let Some((cause, death)) = first_death(&self.host, id) {
            self.open_trial(id, cause, Some(death));
        }
    }

    pub(super) fn open_trial(&mut self, id: ProcessId, cause: Cause, death: Option<(Moment, Subject)>) {
        let trial = Trial { cause, opened: self.host.now, death, asked: None, attempts: 0, commands_read: None };
        if self.host.workloads.get_mut(id).is_some_and(|workload| workload.open_trial(trial)) {
            self.inspect_for_trial(id);
        }
    }

    pub(super) fn inspect_for_trial(&mut self, id: ProcessId) {
        let Some(workload) = self.host.workloads.get(id) else { return };
        let Some(trial) = workload.trial().filter(|trial| trial.asked.is_none()) else { return };
        if !self.host.has_seen_since(trial.opened) {
            return self.sweep_by(self.host.now);
        }
        if workload.traits().is_display && self.host.now < trial.opened + DISPLAY_WAIT {
            return self.agenda.add(trial.opened + DISPLAY_WAIT, Timer::RetryTrial(id));
        }
        self.progress.last_serial += 1;
        let mut query = clients::query(&self.host, workload, self.progress.last_serial);
        query.relatives.take_if(|_| trial.attempts > 0);
        let asked = Asked { serial: query.serial, at: self.host.now, relatives: query.relatives.clone() };
        self.agenda.request(inspection_of(&self.host, workload, Some(query)));
        if let Some(workload) = self.host.workloads.get_mut(id) {
            workload.await_inspection(asked);
        }
    }

    /// Takes the inspection that a trial asked for. It leads to a verdict, unless the cause has lapsed meanwhile or the
    /// inspection is already out of date, in which case another is made.
    pub(super) fn continue_trial(&mut self, id: ProcessId, serial: u64, mut channels: Result<Channels, Unreadable>) {
        let asked = self.host.workloads.get(id).and_then(|it| it.trial()?.asked.clone());
        let Some(asked) = asked.filter(|asked| asked.serial == serial) else { return };
        let Some(mut trial) = self.host.workloads.get_mut(id).and_then(Workload::close_trial) else { return };
        let (host, Some(workload)) = (&self.host, self.host.workloads.get(id)) else { return };
        // A command that came after the last check is use, unless the next check finds that it was a ping.
        let commands_read = channels.as_ref().ok().and_then(|it| it.commands_read.as_ref());
        let may_be_used = matches!(trial.cause, Cause::Unused(_))
            && commands_read.is_some_and(|read| workload.usage().has_read_since_check(read));
        if may_be_used || has_lapsed(host, workload, &trial.cause) {
            return if workload.entry().is_ad_hoc() { self.dissolve(id) } else { self.judge_if_anyone_ended(id) };
        }
        if let Some(due) = channels.as_mut().ok().and_then(|it| settle_clients(host, workload, &mut trial, it)) {
            return self.retry_trial(id, due, Trial { attempts: 1, ..trial });
        }
        let mut visits = clients::recent_visits(host, workload, &trial);
        let had_connection = workload.usage().had_connection_since(asked.at);
        let is_out_of_date = match &channels {
            _ if asked.relatives.is_some_and(|searched| clients::has_new_relatives(host, workload, &searched)) => true,
            _ if dry_run::awaits_a_scope(host, workload) => true,
            Err(_) | Ok(Channels { has_unheld_end: true, .. }) => true,
            Ok(channels) if channels.clients.is_empty() && visits.is_empty() => had_connection,
            Ok(channels) => clients::may_all_be_leaving(host, workload, &trial, channels, &visits),
        };
        let awaits_a_driver = channels.as_ref().is_ok_and(|it| clients::awaits_a_driver(host, workload, &trial, it));
        if !host.has_seen_since(trial.opened) || awaits_a_driver || (is_out_of_date && trial.attempts < MAX_ATTEMPTS) {
            return self.retry_trial(id, host.now + FIRST_RETRY * (1 << trial.attempts.min(MAX_ATTEMPTS)), trial);
        }
        visits.retain(|visit| !visit.visitor.is_some_and(|it| clients::only_waits(host, workload, it)));
        if let Ok(Channels { clients, .. }) = &mut channels
            && had_connection
            && clients.is_empty()
            && visits.is_empty()
        {
            clients.push(Client { holder: None, channel: Text::new("its port, now and then"), is_pipe: false });
        }
        // A launcher whose end was missed may have handed the workload off before this one died.
        if let Cause::LauncherEnded { abandons, death } = &mut trial.cause {
            let was_missed = |link| {
                matches!(host.end_of(link, workload), Some((_, Ending::Unseen)))
                    && !host.is_being_reaped(link, workload)
            };
            *abandons &= !workload.launch().link_ids().any(|link| link != death.process.id && was_missed(link));
        }
        self.give_verdict(id, trial, &channels, &visits);
        self.judge_if_anyone_ended(id);
    }

    pub(super) fn retry_trial(&mut self, id: ProcessId, due: Moment, trial: Trial) {
        self.agenda.add(due, Timer::RetryTrial(id));
        if let Some(workload) = self.host.workloads.get_mut(id) {
            workload.open_trial(Trial { asked: None, ..trial });
        }
    }
}

/// Leaves among the clients those that count. Returns when to look again, if it is too early to tell.
fn settle_clients(host: &Host, workload: &Workload, trial: &mut Trial, channels: &mut Channels) -> Option<Moment> {
    channels.clients.retain(|client| !client.holder.is_some_and(|it| clients::is_in_reaped_driver(host, workload, it)));
    if let Some(relay) = relays::surviving(host, workload, trial) {
        if let Some(due) = relays::wait(host.now, trial, channels) {
            return Some(due);
        }
        if relays::is_abandoned(trial, channels) {
            channels.clients.retain(|client| client.holder != Some(relay));
        }
    }
    if workload.traits().is_display {
        channels.clients.extend(displays::unseen_users(host, workload));
        let has_ended = |id| host.tree.get(id).is_some() && host.end_of(id, workload).is_some();
        channels.clients.retain(|client| !client.holder.is_some_and(has_ended));
    }
    None
}

/// The earliest end among a workload's owner and wrappers.
fn first_death(host: &Host, id: ProcessId) -> Option<(Cause, (Moment, Subject))> {
    let workload = host.workloads.get(id)?;
    let ends = workload.launch().links.iter().filter_map(|link| Some((link, host.end_of(link.process.id, workload)?)));
    let (link, (at, ending)) = ends.min_by_key(|(_, (at, _))| *at)?;
    let failed = match ending {
        Ending::Unseen | Ending::Exited { code: 0 } => false,
        Ending::Exited { .. } => !is_status_of_another_command(host, link),
        Ending::Signalled { .. } => true,
    };
    // One that ended before the workload was forked did not leave it behind.
    let was_running = host.tree.get(id).is_none_or(|main| main.born <= at);
    let abandons = was_running && (failed || host.is_being_reaped(link.process.id, workload));
    let subject =
        host.tree.subject(link.process.id).unwrap_or_else(|| Subject::remembered(&link.process, workload.main().uid));
    let death = Death { process: link.process.clone(), is_wrapper: link.is_wrapper, ending };
    Some((Cause::LauncherEnded { death, abandons }, (at, subject)))
}

/// The status of `bash -c 'chromium … & curl …'` is that of `curl`, which bash may also have become by an exec. It says
/// nothing about the browser, which whoever ran the shell may want for a next command.
fn is_status_of_another_command(host: &Host, link: &Link) -> bool {
    let is_wrapper = |id: &ProcessId| host.tree.get(*id).is_some_and(|it| it.role().wraps());
    // The owner above a wrapper is a link too, and would have been judged first if it had ended first.
    let caller_lives = link.is_wrapper
        || host.tree.ancestors(link.process.id).find(|id| !is_wrapper(id)).is_none_or(|id| host.tree.is_running(id));
    link.ran_command_string && caller_lives
}

/// Whether a reload, a use or the end of the main process has made the cause void.
fn has_lapsed(host: &Host, workload: &Workload, cause: &Cause) -> bool {
    match cause {
        Cause::Aged(_) if workload.entry().is_ad_hoc() && !host.policy.classifier.headless_server => true,
        Cause::Aged(age) => workload.policy().max_age.is_none_or(|limit| *age < limit),
        Cause::Unused(unused) if workload.max_idle().is_none() || host.unused_time(workload, host.now) < *unused => {
            true
        }
        Cause::OverMaxMemory(_) if workload.memory_over_limit().is_none() => true,
        Cause::MainEnded(_) | Cause::Requested { .. } | Cause::Unfinished(_) => false,
        Cause::Idle(_) if workload.usage().idle_time(host.now) < workload.idle_limit() => true,
        _ => workload.is_leftovers(),
    }
}
