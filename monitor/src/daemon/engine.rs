//! Drives the core: gives it every input in the right order, and carries out what it asks. Nothing here waits.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use monitor_core::domain::{Event, LedgerContents, Moment, ProcessId, Text};
use monitor_core::messages::{InspectionRequest, RemovalRequest, Request, SignalResult, Unreadable, Victim};
use monitor_core::{Core, Input, Outputs, Purpose};
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;

use crate::act::mentions::{self, Mentions};
use crate::act::profile;
use crate::act::signal::Verified;
use crate::clock;
use crate::daemon::source::Source;
use crate::ledger::Ledger;
use crate::observe::checker::{self, CheckMemory};
use crate::observe::holders::{self, HeldEnds};
use crate::observe::probes::Probes;
use crate::observe::process::if_visible;
use crate::observe::{examination, inspector, look, profile_search, sweep};
use crate::slow::{Lane, Searches, Workers};

/// Victims held by pidfds at one time.
const BATCH: usize = 16;
/// After this many rounds the loop sees to its other work, even if a workload keeps forking.
const MAX_ROUNDS: usize = 32;
/// Beyond this many waiting in a lane, an inspection that no verdict needs is left out.
const MAX_BACKLOG: usize = 2048;
const SAVE_LIMIT: Duration = Duration::from_secs(2);

pub struct Engine {
    pub source: Source,
    pub workers: Workers,
    stepper: Stepper,
    /// None for a one-off sweep, which writes none.
    ledger: Option<Ledger>,
    saves: u64,
    /// The number of the last save that was tried, and whether it was written.
    saved: watch::Sender<(u64, bool)>,
    source_has_news: AsyncFd<OwnedFd>,
    check_memory: Arc<Mutex<CheckMemory>>,
    for_clients: Searches<(), HeldEnds>,
    for_users_of_profiles: Searches<Vec<String>, Mentions>,
    answer: UnboundedSender<Input>,
    answers: UnboundedReceiver<Input>,
}

/// The core, with the outputs that can wait until the signals have been sent.
struct Stepper {
    core: Core,
    requests: Vec<Request>,
    events: Vec<Event>,
}

impl Stepper {
    fn step(&mut self, at: Moment, input: Input) -> Outputs {
        let mut outputs = self.core.step(at, input);
        self.requests.append(&mut outputs.requests);
        self.events.append(&mut outputs.events);
        outputs
    }
}

impl Engine {
    pub fn new(core: Core, source: Source, ledger: Option<Ledger>) -> io::Result<Engine> {
        let (answer, answers) = unbounded_channel();
        Ok(Engine {
            source_has_news: source.readiness()?,
            source,
            workers: Workers::default(),
            stepper: Stepper { core, requests: Vec::new(), events: Vec::new() },
            ledger,
            saves: 0,
            saved: watch::Sender::new((0, false)),
            check_memory: Arc::default(),
            for_clients: holders::searches(),
            for_users_of_profiles: mentions::searches(),
            answer,
            answers,
        })
    }

    pub fn core(&self) -> &Core {
        &self.stepper.core
    }

    pub fn take_events(&mut self) -> impl Iterator<Item = Event> {
        self.stepper.events.drain(..)
    }

    /// Waits until there is something to do, or `limit` has passed. The result goes to `turn`.
    pub async fn wait(&mut self, limit: Duration) -> Option<Input> {
        let until_due = self.core().next_deadline().map(|due| due.since(clock::now()));
        let delay = until_due.into_iter().chain(self.workers.next_tick()).fold(limit, Duration::min);
        tokio::select! {
            biased;
            answer = self.answers.recv() => return answer,
            Ok(mut news) = self.source_has_news.readable() => news.clear_ready(),
            () = tokio::time::sleep(delay) => {}
        }
        None
    }

    pub fn turn(&mut self, answer: Option<Input>) {
        if let Some(answer) = answer {
            if matches!(&answer, Input::Inspected(inspection) if inspection.serial.is_some())
                || matches!(answer, Input::Examined(_))
            {
                self.count_missed_runs();
            }
            let victims = self.give(answer).victims;
            self.signal(&victims);
        }
        for (read, pid) in self.workers.supervise(Instant::now()) {
            let _ = self.give(Input::ReadTimedOut { pid, what: read.resource.describe() });
        }
        for _ in 0..MAX_ROUNDS {
            let victims = self.give(Input::Tick).victims;
            let has_signalled = self.signal(&victims);
            let requests = std::mem::take(&mut self.stepper.requests);
            // An end that came just before its process was watched woke nobody.
            let has_watched = requests.iter().any(|request| matches!(request, Request::Watch(_, true)));
            for request in requests {
                self.carry_out(request);
            }
            if !has_signalled && !has_watched {
                break;
            }
        }
    }

    /// Whatever the kernel has recorded until now goes first. A `turn` has to follow.
    pub fn give(&mut self, input: Input) -> Outputs {
        let now = clock::now();
        self.catch_up();
        self.stepper.step(now, input)
    }

    pub fn catch_up(&mut self) {
        self.source.drain(|at, input| _ = self.stepper.step(at, input));
    }

