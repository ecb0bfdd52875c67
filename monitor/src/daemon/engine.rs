//! Wires the steps together: feeds the policy, and does what it asks. Nothing here waits.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;

use crate::act::profile;
use crate::act::signal::Verified;
use crate::clock;
use crate::daemon::lanes::{Lane, Lanes};
use crate::daemon::source::Source;
use crate::daemon::waking::{Alarm, Bell};
use crate::ledger::Ledger;
use crate::model::inspection::InspectionRequest;
use crate::model::observation::{Observation, Removal};
use crate::observe::probes::{Decoder, Probes};
use crate::observe::process::is_gone;
use crate::observe::surveyor::Surveyor;
use crate::observe::{inspector, sweep};
use crate::policy::{Action, Blow, Strike, Warden};
use crate::report::redact::Text;
use crate::report::sync::lock;

/// Victims held by pidfds at one time.
const BATCH: usize = 16;
/// After this many rounds the loop sees to its other work, even if a workload keeps forking.
const MAX_ROUNDS: usize = 32;
/// Beyond this many waiting in a lane, a look that no verdict needs is left out.
const MAX_BACKLOG: usize = 2048;
const SAVE_LIMIT: Duration = Duration::from_secs(2);

pub struct Engine {
    pub warden: Warden,
    pub source: Source,
    pub decoder: Decoder,
    lanes: Lanes,
    /// None for a one-off sweep, which writes none.
    ledger: Option<Ledger>,
    saves: u64,
    /// The number of the last save that was tried, and whether it was written.
    saved: watch::Sender<(u64, bool)>,
    wakes: Bell,
    alarm: Alarm,
    surveyor: Arc<Mutex<Surveyor>>,
    answer: UnboundedSender<Observation>,
    answers: UnboundedReceiver<Observation>,
}

impl Engine {
    pub fn new(warden: Warden, source: Source, decoder: Decoder, ledger: Option<Ledger>) -> io::Result<Engine> {
        let wakes = Bell::on(source.as_fd().try_clone_to_owned()?)?;
        let (answer, answers) = unbounded_channel();
        Ok(Engine {
            warden,
            source,
            decoder,
            lanes: Lanes::default(),
            ledger,
            saves: 0,
            saved: watch::Sender::new((0, false)),
            wakes,
            alarm: Alarm::new()?,
            surveyor: Arc::default(),
            answer,
            answers,
        })
    }

    /// Waits until there is something to do, or `limit` has passed. The result goes to `step`.
    pub async fn wait(&mut self, limit: Duration) -> Option<Observation> {
        let until_due = self.warden.next_deadline().map(|due| due.since(clock::now()));
        self.alarm.set(until_due.map_or(limit, |due| due.min(limit)));
        tokio::select! {
            biased;
            answer = self.answers.recv() => answer,
            () = self.wakes.rung() => None,
            () = self.alarm.rung() => None,
        }
    }

    pub fn step(&mut self, answer: Option<Observation>) {
        self.lanes.retry();
        if let Some(answer) = answer {
            if matches!(&answer, Observation::Inspected(inspection) if inspection.serial.is_some()) {
                self.count_missed_runs();
            }
            // An answer is as old as the look that gave it, so what has happened since comes first.
            self.catch_up();
            self.warden.observe(clock::now(), answer);
            self.strike();
        }
        for _ in 0..MAX_ROUNDS {
            let now = clock::now();
            self.catch_up();
            self.warden.advance(now);
            let struck = self.strike();
            let actions = self.warden.take_actions();
            // An end that came just before its process was watched woke nobody.
            let watches = actions.iter().any(|action| matches!(action, Action::Watch(_)));
            actions.into_iter().for_each(|action| self.perform(action));
            if !struck && !watches {
                break;
            }
        }
    }

    pub fn catch_up(&mut self) {
        self.source.drain(&self.decoder, |at, observation| self.warden.observe(at, observation));
    }

    /// True if there were any.
    pub fn count_missed_runs(&mut self) -> bool {
        let Some(missed @ 1..) = self.source.probes().map(Probes::missed_runs) else { return false };
        self.warden.observe(clock::now(), Observation::Lost(missed));
        true
    }

