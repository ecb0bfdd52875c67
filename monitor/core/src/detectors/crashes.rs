//! Browsers that die under a waiting owner, once or again and again.

use crate::detectors::{Detector, News};
use crate::host::Host;
use crate::journal::Journal;
use crate::prelude::*;
use crate::workload::Workload;

const LOOP: &str = "crash-loop";
/// A signal to a process group reaches the browser and its owner in either order. That is no crash.
const LOG_AFTER: Duration = Duration::from_millis(50);
const STABLE_AFTER: Duration = Duration::from_secs(30);
const LOOP_LENGTH: u64 = 10;

#[derive(Default)]
pub struct Crashes {
    /// Oldest first, each with the browser's launchers.
    unlogged: Vec<(Event, Vec<ProcessId>)>,
    /// By owner.
    streaks: BTreeMap<ProcessId, Streak>,
}

struct Streak {
    failures: u64,
    /// A browser that had already been up for long before this cannot end the streak.
    began: Moment,
}

impl Detector for Crashes {
    fn actions(&self) -> &'static [&'static str] {
        &["browser-crashed", LOOP]
    }

    fn notice(&mut self, news: News<'_>, host: &Host, journal: &mut Journal) {
        match news {
            News::BrowserEnded(browser, ending) => self.browser_ended(host, journal, browser, ending),
            News::Dying(id, Ending::Signalled { .. }) => {
                self.unlogged.retain(|(_, launchers)| !launchers.contains(&id))
            }
            News::Tick => self.log_where(journal, |event, _| event.at + LOG_AFTER <= host.now),
            News::Exited(owner) => self.end_streak(host, journal, owner),
            News::CheckIsDue => {
                for browser in host.workloads.iter().filter(|it| it.is_browser() && it.main_ending().is_none()) {
                    self.end_streak_if_stable(host, journal, browser);
                }
            }
            _ => {}
        }
    }

    fn next_deadline(&self) -> Option<Moment> {
        self.unlogged.first().map(|(event, _)| event.at + LOG_AFTER)
    }
}

impl Crashes {
    fn browser_ended(&mut self, host: &Host, journal: &mut Journal, browser: &Workload, ending: &Ending) {
        let launchers = launchers(host, browser);
        // When a container stops, the kernel kills whatever is in it.
        let went_with_container =
            launchers.is_empty() && *ending == Ending::Signalled { signal: SIGKILL, culprit: Culprit::Kernel };
        if went_with_container || !launchers.iter().all(|id| host.tree.is_running(*id)) {
            return;
        }
        self.end_streak_if_stable(host, journal, browser);
        let (owner, crashed, was_stable) =
            (launchers.last().copied(), is_crash(host, browser, ending), is_stable(host, browser));
        let is_in_loop = owner.and_then(|owner| self.streaks.get(&owner)).is_some_and(|it| it.failures >= LOOP_LENGTH);
        if crashed && (was_stable || !is_in_loop) {
            let message = match browser.launch().owner.as_ref().filter(|owner| host.tree.is_running(owner.id)) {
                Some(owner) => format!("{} {ending}, and its owner {owner} is still waiting", browser.label()),
                None => format!("{} {ending}", browser.label()),
            };
            let event = browser.event(host.now, Detail::BrowserCrashed { ending: ending.clone() }, message);
            self.unlogged.push((event, launchers));
        }
        let failed = crashed || matches!(ending, Ending::Exited { code: 1.. });
        let Some(owner) = owner.filter(|_| failed && !was_stable) else { return };
        let streak = self.streaks.entry(owner).or_insert(Streak { failures: 0, began: browser.started() });
        streak.failures += 1;
        if let count @ LOOP_LENGTH.. = streak.failures {
            // The crashes that make the loop are logged before it.
            self.log_where(journal, |_, launchers| launchers.last() == Some(&owner));
            let (party, seconds) = (host.tree.party(owner), STABLE_AFTER.as_secs());
            let message =
                format!("{count} browsers in a row from {party} failed within {seconds} s; the last {ending}");
            journal.raise(browser.event_on(host.tree.subject(owner), host.now, Detail::CrashLoop { count }, message));
        }
    }

    fn log_where(&mut self, journal: &mut Journal, is_due: impl Fn(&Event, &[ProcessId]) -> bool) {
        for (event, _) in self.unlogged.extract_if(.., |(event, launchers)| is_due(event, launchers)) {
            journal.log(event);
        }
    }

    fn end_streak_if_stable(&mut self, host: &Host, journal: &mut Journal, browser: &Workload) {
        if let Some(&owner) = launchers(host, browser).last()
            && self.streaks.get(&owner).is_some_and(|streak| browser.started() > streak.began)
            && is_stable(host, browser)
        {
            self.end_streak(host, journal, owner);
        }
    }

    fn end_streak(&mut self, host: &Host, journal: &mut Journal, owner: ProcessId) {
        if self.streaks.remove(&owner).is_some() {
            journal.clear(host.now, LOOP, owner);
        }
    }
}

pub fn is_crash(host: &Host, browser: &Workload, ending: &Ending) -> bool {
    match ending {
        Ending::Signalled { culprit: Culprit::Process(sender), .. } => !launchers(host, browser).contains(&sender.id),
        Ending::Signalled { culprit, .. } => !matches!(culprit, Culprit::Procwarden | Culprit::Unknown),
        Ending::Exited { .. } | Ending::Unseen => false,
    }
}

fn is_stable(host: &Host, browser: &Workload) -> bool {
    host.now.since(browser.started()) >= STABLE_AFTER
}

/// Its wrappers and owner, and those of its driver. The last is the program that wanted a browser.
fn launchers(host: &Host, browser: &Workload) -> Vec<ProcessId> {
    [browser].into_iter().chain(host.owning_workload(browser)).flat_map(|it| it.launch().link_ids()).collect()
}
