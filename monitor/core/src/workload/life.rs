//! A workload's two state machines. Its standing is what the last verdict made of it, and its phase is what is being
//! done about it now.
//!
//! ```text
//! Owned <─> Detached <── Suspected        Watching <──> Judging ──> Reaping
//!   ^──────────────────────^                  ^────── cancel_reap ─────┘
//! ```

use crate::messages::CommandsRead;
use crate::prelude::*;
use crate::scope::WorkloadPolicy;
use crate::workload::Workload;
use crate::workload::reap::{Circumstances, Reap};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Also one that never had an owner, such as a daemon.
    Owned,
    /// It has lost its owner and was spared.
    Detached,
    /// It looks orphaned, but nothing proves it.
    Suspected,
    /// Rule 16, 17 or 18 has flagged it.
    Abandoned,
}

#[derive(Clone, Debug)]
pub enum Phase {
    Watching,
    Judging(Box<Trial>),
    /// In a dry run it stays here, alive.
    Reaping(Box<Reap>),
}

/// Why a workload is being judged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// `abandons` is false for a clean or unseen end, and for one that came before the workload was forked.
    LauncherEnded {
        death: Death,
        abandons: bool,
    },
    /// A sweep found it under an init, or in the session of a daemon that is gone.
    Swept {
        dead_session: Option<u32>,
    },
    Aged(Duration),
    Idle(Duration),
    /// For `max_idle`, which this may not have reached yet.
    Unused(Duration),
    /// It holds this many bytes.
    OverMaxMemory(u64),
    PipeClosed,
    MainEnded(Ending),
    Requested {
        uid: u32,
    },
    /// An earlier run had begun to reap it.
    Unfinished(Verdict),
}

#[derive(Clone, Debug)]
pub struct Trial {
    pub cause: Cause,
    pub opened: Moment,
    /// Who died and when, if anyone did.
    pub death: Option<(Moment, Subject)>,
    /// None while it waits for a sweep or a timer.
    pub asked: Option<Asked>,
    pub attempts: u8,
    /// When the wait for a relay began, and how much the browser had read from it by then.
    pub commands_read: Option<(Moment, Option<CommandsRead>)>,
}

/// The inspection that a trial waits for.
#[derive(Clone, Debug)]
pub struct Asked {
    pub serial: u64,
    pub at: Moment,
    /// Those among whom it may confine its search for clients.
    pub relatives: Option<Vec<ProcessId>>,
}

/// The helpers that outlive a main process.
#[derive(Clone, Copy, Debug, Default)]
pub struct Leftovers {
    judged_at: Option<Moment>,
    were_spared: bool,
    /// They listen on a socket, and count as the workload again.
    live_on: bool,
}

impl Workload {
    pub fn standing(&self) -> Standing {
        self.standing
    }

    pub fn state(&self) -> State {
        match (&self.phase, self.standing) {
            (Phase::Reaping(reap), _) if reap.is_dry_run() => State::Condemned,
            (Phase::Reaping(_), _) => State::Reaping,
            (_, Standing::Owned) => State::Owned,
            (_, Standing::Detached) => State::Detached,
            (_, Standing::Suspected) => State::Suspected,
            (_, Standing::Abandoned) => State::Abandoned,
        }
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        self.verdict.as_ref()
    }

    pub fn death(&self) -> Option<&Death> {
        self.death.as_ref()
    }

    pub fn main_ending(&self) -> Option<&Ending> {
        self.main_ending.as_ref()
    }

    pub(crate) fn trial(&self) -> Option<&Trial> {
        if let Phase::Judging(trial) = &self.phase { Some(trial) } else { None }
    }

    pub(crate) fn reap(&self) -> Option<&Reap> {
        if let Phase::Reaping(reap) = &self.phase { Some(reap) } else { None }
    }

    pub(crate) fn reap_mut(&mut self) -> Option<&mut Reap> {
        if let Phase::Reaping(reap) = &mut self.phase { Some(reap) } else { None }
    }

    pub fn is_judged(&self) -> bool {
        self.trial().is_some()
    }

    pub fn is_reaped(&self) -> bool {
        self.reap().is_some()
    }

    /// A dry run has pretended to reap it.
    pub(crate) fn is_condemned(&self) -> bool {
        self.reap().is_some_and(Reap::is_dry_run)
    }

    pub fn is_in_dry_run(&self) -> bool {
        self.reap().map_or(self.policy.dry_run, Reap::is_dry_run)
    }

    /// For the verdict on another workload, which has this policy. No real signal may follow from a pretended one.
    pub(crate) fn reap_seen_under(&self, policy: &WorkloadPolicy) -> Option<&Reap> {
        self.reap().filter(|it| !it.is_dry_run() || policy.dry_run)
    }

    /// It is of a kind that cannot live on in a fork.
    pub(crate) fn ends_with_main(&self) -> bool {
        *self.entry().ends_with_main || self.is_daemon()
    }

