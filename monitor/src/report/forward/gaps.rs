//! Tells of the events that a forwarder has missed.
//!
//! The `events-lost` that does so can be lost too: to a full disk and a restart, or in the next gap. So the stored
//! position keeps the count until the forwarder has read that event back, and it is logged again if it never comes.

use super::cursor::{Cursor, Missed};
use super::shared::Shared;

pub struct Gaps {
    /// What `status` and the metrics have been given.
    counted: Missed,
    /// No `events-lost` that is still on its way has a higher serial.
    last_notice: u64,
}

impl Gaps {
    pub fn new(shared: &Shared) -> Gaps {
        Gaps { counted: Missed::default(), last_notice: shared.log.highest_serial() }
    }

    /// Goes by the committed place, so that a second reading of a gap adds nothing.
    pub fn report(&mut self, name: &str, committed: &Cursor, shared: &Shared) {
        let describe = |events| {
            let count = if events == 0 { "an unknown number".to_owned() } else { format!("{events}") };
            format!("events that were gone from the log before the forwarder {name} got to them: {count}")
        };
        let missed = committed.missed();
        if missed.gaps > self.counted.gaps {
            let events = missed.events - self.counted.events;
            tracing::warn!("{}; keep more rotated files, beside the log and plain or in gzip", describe(events));
            if events == 0 {
                shared.log.report_missed(name, 0, &describe(0));
            }
            self.counted = missed;
            shared.update(|health| {
                health.gaps = missed.gaps;
                health.missed_events = missed.events;
            });
        }
        self.last_notice = self.last_notice.min(shared.log.highest_serial());
        if committed.untold() > 0 && committed.next_serial().is_some_and(|next| next > self.last_notice) {
            shared.log.report_missed(name, committed.untold(), &describe(committed.untold()));
            self.last_notice = shared.log.highest_serial();
        }
    }
}
