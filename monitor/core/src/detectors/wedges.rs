//! Browsers that are stopped, that do not read their commands, or that spin with none.

use crate::detectors::{Detector, News};
use crate::host::Host;
use crate::journal::Journal;
use crate::messages::{Activity, Connection};
use crate::prelude::*;
use crate::workload::Streak;

const ACTION: &str = "browser-wedged";
const SPIN_CHECKS: u32 = 12;
const SPIN_SPAN: Duration = Duration::from_secs(10);
/// A page with a timer takes a twentieth of a core. Several that spin on a small host get well under half each.
const SPIN_SHARE_OF_A_CORE: u32 = 4;

#[derive(Default)]
pub struct Wedges {
    by_browser: BTreeMap<ProcessId, Symptoms>,
}

#[derive(Default)]
struct Symptoms {
    stopped: Streak,
    unread: Streak,
    spin: Spin,
}

impl Detector for Wedges {
    fn actions(&self) -> &'static [&'static str] {
        &[ACTION]
    }

    fn notice(&mut self, news: News<'_>, host: &Host, journal: &mut Journal) {
        let now = host.now;
        match news {
            News::WorkloadEnded(id) if self.by_browser.remove(&id).is_some() => journal.clear(now, ACTION, id),
            News::WorkloadChecked { workload: browser, measurement, previous, is_used } if browser.is_browser() => {
                let symptoms = self.by_browser.entry(browser.id()).or_default();
                let is_unread = previous.zip(measurement.activity.as_ref()).is_some_and(leaves_unread);
                let (symptom, what) = match (
                    symptoms.stopped.advance(measurement.stopped, now, 2, Duration::ZERO),
                    symptoms.unread.advance(is_unread, now, 3, Duration::from_secs(5)),
                    symptoms.spin.advance(is_used, now, measurement.cpu),
                ) {
                    (true, _, _) => (Symptom::Stopped, "is stopped"),
                    (_, true, _) => (Symptom::ChannelUnread, "leaves its control channel unread"),
                    (_, _, true) => (Symptom::Spinning, "burns CPU with no commands"),
                    _ => return journal.clear(now, ACTION, browser.id()),
                };
                let detail = Detail::BrowserWedged { symptom, executable_replaced: measurement.executable_replaced };
                let message = format!("{} {what}{}", browser.label(), browser.usage().replacement_note());
                journal.raise(browser.event(now, detail, message));
            }
            _ => {}
        }
    }
}

/// Something waits to be read, and nothing has been read from that channel since the last check.
fn leaves_unread((before, after): (&Activity, &Activity)) -> bool {
    let read = |it: &Connection| it.command_bytes.saturating_sub(it.unread_bytes);
    let is_stuck = |now: &Connection| {
        now.unread_bytes > 0
            && before.same_as(now).is_some_and(|then| then.unread_bytes > 0 && read(then) + 1 >= read(now))
    };
    after.connections.iter().any(is_stuck)
        || before.pipe.zip(after.pipe).is_some_and(|(then, now)| {
            then.unread_bytes > 0 && now.unread_bytes >= then.unread_bytes && then.read_bytes == now.read_bytes
        })
}

/// CPU time spent with no command, averaged over a stretch of checks.
#[derive(Default)]
struct Spin {
    stretch: Streak,
    cpu_at_start: Duration,
    is_high: bool,
}

impl Spin {
    /// Records one check, and says whether the last whole stretch since a command was spent spinning.
    fn advance(&mut self, is_used: bool, now: Moment, cpu: Duration) -> bool {
        let is_over = self.stretch.advance(!is_used, now, SPIN_CHECKS, SPIN_SPAN);
        if is_used || is_over {
            let is_high =
                is_over && cpu.saturating_sub(self.cpu_at_start) > now.since(self.stretch.since) / SPIN_SHARE_OF_A_CORE;
            *self = Spin { stretch: Streak { checks: 1, since: now }, cpu_at_start: cpu, is_high };
        }
        self.is_high
    }
}
