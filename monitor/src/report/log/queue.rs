//! The bounded hand-over from the daemon's loop to the log's thread. Its lock is never held across I/O.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use monitor_core::domain::{Event, Text};

use crate::report::Level;
use crate::report::settings::LogSettings;
use crate::sync::{lock, wait_while};

/// Bytes of waiting events above which `fork`, `exec` and `end` are dropped. The room above each limit is kept for
/// the levels that matter more.
const ALL_LIMIT: usize = 8 << 20;
const WORKLOADS_LIMIT: usize = 9 << 20;
const FINDINGS_LIMIT: usize = 12 << 20;
/// `fork`, `exec` and `end` wait this long for more events, so that a busy host costs few wake-ups and writes.
const LINGER: Duration = Duration::from_millis(50);
const BATCH_WEIGHT: usize = 128 << 10;

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    events: VecDeque<(Box<Event>, usize)>,
    weight: usize,
    /// Something waits that should not linger.
    urgent: bool,
    drops: u64,
    unreported_drops: u64,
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

impl Queue {
    /// Drops the event if there is no room for it.
    pub fn offer(&self, event: Event) {
        let level = Level::of(&event.detail);
        let limit = match level {
            Level::All => ALL_LIMIT,
            Level::Workloads => WORKLOADS_LIMIT,
            Level::Findings => FINDINGS_LIMIT,
        };
        let weight = weight(&event);
        let mut state = lock(&self.state);
        if state.weight >= limit {
            return state.note_drop();
        }
        state.events.push_back((Box::new(event), weight));
        state.weight += weight;
        let becomes_urgent = !state.urgent && (level != Level::All || state.weight >= BATCH_WEIGHT);
        state.urgent |= becomes_urgent;
        let wakes = becomes_urgent || state.events.len() == 1;
        drop(state);
        if wakes {
            self.changed.notify_one();
        }
    }

    pub fn note_drop(&self) {
        lock(&self.state).note_drop();
    }

    /// Since the start.
    pub fn drops(&self) -> u64 {
        lock(&self.state).drops
    }

    /// Events that wait, and drops that the log does not tell of yet.
    pub fn unwritten(&self) -> u64 {
        let state = lock(&self.state);
        state.events.len() as u64 + state.unreported_drops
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
            events.push(*event);
            taken += weight;
        }
        state.weight -= taken;
        if state.events.is_empty() {
            state.urgent = false;
            state.events.shrink_to(BATCH_WEIGHT / size_of::<Event>());
        }
        let has_room = state.weight < ALL_LIMIT / 2;
        Batch { events, lost: if has_room { std::mem::take(&mut state.unreported_drops) } else { 0 } }
    }
}

impl State {
    fn note_drop(&mut self) {
        self.drops += 1;
        self.unreported_drops += 1;
    }

    fn has_orders(&self) -> bool {
        self.orders.close || self.orders.reopen.is_some()
    }
}
