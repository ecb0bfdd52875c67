//! What the core has yet to do: its timers, and the requests that the present step will return.

use crate::messages::Request;
use crate::prelude::*;

/// Changes that come within this time share one write of the ledger.
const SAVE_DELAY: Duration = Duration::from_millis(250);
/// So many waiting profiles are about a megabyte of ledger, and each such lot adds that delay again.
const PROFILES_PER_DELAY: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Check,
    Sweep,
    Save,
    Review,
    Inspect(ProcessId),
    InspectWhileStarting(ProcessId),
    RetryTrial(ProcessId),
    JudgeLeftovers(ProcessId),
    Escalate(ProcessId),
    Remove(ProcessId),
}

#[derive(Default)]
pub struct Agenda {
    timers: BTreeSet<(Moment, Timer)>,
    /// Those that were set with `replace`, of which there is one each.
    single: BTreeMap<Timer, Moment>,
    last_save: Moment,
    waiting_profiles: usize,
    requests: Vec<Request>,
}

impl Agenda {
    /// It is never cancelled. If it no longer applies, it finds nothing to do.
    pub fn add(&mut self, due: Moment, timer: Timer) {
        self.timers.insert((due, timer));
    }

    pub fn replace(&mut self, due: Moment, timer: Timer) {
        self.cancel(timer);
        self.single.insert(timer, due);
        self.add(due, timer);
    }

    /// Like `replace`, unless it is due sooner as it is.
    pub fn no_later_than(&mut self, due: Moment, timer: Timer) {
        if self.single.get(&timer).is_none_or(|planned| due < *planned) {
            self.replace(due, timer);
        }
    }

    pub fn cancel(&mut self, timer: Timer) {
        if let Some(planned) = self.single.remove(&timer) {
            self.timers.remove(&(planned, timer));
        }
    }

    pub fn save_soon(&mut self, now: Moment) {
        self.no_later_than(now + SAVE_DELAY * (1 + self.waiting_profiles / PROFILES_PER_DELAY) as u32, Timer::Save);
    }

    pub fn note_waiting_profiles(&mut self, now: Moment, count: usize) {
        self.waiting_profiles = count;
        self.save_soon(now);
    }

    /// At once, unless it was just done: a save copies every workload, and a thousand verdicts can come together.
    pub fn save_promptly(&mut self, now: Moment) {
        self.no_later_than(now.max(self.last_save + SAVE_DELAY), Timer::Save);
    }

    pub fn next_due(&self) -> Option<Moment> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub fn take_due(&mut self, now: Moment) -> Option<Timer> {
        self.next_due().filter(|due| *due <= now)?;
        let (_, timer) = self.timers.pop_first()?;
        self.single.remove(&timer);
        if timer == Timer::Save {
            self.last_save = now;
        }
        Some(timer)
    }

    pub fn request(&mut self, request: Request) {
        self.requests.push(request);
    }

    pub fn take_requests(&mut self) -> Vec<Request> {
        mem::take(&mut self.requests)
    }
}
