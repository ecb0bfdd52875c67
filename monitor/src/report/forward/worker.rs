//! One forwarder's thread: read, send, store the position, wait.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use monitor_core::domain::Text;

use super::Route;
use super::cursor::Cursor;
use super::record::Record;
use super::retry::{OPEN_PAUSE, Retry, Step};
use super::sink::{Fate, Fault, FaultKind};
use crate::report::health::{ForwarderHealth, ForwarderState};
use crate::report::log::Progress;
use crate::sync::{lock, wait_while};

/// After catching up, so that a busy host makes a few large requests and not many small ones.
const LINGER: Duration = Duration::from_millis(200);
/// A sink that confirms later is asked to once the log has been quiet this long, or has not been for the other.
const CONFIRM_WHEN_QUIET: Duration = Duration::from_millis(500);
const CONFIRM_AT_LATEST: Duration = Duration::from_secs(5);
/// Fewer records than this are joined by later ones after a failure. If those are taken, the first were to blame.
const FEW_RECORDS: usize = 16;
const REFUSAL_WARNING_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Orders {
    pub route: Option<Route>,
    /// Deliver what there is, then end.
    pub finish: bool,
    /// End without sending more.
    pub abandon: bool,
}

/// What a forwarder's thread shares with the daemon. No lock here is held across I/O.
pub struct Shared {
    log: Arc<Progress>,
    orders: Mutex<Orders>,
    /// With how much the log had written when the lag was measured.
    health: Mutex<(ForwarderHealth, u64)>,
}

impl Shared {
    pub fn new(route: &Route, log: Arc<Progress>) -> Shared {
        let health =
            ForwarderHealth { name: Text::new(&route.name), endpoint: route.endpoint.clone(), ..Default::default() };
        Shared { log, orders: Mutex::default(), health: Mutex::new((health, 0)) }
    }

    pub fn order(&self, change: impl FnOnce(&mut Orders)) {
        change(&mut lock(&self.orders));
        // Taking the lock puts this either before the thread looks at its orders, or after it has begun to wait.
        drop(lock(&self.log.written));
        self.log.changed.notify_all();
    }

    /// The lag grows with the log even while the thread is stuck in a request.
    pub fn health(&self) -> ForwarderHealth {
        let (mut health, measured_at) = lock(&self.health).clone();
        health.lag_bytes += self.written() - measured_at;
        health
    }

    fn written(&self) -> u64 {
        *lock(&self.log.written)
    }

    fn update(&self, change: impl FnOnce(&mut ForwarderHealth)) {
        change(&mut lock(&self.health).0);
    }

    /// Ends early at an order, and when the log has written more than `seen`. True in the second case.
    fn wait(&self, seen: Option<u64>, limit: Option<Duration>) -> bool {
        let has_grown = |written: u64| seen.is_some_and(|seen| written > seen);
        let written = wait_while(&self.log.changed, lock(&self.log.written), limit, |written| {
            let orders = lock(&self.orders);
            !(has_grown(*written) || orders.route.is_some() || orders.finish || orders.abandon)
        });
        has_grown(*written)
    }
}

pub struct Worker {
    route: Route,
    position_file: PathBuf,
    shared: Arc<Shared>,
    retry: Retry,
    /// Everything before it is done with.
    committed: Cursor,
    /// Everything before it is done with, in `pending`, or sent and not yet confirmed.
    cursor: Cursor,
    pending: Vec<Record>,
    /// When the cursor left the committed place.
    open_since: Option<Instant>,
    /// Counted once they are committed.
    unconfirmed: u64,
    not_events: u64,
    /// Records for each request. It halves until the collector takes one, or a single record is to blame.
    portion: usize,
    reads_more_first: bool,
    last_refusal_warning: Option<Instant>,
    storing_fails: bool,
}

impl Worker {
    pub fn new(route: Route, position_file: PathBuf, shared: Arc<Shared>) -> Worker {
        let committed = Cursor::load(&position_file).unwrap_or_else(|error| {
            let problem = Text::new(format!("cannot use {}: {error}", position_file.display()));
            tracing::warn!("forwarder {}: {problem}; sending the whole log again", route.name);
            Cursor::default()
        });
        Worker {
            route,
            position_file,
            shared,
            retry: Retry::default(),
            cursor: committed.clone(),
            committed,
            pending: Vec::new(),
            open_since: None,
            unconfirmed: 0,
            not_events: 0,
            portion: usize::MAX,
            reads_more_first: false,
            last_refusal_warning: None,
            storing_fails: false,
        }
    }

