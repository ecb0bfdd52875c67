//! What the loop does at intervals: report that it is alive, retry the ledger, and give memory back.

use std::time::Duration;

use monitor_core::domain::{Gauges, Moment};
use sd_notify::NotifyState;

use crate::clock;
use crate::daemon::engine::Engine;
use crate::daemon::{notify, tuning};
use crate::report::Reporter;

/// A little less than the loop's longest sleep, so that an idle loop reports each time that it wakes.
const REPORT_EVERY: Duration = Duration::from_millis(700);
const RETRY_SAVE_EVERY: Duration = Duration::from_secs(2);
const COUNT_EVERY: Duration = Duration::from_secs(7);
const TRIM_EVERY: Duration = Duration::from_secs(25);

#[derive(Default)]
pub struct Heartbeat {
    /// The service manager restarts the daemon unless it hears from it.
    has_watchdog: bool,
    next_report: Moment,
    next_save: Moment,
    next_count: Moment,
    next_trim: Moment,
}

impl Heartbeat {
    pub fn new(has_watchdog: bool) -> Heartbeat {
        Heartbeat { has_watchdog, ..Heartbeat::default() }
    }

    pub fn report_after_next_turn(&mut self) {
        self.next_report = Moment::default();
    }

    pub fn after_turn(&mut self, engine: &mut Engine, reporter: &Reporter) {
        let now = clock::now();
        let is_due = |next: &mut Moment, period| {
            let is_due = *next <= now;
            if is_due {
                *next = now + period;
            }
            is_due
        };
        if !is_due(&mut self.next_report, REPORT_EVERY) {
            return;
        }
        // Counting visits every workload.
        let counted = if reporter.serves_metrics() { engine.core().gauges() } else { Gauges::default() };
        let gauges = Gauges { hung_reads: engine.workers.hung().len() as u64, ..counted };
        reporter.set_gauges(gauges, engine.ledger_error());
        if let Some(probes) = engine.source.probes() {
            probes.flush_diagnostics();
        }
        if self.has_watchdog {
            notify(NotifyState::Watchdog);
        }
        if is_due(&mut self.next_save, RETRY_SAVE_EVERY) {
            engine.save_unless_written();
        }
        if is_due(&mut self.next_count, COUNT_EVERY) {
            engine.count_missed_runs();
        }
        if is_due(&mut self.next_trim, TRIM_EVERY) {
            tuning::return_free_memory();
        }
    }
}