    /// Its main process has ended, and has not left its work to a fork.
    pub(crate) fn is_leftovers(&self) -> bool {
        match self.main_ending {
            None => false,
            Some(_) if self.ends_with_main() => true,
            Some(Ending::Exited { code: 0 } | Ending::Unseen) => false,
            Some(_) => !self.entry().is_ad_hoc() && !self.leftovers.live_on,
        }
    }

    pub(crate) fn let_leftovers_live_on(&mut self) {
        self.leftovers = Leftovers { live_on: true, ..Leftovers::default() };
    }

    /// It can still be used, so its use is followed.
    pub(crate) fn is_in_service(&self) -> bool {
        !self.is_reaped() && !self.is_leftovers()
    }

    /// Watching → Judging. False in any other phase: the first cause wins.
    pub(crate) fn open_trial(&mut self, trial: Trial) -> bool {
        let is_watching = matches!(self.phase, Phase::Watching);
        if is_watching {
            self.phase = Phase::Judging(Box::new(trial));
        }
        is_watching
    }

    pub(crate) fn await_inspection(&mut self, asked: Asked) {
        if let Phase::Judging(trial) = &mut self.phase {
            trial.asked = Some(asked);
            trial.attempts = trial.attempts.saturating_add(1);
        }
    }

    /// Judging → Watching.
    pub(crate) fn close_trial(&mut self) -> Option<Trial> {
        let trial = self.trial()?.clone();
        self.phase = Phase::Watching;
        Some(trial)
    }

    pub(crate) fn note_death(&mut self, death: Death) {
        self.death = Some(death);
    }

    pub(crate) fn spare_as(&mut self, standing: Standing, verdict: Verdict) {
        self.standing = standing;
        self.verdict = Some(verdict);
    }

    /// Detached or suspected → owned.
    pub(crate) fn own_again(&mut self) {
        self.standing = Standing::Owned;
        self.verdict = None;
        self.death = None;
    }

    /// Its links have to be set through the registry.
    pub(crate) fn revise_launch(&mut self, launch: Launch) {
        self.launch = Launch { links: mem::take(&mut self.launch.links), ..launch };
    }

    /// It keeps its standing. `is_known` tells the earlier launchers that are still worth remembering.
    pub(crate) fn hand_over(&mut self, heir: ProcessId, verdict: Verdict, is_known: impl Fn(ProcessId) -> bool) {
        self.launchers.retain(|id| is_known(*id));
        self.add_launchers([heir]);
        self.first_owner = self.first_owner.or(self.launch.owner_id().filter(|owner| *owner != heir));
        self.launch.by_daemon &= self.first_owner.is_none();
        self.verdict = Some(verdict);
        self.death = None;
    }

    /// Watching → Reaping, as a trial closes.
    pub(crate) fn begin_reap(&mut self, now: Moment, verdict: Verdict, circumstances: Circumstances) {
        let (signal, only) = match self.gentle_closing() {
            Some(closing) => (closing.signal, Some([self.id()].into())),
            // What a job starts from now on is how it cleans up.
            None if self.is_orphan() => (Signal::Terminate, Some(self.members.clone())),
            None if self.throwaway().is_some() => (Signal::Kill, None),
            None => (*self.entry().stop_signal, None),
        };
        self.phase = Phase::Reaping(Box::new(Reap::new(now, signal, only, circumstances)));
        self.verdict = Some(verdict);
    }

    /// Reaping → Watching. A proven orphan then counts as detached, and anything else is what it was before.
    pub(crate) fn cancel_reap(&mut self, now: Moment, launchers_run: bool) {
        let is_proven_orphan = !self.launch.links.is_empty()
            || self.standing == Standing::Detached
            || self.verdict.take().is_some_and(|verdict| verdict.rule == Rule::DeadDaemon);
        self.standing = match self.launch.adopted_by {
            _ if launchers_run || self.is_daemon() => Standing::Owned,
            _ if is_proven_orphan => Standing::Detached,
            Some(_) => Standing::Suspected,
            None => Standing::Owned,
        };
        self.phase = Phase::Watching;
        self.verdict = None;
        self.usage.note_use(now);
    }

    /// True if it was the last.
    pub(crate) fn remove_member(&mut self, id: ProcessId) -> bool {
        self.members.remove(&id);
        if let Some(reap) = self.reap_mut() {
            reap.forget(id);
        }
        self.members.is_empty()
    }

    pub(crate) fn note_main_ending(&mut self, ending: Ending) {
        self.main_ending = Some(ending);
    }

    pub(crate) fn judge_leftovers_at(&mut self, due: Moment, were_spared: bool) {
        self.leftovers =
            Leftovers { judged_at: Some(due), were_spared: were_spared || self.leftovers.were_spared, live_on: false };
    }

    /// Once, when the time has come.
    pub(crate) fn take_due_leftovers(&mut self, now: Moment) -> Option<Cause> {
        self.leftovers.judged_at.take_if(|due| *due <= now).and(self.main_ending.clone()).map(Cause::MainEnded)
    }

    pub(crate) fn leftovers_await_first_verdict(&self) -> bool {
        self.leftovers.judged_at.is_some() && !self.leftovers.were_spared && !self.is_reaped()
    }
}
