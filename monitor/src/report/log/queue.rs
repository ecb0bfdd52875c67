//! The bounded hand-over from the daemon's loop to the log's thread. Its lock is never held across I/O.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

use crate::report::event::{Event, Level, Subject};
use crate::report::redact::Text;
use crate::report::settings::LogSettings;
use crate::report::sync::{lock, wait_while};

/// Bytes of waiting events above which `fork`, `exec` and `end` are dropped. The room above each limit is kept for
/// the levels that matter more.
const ALL_LIMIT: usize = 8 << 20;
const WORKLOADS_LIMIT: usize = 9 << 20;
const FINDINGS_LIMIT: usize = 12 << 20;
/// `fork`, `exec` and `end` wait this long for company, so that a busy host costs few wake-ups and writes.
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
    let args: usize = event.subject.as_ref().map_or(0, |subject: &Subject| {
        subject.command.args.iter().map(|arg: &Text| size_of::<Text>() + arg.as_str().len()).sum()
    });
    size_of::<Event>() + event.message.as_str().len() + args
}

impl Queue {
    /// False if there was no room for it.
    pub fn offer(&self, event: Event) -> bool {
        let level: Level = event.detail.level();
        let limit: usize = match level {
            Level::All => ALL_LIMIT,
            Level::Workloads => WORKLOADS_LIMIT,
            Level::Findings => FINDINGS_LIMIT,
        };
        let weight: usize = weight(&event);
        let mut state: MutexGuard<'_, State> = lock(&self.state);
        if state.weight >= limit {
            state.unreported_drops += 1;
            return false;
        }
        state.events.push_back((Box::new(event), weight));
        state.weight += weight;
        let becomes_urgent: bool = !state.urgent && (level != Level::All || state.weight >= BATCH_WEIGHT);
        state.urgent |= becomes_urgent;
        let wakes: bool = becomes_urgent || state.events.len() == 1;
        drop(state);
        if wakes {
            self.changed.notify_one();
        }
        true
    }

    pub fn note_loss(&self, count: u64) {
        lock(&self.state).unreported_drops += count;
    }

    pub fn order(&self, change: impl FnOnce(&mut Orders)) {
        change(&mut lock(&self.state).orders);
        self.changed.notify_one();
    }

    /// Waits up to `pause` for an order. An order to close stands once given.
    pub fn orders(&self, pause: Duration) -> Orders {
        let mut state: MutexGuard<'_, State> =
            wait_while(&self.changed, lock(&self.state), Some(pause), |state: &mut State| !state.has_orders());
        Orders { reopen: state.orders.reopen.take(), close: state.orders.close }
    }

    /// Sleeps until there are events or orders.
    pub fn wait_for_work(&self) {
        let state: MutexGuard<'_, State> = wait_while(&self.changed, lock(&self.state), None, |state: &mut State| {
            state.events.is_empty() && state.unreported_drops == 0 && !state.has_orders()
        });
        drop(wait_while(&self.changed, state, Some(LINGER), |state: &mut State| !state.urgent && !state.has_orders()));
    }

    pub fn take(&self) -> Batch {
        let mut state: MutexGuard<'_, State> = lock(&self.state);
        let mut events: Vec<Event> = Vec::new();
        let mut taken: usize = 0;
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
        let has_room: bool = state.weight < ALL_LIMIT / 2;
        Batch { events, lost: if has_room { std::mem::take(&mut state.unreported_drops) } else { 0 } }
    }
}

impl State {
    fn has_orders(&self) -> bool {
        self.orders.close || self.orders.reopen.is_some()
    }
}
