//! The bounded hand-over from the daemon's loop to the log's thread. Its lock is never held across I/O.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use monitor_core::domain::{Event, Text};

use super::tally::Counts;
use crate::report::Level;
use crate::report::settings::LogSettings;
use crate::sync::{lock, wait_while};

/// Bytes of waiting events above which `fork`, `exec` and `end` are dropped. The room above each limit is kept for
/// the levels that matter more.
const ALL_LIMIT: usize = 8 << 20;
const WORKLOADS_LIMIT: usize = 9 << 20;
const FINDINGS_LIMIT: usize = 12 << 20;
/// A thousand reaps with huge arguments come faster than they can be encoded. So that one user cannot keep the others
/// out of the log, the room up to this limit is for those who have less than their share waiting.
const SHARES_LIMIT: usize = 13 << 20;
const SHARE: usize = 256 << 10;
/// `fork`, `exec` and `end` wait this long for more events, so that a busy host costs few wake-ups and writes.
const LINGER: Duration = Duration::from_millis(50);
const BATCH_WEIGHT: usize = 128 << 10;

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Condvar,
    counts_changed: Condvar,
}

#[derive(Default)]
struct State {
    events: VecDeque<(Box<Event>, usize)>,
    weight: usize,
    /// Only of those who have an event waiting.
    weight_by_user: BTreeMap<Option<u32>, usize>,
    /// Something waits that should not linger.
    urgent: bool,
    drops: u64,
    unreported_drops: u64,
    counts: Counts,
    tally_waits: bool,
    /// The log's thread has ended, or is no longer waited for.
    counts_are_final: bool,
    orders: Orders,
}

/// What the daemon asks of the log's thread, besides writing.
#[derive(Default)]
pub struct Orders {
    pub reopen: Option<LogSettings>,
    pub close: bool,
}

pub struct Batch {
    pub events: Vec<Event>,
    /// Drops to be reported now that there is room again.
    pub lost: u64,
}

/// About how much memory the event keeps alive.
fn weight(event: &Event) -> usize {
    let args = event
        .subject
        .as_ref()
        .map_or(0, |subject| subject.command.args.iter().map(|arg| size_of::<Text>() + arg.as_str().len()).sum());
    size_of::<Event>() + event.message.as_str().len() + args
}

fn user_of(event: &Event) -> Option<u32> {
    event.subject.as_ref().map(|subject| subject.uid)
}

impl Queue {
    /// What the last run could not write counts as dropped.
    pub fn continuing(counts: Counts) -> Queue {
        let state = State { drops: counts.unwritten, unreported_drops: counts.unwritten, counts, ..State::default() };
        Queue { state: Mutex::new(state), ..Queue::default() }
    }

    /// Drops the event if there is no room for it.
    pub fn offer(&self, event: Event) {
        let (level, user, weight) = (Level::of(&event.detail), user_of(&event), weight(&event));
        let mut state = lock(&self.state);
        let limit = match level {
            Level::All => ALL_LIMIT,
            _ if state.weight_by_user.get(&user).is_none_or(|own| *own < SHARE) => SHARES_LIMIT,
            Level::Workloads => WORKLOADS_LIMIT,
            Level::Findings => FINDINGS_LIMIT,
        };
        if state.weight >= limit {
            drop(state);
            return self.note_drop();
        }
        self.note_unwritten(&mut state);
        state.events.push_back((Box::new(event), weight));
        state.weight += weight;
        *state.weight_by_user.entry(user).or_default() += weight;
        let becomes_urgent = !state.urgent && (level != Level::All || state.weight >= BATCH_WEIGHT);
        state.urgent |= becomes_urgent;
        let wakes = becomes_urgent || state.events.len() == 1;
        drop(state);
        if wakes {
            self.changed.notify_one();
        }
    }

    pub fn note_drop(&self) {
        let mut state = lock(&self.state);
        state.drops += 1;
        state.unreported_drops += 1;
        self.note_unwritten(&mut state);
    }

    fn note_unwritten(&self, state: &mut State) {
        state.counts.unwritten += 1;
        // Only if it waits for this, so that a busy host pays no system call for each event.
        if std::mem::take(&mut state.tally_waits) {
            self.counts_changed.notify_one();
        }
    }

    /// `lines` were written, and stand for `events` of those that were offered.
    pub fn note_written(&self, lines: u64, events: u64) {
        let mut state = lock(&self.state);
        state.counts.serial += lines;
        state.counts.unwritten -= events;
        drop(state);
        self.counts_changed.notify_one();
    }

    /// Since the start.
    pub fn drops(&self) -> u64 {
        lock(&self.state).drops
    }

    pub fn counts(&self) -> Counts {
        lock(&self.state).counts
    }

    /// Sleeps until the counts differ from `known`, or are final.
    pub fn wait_for_other_counts(&self, known: Counts) {
        drop(wait_while(&self.counts_changed, lock(&self.state), None, |state| {
            state.tally_waits = state.counts == known && !state.counts_are_final;
            state.tally_waits
        }));
    }

    /// Waits up to `pause` for an event after `serial` to be written. With whether the counts are final.
    pub fn counts_after(&self, serial: u64, pause: Duration) -> (Counts, bool) {
        let state = wait_while(&self.counts_changed, lock(&self.state), Some(pause), |state| {
            state.counts.serial == serial && !state.counts_are_final
        });
        (state.counts, state.counts_are_final)
    }

    pub fn finalize_counts(&self) {
        lock(&self.state).counts_are_final = true;
        self.counts_changed.notify_one();
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.state).orders.close
    }

    pub fn order(&self, change: impl FnOnce(&mut Orders)) {
        change(&mut lock(&self.state).orders);
        self.changed.notify_one();
    }

    /// Waits up to `pause` for an order. An order to close stands once given.
    pub fn orders(&self, pause: Duration) -> Orders {
        let mut state = wait_while(&self.changed, lock(&self.state), Some(pause), |state| !state.has_orders());
        Orders { reopen: state.orders.reopen.take(), close: state.orders.close }
    }

    /// Sleeps until there are events or orders.
    pub fn wait_for_work(&self) {
        let state = wait_while(&self.changed, lock(&self.state), None, |state| {
            state.events.is_empty() && state.unreported_drops == 0 && !state.has_orders()
        });
        drop(wait_while(&self.changed, state, Some(LINGER), |state| !state.urgent && !state.has_orders()));
    }

    pub fn take(&self) -> Batch {
        let mut state = lock(&self.state);
        let mut events = Vec::new();
        let mut taken = 0;
        while taken < BATCH_WEIGHT
            && let Some((event, weight)) = state.events.pop_front()
        {
            state.weight_by_user.entry(user_of(&event)).and_modify(|own| *own -= weight);
            events.push(*event);
            taken += weight;
        }
        state.weight -= taken;
        state.weight_by_user.retain(|_, own| *own > 0);
        if state.events.is_empty() {
            state.urgent = false;
            state.events.shrink_to(BATCH_WEIGHT / size_of::<Event>());
        }
        let has_room = state.weight < ALL_LIMIT / 2;
        Batch { events, lost: if has_room { std::mem::take(&mut state.unreported_drops) } else { 0 } }
    }
}

impl State {
    fn has_orders(&self) -> bool {
        self.orders.close || self.orders.reopen.is_some()
    }
}
