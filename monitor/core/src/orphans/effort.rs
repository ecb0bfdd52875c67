//! Whether a tree is at work, from two samples of its counters.

use crate::messages::Counters;
use crate::prelude::*;

/// The end of its input is the polite way to stop a server, so it gets this long to leave.
pub const GRACE: Duration = Duration::from_secs(5);
/// Idle is under this share of a core.
const IDLE_SHARE: u32 = 100;
/// The keep-alives of a pool of connections stay below this in a second, and an upload does not.
const IDLE_NETWORK_BYTES: u64 = 256;
/// A loop on a dead channel fails thousands of calls a second. One that computes between its calls makes far fewer.
const SPIN_CPU_PER_CALL: Duration = Duration::from_millis(2);

#[derive(Clone, Debug)]
pub struct Sample {
    /// The counters were read between these two.
    pub asked: Moment,
    pub answered: Moment,
    pub counters: BTreeMap<ProcessId, Counters>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Effort {
    /// It has not been at work, but the grace is not over.
    #[default]
    Unknown,
    AtWork,
    Idle(Duration),
    /// It is busy with reads and writes that move next to nothing.
    Spinning(Duration),
}

impl Sample {
    /// A write to a file cannot be told from any other, since the file may be open only for a moment. So all count.
    pub fn effort_since(&self, earlier: &Sample) -> Effort {
        if !self.counters.keys().eq(earlier.counters.keys()) {
            return Effort::AtWork;
        }
        let pairs = || self.counters.values().zip(earlier.counters.values());
        let growth = |of: fn(&Counters) -> u64| pairs().map(|(now, then)| of(now).abs_diff(of(then))).sum::<u64>();
        let cpu: Duration = pairs().map(|(now, then)| now.cpu.saturating_sub(then.cpu)).sum();
        let (span, calls, written) =
            (self.asked.since(earlier.answered), growth(|it| it.calls), growth(|it| it.written_bytes));
        let is_quiet = written == 0 && cpu < span.max(GRACE) / IDLE_SHARE;
        let spins = written + growth(|it| it.read_bytes) < calls
            && cpu < SPIN_CPU_PER_CALL.saturating_mul(calls.try_into().unwrap_or(u32::MAX))
            && cpu >= span / IDLE_SHARE;
        let transfers = growth(|it| it.network_bytes) > IDLE_NETWORK_BYTES * span.max(GRACE).as_secs();
        match span {
            _ if growth(|it| it.dirtied_bytes) > 0 || transfers || !(is_quiet || spins) => Effort::AtWork,
            _ if span < GRACE => Effort::Unknown,
            _ if is_quiet => Effort::Idle(span),
            _ => Effort::Spinning(span),
        }
    }
}