    pub fn run(mut self) {
        loop {
            let orders = std::mem::take(&mut *lock(&self.shared.orders));
            let is_open = self.shared.health().state == ForwarderState::CircuitOpen;
            if orders.abandon || (orders.finish && is_open) {
                return;
            }
            if let Some(route) = orders.route {
                self.redirect(route);
            }
            if orders.finish {
                while self.step() == Ok(true) {}
                let _ = self.confirm();
                return;
            }
            if let Err(fault) = self.turn() {
                self.back_off(&fault);
            }
        }
    }

    fn turn(&mut self) -> Result<(), Fault> {
        let seen = self.shared.written();
        self.measure_lag();
        let is_overdue = |since: Instant| since.elapsed() >= CONFIRM_AT_LATEST;
        if self.open_since.is_some_and(is_overdue) {
            self.confirm()?;
        }
        if self.step()? {
            return Ok(());
        }
        if self.open_since.is_some() && !self.shared.wait(Some(seen), Some(CONFIRM_WHEN_QUIET)) {
            return self.confirm();
        }
        self.shared.wait(Some(seen), None);
        self.shared.wait(None, Some(LINGER));
        Ok(())
    }

    /// Sends one request's worth. False if the end of the log had been reached before.
    fn step(&mut self) -> Result<bool, Fault> {
        let mut has_more = true;
        if std::mem::take(&mut self.reads_more_first) || self.pending.is_empty() {
            has_more = self
                .read()
                .map_err(|error| Fault::other(format!("cannot read the log {}: {error}", self.route.log.display())))?;
        }
        if !self.pending.is_empty() {
            has_more = true;
            self.send()?;
        }
        if !self.route.sink.confirms_later() {
            self.confirm()?;
        }
        Ok(has_more)
    }