    pub fn count_missed_runs(&mut self) {
        if let Some(missed @ 1..) = self.source.probes().map(Probes::missed_runs) {
            let _ = self.stepper.step(clock::now(), Input::Lost(missed));
        }
    }

    /// True if any victim was dealt with. One that is not, for lack of descriptors or memory, is named again.
    fn signal(&mut self, victims: &[Victim]) -> bool {
        let mut has_progressed = false;
        for batch in victims.chunks(BATCH) {
            let opened = batch.iter().filter_map(|victim| Some((victim, if_visible(Verified::open(victim)).ok()?)));
            let opened: Vec<_> = opened.collect();
            has_progressed |= !opened.is_empty();
            let held = opened.iter().map(|(victim, it)| ((*victim).clone(), it.as_ref().map(|it| it.facts.clone())));
            let mut reports = Vec::new();
            for order in self.give(Input::Held(held.collect())).orders {
                let process =
                    opened.iter().find_map(|(victim, it)| it.as_ref().filter(|_| victim.id == order.victim()));
                let now = clock::now();
                if let Some(Ok(result)) = process.map(|process| if_visible(process.send(&order))) {
                    reports.push((now, order.report(result.unwrap_or(SignalResult::Missed))));
                }
            }
            for (at, report) in reports {
                let _ = self.stepper.step(at, report);
            }
        }
        has_progressed
    }

    fn carry_out(&mut self, request: Request) {
        match request {
            Request::Inspect(request) => self.inspect(request),
            Request::Check(request) => {
                let memory = Arc::clone(&self.check_memory);
                self.ask(Lane::Check, false, move || Input::Checked(Box::new(checker::check(&request, &memory))));
            }
            Request::Sweep(classifier) => {
                let only_own = matches!(self.core().host().mode.purpose, Purpose::CleanUp(_));
                self.ask(Lane::Sweep, false, move || Input::Swept(sweep::take(&classifier, only_own)));
            }
            Request::Look(requests) => self.ask(Lane::Look, false, move || Input::Looked(look::look(&requests))),
            Request::Examine(request) => {
                self.ask(Lane::Examine, false, move || Input::Examined(examination::examine(&request)))
            }
            Request::Remove(request) => self.remove(request, None),
            Request::PretendRemoval(request, gone) => self.remove(request, Some(gone)),
            Request::FindProfile(request) => self.ask(Lane::Remove(request.uid), false, move || Input::ProfileFound {
                workload: request.workload,
                outcome: profile_search::search(&request),
            }),
            Request::Watch(id, watched) => self.source.watch(id, watched),
            Request::WatchPort(port, watched) => self.source.watch_port(port, watched),
            Request::Save(contents) => self.save(contents),
            Request::Warn(text) => tracing::warn!("{text}"),
        }
    }

    fn inspect(&mut self, request: Box<InspectionRequest>) {
        let (lane, is_urgent) = (Lane::Inspect(request.uid), request.trial.is_some());
        if self.workers.inspections_waiting(request.uid) < MAX_BACKLOG * (1 + usize::from(is_urgent)) {
            let share = self.for_clients.join(());
            return self.ask(lane, is_urgent, move || Input::Inspected(Box::new(inspector::inspect(&request, &share))));
        }
        let what = Text::new("its sockets (too many of this user's workloads wait for an inspection)");
        drop(self.answer.send(Input::Inspected(Box::new(request.unanswered(Unreadable { what, timed_out: false })))));
    }

    /// It only pretends if there are processes to be taken as gone.
    fn remove(&mut self, request: Box<RemovalRequest>, as_if_gone: Option<Vec<ProcessId>>) {
        let share = self.for_users_of_profiles.join(mentions::names_in(&request.throwaway));
        self.ask(Lane::Remove(request.throwaway.uid), false, move || Input::Removed {
            workload: request.workload,
            outcome: match &as_if_gone {
                None => profile::remove(&request, &share),
                Some(gone) => profile::pretend_to_remove(&request, gone, &share),
            },
            was_pretended: as_if_gone.is_some(),
        });
    }

    fn ask(&mut self, lane: Lane, is_urgent: bool, work: impl Fn() -> Input + Send + Sync + 'static) {
        let answer = self.answer.clone();
        self.workers.submit(lane, is_urgent, work, move |input| drop(answer.send(input)));
    }

    pub fn save(&mut self, contents: LedgerContents) {
        let Some(ledger) = self.ledger.clone() else { return };
        self.saves += 1;
        let (number, saved) = (self.saves, self.saved.clone());
        let write = move || ledger.write_or_warn(&contents);
        self.workers.submit(Lane::Ledger, false, write, move |is_written| _ = saved.send_replace((number, is_written)));
    }

    /// The core asks for a save only when something changes, which on a quiet host could be days away.
    pub fn save_unless_written(&mut self) {
        if !self.saved.borrow().1
            && let Some(contents) = self.core().ledger()
        {
            self.save(contents);
        }
    }

    pub fn ledger_error(&self) -> Option<Text> {
        self.ledger.as_ref()?.write_error()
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
