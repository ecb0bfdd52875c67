//! The loop's signs of life and its small chores, and how long it may sleep between them.

use std::time::Duration;

use sd_notify::NotifyState;

use crate::clock;
use crate::daemon::engine::Engine;
use crate::daemon::{notify, tuning};
use crate::model::identity::Moment;
use crate::observe::probes::Probes;
use crate::report::Reporter;

/// Ordinary records do not wake the loop, and still have to be in the log within a second.
const DRAIN_EVERY: Duration = Duration::from_millis(750);
/// A little less, so that an idle loop beats each time that it wakes.
const BEAT_EVERY: Duration = Duration::from_millis(700);
/// Half of the silence after which the health route reports a stall.
const LONGEST_DOZE: Duration = Duration::from_secs(5);
const COUNT_EVERY: Duration = Duration::from_secs(7);
const TRIM_EVERY: Duration = Duration::from_secs(25);

pub struct Heartbeat {
    /// The silence after which the service manager restarts the daemon.
    watchdog: Option<Duration>,
    next_beat: Moment,
    next_count: Moment,
    next_trim: Moment,
    /// No step has come since the gauges were set.
    is_current: bool,
}

impl Heartbeat {
    pub fn new(watchdog: Option<Duration>) -> Heartbeat {
        Heartbeat { watchdog, next_beat: Moment(0), next_count: Moment(0), next_trim: Moment(0), is_current: false }
    }

    pub fn longest_sleep(&self, can_doze: bool) -> Duration {
        match can_doze && self.is_current {
            true => self.watchdog.map_or(LONGEST_DOZE, |limit| (limit / 2).clamp(DRAIN_EVERY, LONGEST_DOZE)),
            false => DRAIN_EVERY,
        }
    }

    pub fn after_step(&mut self, engine: &mut Engine, reporter: &Reporter) {
        let now = clock::now();
        let is_due = |next: &mut Moment, period: Duration| {
            let is_due = *next <= now;
            *next = if is_due { now + period } else { *next };
            is_due
        };
        self.is_current = is_due(&mut self.next_beat, BEAT_EVERY);
        if !self.is_current {
            return;
        }
        reporter.set_gauges(engine.warden.gauges());
        engine.source.probes().into_iter().for_each(Probes::flush_diagnostics);
        if self.watchdog.is_some() {
            notify(NotifyState::Watchdog);
        }
        // A missed run is a loss, whose event and sweep wait for the next step.
        if is_due(&mut self.next_count, COUNT_EVERY) && engine.count_missed_runs() {
            self.is_current = false;
        }
        if is_due(&mut self.next_trim, TRIM_EVERY) {
            tuning::return_free_memory();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doze_needs_current_gauges_and_leaves_time_to_feed_the_watchdog() {
        let sleep = |watchdog: Option<u64>, is_current, can_doze| {
            let heartbeat = Heartbeat { is_current, ..Heartbeat::new(watchdog.map(Duration::from_secs)) };
            heartbeat.longest_sleep(can_doze).as_millis()
        };
        assert_eq!([None, Some(30), Some(4), Some(1)].map(|it| sleep(it, true, true)), [5000, 5000, 2000, 750]);
        assert_eq!([sleep(None, false, true), sleep(None, true, false)], [750, 750]);
    }
}