    fn read(&mut self) -> io::Result<bool> {
        if self.cursor.settle(&self.route.log)? {
            self.shared.update(|health| health.gaps += 1);
            tracing::warn!(
                "forwarder {}: the log file that it had reached is gone, so events may have been missed; \
                 raise `keep` or `rotate_size` to ride out longer outages",
                self.route.name
            );
        }
        if self.open_since.is_none() {
            self.committed = self.cursor.clone();
        }
        let lines = self.cursor.read()?;
        for line in lines.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty()) {
            match Record::parse(line) {
                Some(record) => self.pending.push(record),
                None => self.not_events += 1,
            }
        }
        if !lines.is_empty() {
            self.open_since.get_or_insert_with(Instant::now);
        }
        self.portion = usize::MAX;
        Ok(!lines.is_empty())
    }

    fn send(&mut self) -> Result<(), Fault> {
        let count = self.pending.len().min(self.portion);
        let fates = match self.route.sink.send(&self.pending[..count]) {
            Err(Fault { kind: FaultKind::Unfit, text }) if count == 1 => {
                self.portion = usize::MAX;
                vec![Fate::Refused(text)]
            }
            Err(Fault { kind: FaultKind::Unfit, .. }) => {
                self.portion = count / 2;
                return Ok(());
            }
            outcome => outcome?,
        };
        let mut fates = fates.into_iter();
        let mut outcome = Ok(());
        for record in std::mem::take(&mut self.pending) {
            match fates.next().unwrap_or(Fate::Skipped) {
                Fate::Taken => self.unconfirmed += 1,
                Fate::Refused(reason) => self.refuse(1, &format!("event {}, refused for good: {reason}", record.id)),
                Fate::Skipped => self.pending.push(record),
                Fate::Failed(fault) => {
                    outcome = outcome.and(Err(fault));
                    self.pending.push(record);
                }
            }
        }
        if !self.route.sink.confirms_later() {
            self.credit();
        }
        outcome
    }

    /// Commits the cursor, unless part of what it has passed is yet to be sent.
    fn confirm(&mut self) -> Result<(), Fault> {
        if self.open_since.is_none() || !self.pending.is_empty() {
            return Ok(());
        }
        self.route.sink.confirm()?;
        self.committed = self.cursor.clone();
        self.open_since = None;
        let stored = self.committed.store(&self.position_file);
        if let (Err(error), false) = (&stored, self.storing_fails) {
            let problem = Text::new(format!("cannot write {}: {error}", self.position_file.display()));
            tracing::warn!("forwarder {}: {problem}; a restart would send some events again", self.route.name);
        }
        self.storing_fails = stored.is_err();
        if self.not_events > 0 {
            let count = std::mem::take(&mut self.not_events);
            self.refuse(count, &format!("lines of the log that are not events: {count}"));
        }
        self.credit();
        self.set_state(ForwarderState::Delivering, None);
        Ok(())
    }

    fn credit(&mut self) {
        let count = std::mem::take(&mut self.unconfirmed);
        if count > 0 {
            self.retry.delivered(Instant::now());
            self.shared.update(|health| health.delivered_events += count);
        }
    }

    fn refuse(&mut self, count: u64, what: &str) {
        self.shared.update(|health| health.refused_events += count);
        if self.last_refusal_warning.is_none_or(|last| last.elapsed() >= REFUSAL_WARNING_EVERY) {
            self.last_refusal_warning = Some(Instant::now());
            tracing::warn!("forwarder {}: passing over {}", self.route.name, Text::new(what));
        }
    }

    fn back_off(&mut self, fault: &Fault) {
        if self.route.sink.confirms_later() {
            self.rewind();
        }
        self.reads_more_first = fault.kind == FaultKind::Other && self.pending.len() < FEW_RECORDS;
        let (name, endpoint, text) = (&self.route.name, &self.route.endpoint, &fault.text);
        let (state, pause) = match self.retry.failed(fault.kind, Instant::now()) {
            Step::BackOff(pause) => (ForwarderState::Retrying, pause),
            Step::StayOpen(pause) => (ForwarderState::CircuitOpen, pause),
            Step::OpenCircuit(pause) => {
                tracing::error!(
                    "forwarder {name}: {endpoint} keeps failing: {text}; events stay in the log, \
                     and it is tried again within every {} s, or at once after SIGHUP",
                    OPEN_PAUSE.as_secs()
                );
                (ForwarderState::CircuitOpen, pause)
            }
        };
        self.set_state(state, Some(fault));
        self.measure_lag();
        self.shared.wait(None, Some(pause));
    }

    /// Says when trouble begins and ends, except the brief pauses that a busy collector asks for.
    fn set_state(&self, state: ForwarderState, fault: Option<&Fault>) {
        let (name, endpoint) = (&self.route.name, &self.route.endpoint);
        match (self.shared.health().state, state, fault) {
            (ForwarderState::Delivering, ForwarderState::Retrying, Some(Fault { kind, text }))
                if !matches!(kind, FaultKind::Busy { .. }) =>
            {
                tracing::warn!("forwarder {name}: cannot deliver to {endpoint}: {text}; trying again");
            }
            (ForwarderState::CircuitOpen, ForwarderState::Delivering, _) => {
                tracing::info!("forwarder {name}: {endpoint} takes events again");
            }
            _ => {}
        }
        let error = fault.map(|fault| fault.text.clone());
        self.shared.update(|health| {
            health.state = state;
            health.error = error;
        });
    }

    fn rewind(&mut self) {
        self.cursor = self.committed.clone();
        self.pending.clear();
        self.open_since = None;
        self.unconfirmed = 0;
        self.not_events = 0;
    }

    fn redirect(&mut self, route: Route) {
        let _ = self.confirm();
        self.rewind();
        self.retry = Retry::default();
        self.shared.update(|health| health.endpoint = route.endpoint.clone());
        self.route = route;
    }

    fn measure_lag(&self) {
        let written = self.shared.written();
        if let Ok(lag) = self.committed.lag(&self.route.log) {
            let mut health = lock(&self.shared.health);
            health.0.lag_bytes = lag;
            health.1 = written;
        }
    }
}
