//! Whether a tree is at work, from one sample of its counters to the next.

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
/// An idle Node.js collects its garbage now and then, and its threads wake each other with many writes to an eventfd.
const WAKE_UP_BYTES: u64 = 8;
const FEWEST_WAKE_UPS: u64 = 16;
/// Steady small writes to a file would look the same, but in more steps than this.
const MAX_COLLECTIONS: u8 = 3;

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

#[derive(Debug, Default)]
pub struct Meter {
    pub effort: Effort,
    last: Option<Sample>,
    stretch: Stretch,
}

/// The steps since it was last at work, or last found idle for a whole grace.
#[derive(Clone, Copy, Debug, Default)]
struct Stretch {
    span: Duration,
    cpu: Duration,
    network_bytes: u64,
    has_spun: bool,
    /// These steps count neither as work nor toward the grace.
    collections: u8,
}

impl Meter {
    pub fn take(&mut self, sample: Sample) {
        let Some(earlier) = self.last.replace(sample.clone()) else { return };
        let Some(stretch) = self.stretch.after(&earlier, &sample) else {
            self.stretch = Stretch::default();
            self.effort = Effort::AtWork;
            return;
        };
        self.stretch = if stretch.span < GRACE { stretch } else { Stretch::default() };
        self.effort = match self.effort {
            _ if stretch.span >= GRACE && stretch.has_spun => Effort::Spinning(stretch.span),
            _ if stretch.span >= GRACE => Effort::Idle(stretch.span),
            // What was idle until a moment ago is still so, and its finding stays.
            idle @ (Effort::Idle(_) | Effort::Spinning(_)) => idle,
            Effort::Unknown | Effort::AtWork => Effort::Unknown,
        };
    }
}

impl Stretch {
    /// None if this step shows work. A write to a file cannot be told from any other, since the file may be open only for
    /// a moment, so every write does.
    fn after(mut self, earlier: &Sample, later: &Sample) -> Option<Stretch> {
        earlier.counters.keys().eq(later.counters.keys()).then_some(())?;
        let span = later.asked.since(earlier.answered);
        let mut is_collection = false;
        for step in later.counters.values().zip(earlier.counters.values()).map(|(now, then)| now.since(then)) {
            self.network_bytes += step.network_bytes;
            if step.dirtied_bytes > 0 {
                return None;
            } else if spins(&step, span) {
                self.has_spun = true;
            } else if only_wakes_its_threads(&step) {
                is_collection = true;
            } else if step.written_bytes > 0 {
                return None;
            } else {
                self.cpu += step.cpu;
            }
        }
        self.collections += u8::from(is_collection);
        self.span += if is_collection { Duration::ZERO } else { span };
        let measured = self.span.max(GRACE);
        let is_idle = self.cpu < measured / IDLE_SHARE && self.network_bytes <= IDLE_NETWORK_BYTES * measured.as_secs();
        (is_idle && self.collections <= MAX_COLLECTIONS).then_some(self)
    }
}

fn spins(step: &Counters, span: Duration) -> bool {
    let calls = step.read_calls + step.write_calls;
    step.written_bytes + step.read_bytes < calls
        && step.cpu < SPIN_CPU_PER_CALL.saturating_mul(calls.try_into().unwrap_or(u32::MAX))
        && step.cpu >= span / IDLE_SHARE
}

/// What is written to an eventfd is also read back.
fn only_wakes_its_threads(step: &Counters) -> bool {
    step.write_calls >= FEWEST_WAKE_UPS && step.written_bytes == WAKE_UP_BYTES * step.write_calls && step.read_calls > 0
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUIET: Counters = Counters {
        cpu: Duration::ZERO,
        read_calls: 0,
        write_calls: 0,
        read_bytes: 0,
        written_bytes: 0,
        dirtied_bytes: 0,
        network_bytes: 0,
    };
    /// As measured of an idle MCP server on Node.js 20.
    const COLLECTION: Counters = Counters {
        cpu: Duration::from_millis(39),
        read_calls: 69,
        write_calls: 69,
        read_bytes: 552,
        written_bytes: 552,
        ..QUIET
    };

    /// After each step, which is its seconds and what it adds.
    fn efforts(steps: &[(u64, Counters)]) -> Vec<Effort> {
        let (mut meter, mut now, mut total) = (Meter::default(), Moment(0), QUIET);
        let mut take = |&(seconds, step): &(u64, Counters)| {
            now = now + Duration::from_secs(seconds);
            total.cpu += step.cpu;
            total.read_calls += step.read_calls;
            total.write_calls += step.write_calls;
            total.read_bytes += step.read_bytes;
            total.written_bytes += step.written_bytes;
            meter.take(Sample { asked: now, answered: now, counters: [(ProcessId::MIN, total)].into() });
            meter.effort
        };
        take(&(0, QUIET));
        steps.iter().map(take).collect()
    }

    #[test]
    fn a_collection_of_garbage_puts_off_the_end_of_the_grace_and_clears_no_finding() {
        let found = efforts(&[(4, QUIET), (1, COLLECTION), (1, COLLECTION), (1, QUIET), (60, COLLECTION)]);
        assert_eq!(
            found,
            [Effort::Unknown, Effort::Unknown, Effort::Unknown, Effort::Idle(GRACE), Effort::Idle(GRACE)]
        );
    }

    #[test]
    fn a_writer_of_eight_byte_lines_is_at_work_however_much_it_looks_like_that() {
        let one_line = Counters { write_calls: 1, written_bytes: 8, read_calls: 1, ..QUIET };
        for (step, at_work_after) in [(COLLECTION, 4), (Counters { read_calls: 0, ..COLLECTION }, 1), (one_line, 1)] {
            let found = efforts(&[(1, step); 20]);
            assert_eq!(found[at_work_after - 1], Effort::AtWork);
            assert!(found.iter().all(|it| matches!(it, Effort::AtWork | Effort::Unknown)));
        }
    }
}
