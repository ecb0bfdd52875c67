//! Who has lately opened a connection to a workload's port, however briefly.

use crate::prelude::*;

/// For this long after it opened, a connection counts as a client at a death.
const RECENT: Duration = Duration::from_mins(1);
/// The caller's side of a local connection is reported first, and the listener's within this time.
const HANDSHAKE: Duration = Duration::from_secs(1);
/// A local connection that is half made when the probes learn of the port shows only on the listener's side.
const FIRST_MOMENTS: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Visit {
    /// None for a peer on another host or in another namespace.
    pub visitor: Option<ProcessId>,
    pub at: Moment,
}

#[derive(Clone, Debug, Default)]
pub struct Visits {
    /// The latest from outside the workload's launchers and their descendants. It counts whether or not they live.
    outsider: Option<Visit>,
    /// The others, each also under the names of those that ran the caller. They count only while one of them lives.
    insiders: BTreeMap<ProcessId, Moment>,
    /// How many local callers wait for the listener's side to be reported, and when the last was.
    unanswered: (u32, Moment),
    port_found: Moment,
}

impl Visits {
    pub fn note_new_port(&mut self, now: Moment) {
        self.port_found = now;
    }

    /// `insiders` is the caller and its creators up to a launcher of the workload, or empty if there is none above it.
    pub fn note_local_caller(&mut self, at: Moment, caller: ProcessId, insiders: &[ProcessId]) {
        self.unanswered = (self.unanswered_at(at) + 1, at);
        self.insiders.extend(insiders.iter().map(|id| (*id, at)));
        if insiders.is_empty() {
            self.note_outsider(at, caller);
        }
    }

    pub fn note_outsider(&mut self, at: Moment, visitor: ProcessId) {
        self.outsider = Some(Visit { visitor: Some(visitor), at });
    }

    /// A connection with no local caller came from elsewhere.
    pub fn note_accepted(&mut self, at: Moment) {
        match self.unanswered_at(at) {
            0 if at.since(self.port_found) < FIRST_MOMENTS => {}
            0 => self.outsider = Some(Visit { visitor: None, at }),
            waiting => self.unanswered.0 = waiting - 1,
        }
    }

    pub fn forget_insiders_unless(&mut self, lives: impl Fn(ProcessId) -> bool) {
        self.insiders.retain(|id, _| lives(*id));
    }

    pub fn has_had_an_outsider(&self) -> bool {
        self.outsider.is_some()
    }

    /// Those of the minute before `moment` and after it. `counts` is asked about insiders.
    pub fn recent(&self, moment: Moment, counts: impl Fn(ProcessId) -> bool) -> Vec<Visit> {
        let insiders = self.insiders.iter().filter(|(id, _)| counts(**id));
        let all = insiders.map(|(id, at)| Visit { visitor: Some(*id), at: *at }).chain(self.outsider);
        all.filter(|visit| moment.since(visit.at) <= RECENT).collect()
    }

    fn unanswered_at(&self, at: Moment) -> u32 {
        if at.since(self.unanswered.1) < HANDSHAKE { self.unanswered.0 } else { 0 }
    }
}