    /// True if any victim was dealt with.
    fn strike(&mut self) -> bool {
        let mut progressed = false;
        for batch in self.warden.strikes().chunks(BATCH) {
            let open = |strike: &Strike| -> io::Result<Verified> {
                Verified::open(strike.victim(), strike.expected_name().is_some())
            };
            let victims: Vec<io::Result<Verified>> = batch.iter().map(open).collect();
            // With each victim held, the probes tell whether it has become something else, or its pid another's.
            self.catch_up();
            let mut blows = Vec::new();
            for (strike, victim) in batch.iter().zip(victims).filter(|(strike, _)| self.warden.confirms(strike)) {
                let now = clock::now();
                match victim.and_then(|victim| deal(strike, &victim)) {
                    Ok(blow) => blows.push((now, strike, blow)),
                    Err(error) if is_gone(&error) || error.kind() == io::ErrorKind::PermissionDenied => {
                        blows.push((now, strike, Blow::Missed))
                    }
                    // Short of descriptors or memory. The next round tries again.
                    Err(_) => {}
                }
                // What it takes with it when it leaves the workload must not be signalled.
                if matches!(blows.last(), Some((_, _, Blow::Stranger))) {
                    break;
                }
            }
            progressed |= !blows.is_empty();
            blows.into_iter().for_each(|(at, strike, blow)| self.warden.struck(at, strike, blow));
        }
        progressed
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Inspect(request) => self.inspect(request),
            Action::Survey(request) => {
                let surveyor = Arc::clone(&self.surveyor);
                self.ask(Lane::Survey, false, move || Observation::Surveyed(lock(&surveyor).survey(&request)));
            }
            Action::Sweep => {
                let classifier = Arc::clone(&self.decoder.classifier);
                self.ask(Lane::Sweep, false, move || {
                    let snapshot = sweep::take(classifier);
                    snapshot
                        .inspect_err(|error| tracing::warn!("cannot sweep /proc, and will try again: {error}"))
                        .map_or(Observation::SweepFailed, Observation::Swept)
                });
            }
            Action::Remove { workload, throwaway, just_ended } => {
                let lane = self.lanes.assign(Lane::Remove(throwaway.uid));
                let is_allowed = self.decoder.classifier.may_remove(&throwaway.profile.path);
                self.ask(lane, false, move || Observation::Removed {
                    workload,
                    outcome: if is_allowed { profile::remove(&throwaway, just_ended) } else { Removal::Nothing },
                });
            }
            Action::Watch(id) => self.source.watch(id, true),
            Action::Unwatch(id) => self.source.watch(id, false),
            Action::WatchPort(port) => self.source.watch_port(port, true),
            Action::UnwatchPort(port) => self.source.watch_port(port, false),
            Action::Save => self.save(),
        }
    }

    fn inspect(&mut self, request: Box<InspectionRequest>) {
        let (lane, urgent) = (self.lanes.assign(Lane::Inspect(request.uid)), request.trial.is_some());
        if self.lanes.backlog(lane) < MAX_BACKLOG * (1 + usize::from(urgent)) {
            return self.ask(lane, urgent, move || Observation::Inspected(Box::new(inspector::inspect(&request))));
        }
        let refusal = request.unanswered(Text::new("its sockets (too many of this user's workloads wait for a look)"));
        drop(self.answer.send(Observation::Inspected(Box::new(refusal))));
    }

    fn ask(&mut self, lane: Lane, urgent: bool, look: impl FnOnce() -> Observation + Send + 'static) {
        let answer = self.answer.clone();
        self.lanes.submit(lane, urgent, Box::new(move || drop(answer.send(look()))));
    }

    pub fn save(&mut self) {
        let Some(ledger) = self.ledger.clone() else { return };
        let Some(contents) = self.warden.ledger() else { return };
        self.lanes.discard(Lane::Ledger);
        self.saves += 1;
        let (number, saved) = (self.saves, self.saved.clone());
        let write = move || _ = saved.send_replace((number, ledger.write_or_warn(&contents)));
        self.lanes.submit(Lane::Ledger, false, Box::new(write));
    }

    /// Comes true when a save that begins after this call has been written, and false if that fails or takes too long.
    pub fn next_save(&self) -> impl Future<Output = bool> + use<> {
        let (wanted, mut saved) = (self.saves + 1, self.saved.subscribe());
        async move {
            let tried = saved.wait_for(|(number, _)| *number >= wanted);
            matches!(tokio::time::timeout(SAVE_LIMIT, tried).await, Ok(Ok(outcome)) if outcome.1)
        }
    }
}

fn deal(strike: &Strike, victim: &Verified) -> io::Result<Blow> {
    if victim.name() != strike.expected_name() {
        return Ok(Blow::Stranger);
    }
    let memory_bytes = victim.memory_bytes;
    match strike.force().map(|force| victim.send(force)).transpose()? {
        Some(false) => Ok(Blow::Withheld { memory_bytes }),
        _ => Ok(Blow::Dealt { memory_bytes }),
    }
}
