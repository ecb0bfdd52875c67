//! What every kind of forwarder does alike: it reads the log, stores its position, backs off and counts.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use monitor_core::domain::Text;

use super::Route;
use super::cursor::Cursor;
use super::gaps::Gaps;
use super::record::Record;
use super::retry::{OPEN_PAUSE, Retry, Step};
use super::shared::Shared;
use super::sink::{Fault, FaultKind};
use crate::report::health::ForwarderState;
use crate::report::log::Mark;
use crate::writes::{Outcome, Writes};

/// After catching up, so that a busy host makes a few large requests and not many small ones.
const LINGER: Duration = Duration::from_millis(200);
const RETRY_STORE_AFTER: Duration = Duration::from_secs(2);
const REFUSAL_WARNING_EVERY: Duration = Duration::from_secs(60);

pub struct Follower {
    name: String,
    endpoint: Text,
    log: PathBuf,
    position_file: PathBuf,
    shared: Arc<Shared>,
    retry: Retry,
    /// Everything before it is done with.
    committed: Cursor,
    /// Everything before it has been read.
    cursor: Cursor,
    /// When the cursor left the committed place.
    open_since: Option<Instant>,
    /// How much the log had written before the last read.
    seen: u64,
    /// Counted once they are committed.
    not_events: u64,
    gaps: Gaps,
    last_refusal_warning: Option<Instant>,
    stores: Writes,
}

impl Follower {
    pub fn new(route: &Route, position_file: PathBuf, shared: Arc<Shared>) -> Follower {
        let mut committed = Cursor::load(&position_file).unwrap_or_else(|error| {
            let problem = Text::new(format!("cannot use {}: {error}", position_file.display()));
            tracing::warn!("forwarder {}: {problem}; sending the whole log again", route.name);
            Cursor::default()
        });
        committed.expect_at_most(shared.log.serial() + 1);
        Follower {
            name: route.name.clone(),
            endpoint: route.endpoint.clone(),
            log: route.log.clone(),
            position_file,
            gaps: Gaps::new(&shared),
            shared,
            retry: Retry::default(),
            cursor: committed.clone(),
            committed,
            open_since: None,
            seen: 0,
            not_events: 0,
            last_refusal_warning: None,
            stores: Writes::default(),
        }
    }

    /// Gives `take` the next events, each with the place after it. False at the end of the log.
    pub fn read(&mut self, mut take: impl FnMut(Record, Cursor)) -> Result<bool, Fault> {
        let lines = self
            .next_lines()
            .map_err(|error| Fault::other(format!("cannot read the log {}: {error}", self.log.display())))?;
        let (mut left, highest) = (lines.len(), self.shared.log.highest_serial());
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            left -= line.len();
            if let Some(mark) = Mark::of(line).filter(|mark| mark.serial <= highest) {
                // If the collector is down from the first event on, a restart still has to know what is owed to it.
                if self.committed.next_serial().is_none() {
                    self.committed.reach(mark.serial);
                    self.store();
                }
                self.cursor.pass(mark.serial, mark.missed_by(&self.name));
            }
            match Record::parse(line) {
                Some(record) => take(record, self.cursor.before(left)),
                None => self.not_events += u64::from(!line.trim_ascii().is_empty()),
            }
        }
        if !lines.is_empty() {
            self.open_since.get_or_insert_with(Instant::now);
        }
        Ok(!lines.is_empty())
    }

    fn next_lines(&mut self) -> std::io::Result<Vec<u8>> {
        self.seen = self.shared.written();
        let last_written = self.shared.log.serial();
        self.cursor.settle(&self.log, &self.shared.log)?;
        if self.open_since.is_none() {
            self.committed = self.cursor.clone();
        }
        let lines = self.cursor.read()?;
        // On a quiet host, the next event that would show a gap may be days away. A new route may name a new log.
        let is_behind = self.cursor.next_serial().is_some_and(|next| next <= last_written);
        if lines.is_empty() && is_behind && self.cursor.is_intact()? && !self.shared.has_new_route() {
            self.cursor.reach(last_written + 1);
            if self.open_since.is_none() {
                self.committed = self.cursor.clone();
                self.store();
            }
        }
        Ok(lines)
    }

    /// Since when something has been read and not committed.
    pub fn open_since(&self) -> Option<Instant> {
        self.open_since
    }

    /// Everything that has been read is done with.
    pub fn commit(&mut self) {
        if self.open_since.take().is_none() {
            return;
        }
        if self.not_events > 0 {
            let count = std::mem::take(&mut self.not_events);
            self.refuse(count, &format!("lines of the log that are not events: {count}"));
        }
        self.commit_to(self.cursor.clone());
    }

    /// Everything before `place` is done with.
    pub fn commit_to(&mut self, place: Cursor) {
        self.committed = place;
        self.store();
        self.set_state(ForwarderState::Delivering, None);
    }

    fn store(&mut self) {
        let (name, path) = (&self.name, &self.position_file);
        let outcome = self.stores.attempt(&path.display().to_string(), || self.committed.store(path));
        if let Outcome::BeganToFail(error) = outcome {
            tracing::warn!("forwarder {name}: {error}; a restart would send some events again");
        }
        self.shared.update(|health| health.position_error = self.stores.trouble("its position"));
        self.gaps.report(name, &self.committed, &self.shared);
    }

    /// What was not committed will be read again.
    pub fn rewind(&mut self) {
        self.cursor = self.committed.clone();
        self.open_since = None;
        self.not_events = 0;
    }

    pub fn redirect(&mut self, route: &Route) {
        self.rewind();
        self.retry = Retry::default();
        self.endpoint = route.endpoint.clone();
        self.log = route.log.clone();
        self.shared.update(|health| health.endpoint = route.endpoint.clone());
    }

    pub fn credit(&mut self, count: u64) {
        if count > 0 {
            self.retry.delivered(Instant::now());
            self.shared.update(|health| health.delivered_events += count);
        }
    }

    pub fn refuse(&mut self, count: u64, what: &str) {
        self.shared.update(|health| health.refused_events += count);
        if self.last_refusal_warning.is_none_or(|last| last.elapsed() >= REFUSAL_WARNING_EVERY) {
            self.last_refusal_warning = Some(Instant::now());
            tracing::warn!("forwarder {}: passing over {}", self.name, Text::new(what));
        }
    }

    /// Whether the log has grown since the last read, or does within `limit`. Every wait ends early at an order.
    pub fn grows_within(&self, limit: Duration) -> bool {
        self.shared.wait(Some(self.seen), Some(limit))
    }

    pub fn wait_for_more(&mut self) {
        self.measure_lag();
        self.gaps.report(&self.name, &self.committed, &self.shared);
        let is_unstored = self.shared.health().position_error.is_some();
        if !self.shared.wait(Some(self.seen), is_unstored.then_some(RETRY_STORE_AFTER)) && is_unstored {
            self.store();
        }
        self.pause(LINGER);
    }

    pub fn pause(&self, span: Duration) {
        self.shared.wait(None, Some(span));
    }

    pub fn back_off(&mut self, fault: &Fault) {
        let (name, endpoint, text) = (&self.name, &self.endpoint, &fault.text);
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
        self.pause(pause);
    }

    /// Says when trouble begins and ends, except the brief pauses that a busy collector asks for.
    fn set_state(&self, state: ForwarderState, fault: Option<&Fault>) {
        let (name, endpoint) = (&self.name, &self.endpoint);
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

    pub fn measure_lag(&self) {
        let written = self.shared.written();
        if let Ok(lag) = self.committed.lag(&self.log, &self.shared.log) {
            self.shared.set_lag(lag, written);
        }
    }
}
