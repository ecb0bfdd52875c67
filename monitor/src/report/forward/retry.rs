//! The one retry policy. It reads no clock.

use std::time::{Duration, Instant};

use super::sink::FaultKind;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
pub const OPEN_PAUSE: Duration = Duration::from_secs(120);
const STABLE_AFTER: Duration = Duration::from_secs(30);
const MOST_FAILURES: u32 = 10;
const MOST_BAD_GATEWAYS: u32 = 3;

#[derive(Debug, Default)]
pub struct Retry {
    failures: u32,
    bad_gateways_in_a_row: u32,
    is_open: bool,
    /// The first delivery since the last counted failure.
    delivering_since: Option<Instant>,
    /// Something was delivered since the last fault of any kind.
    made_progress: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    BackOff(Duration),
    /// Given once for each outage, however long.
    OpenCircuit(Duration),
    StayOpen(Duration),
}

impl Retry {
    pub fn delivered(&mut self, now: Instant) {
        self.delivering_since.get_or_insert(now);
        self.bad_gateways_in_a_row = 0;
        self.made_progress = true;
    }

    pub fn failed(&mut self, kind: FaultKind, now: Instant) -> Step {
        let made_progress = std::mem::take(&mut self.made_progress);
        if self.delivering_since.is_some_and(|since| now.duration_since(since) >= STABLE_AFTER) {
            self.failures = 0;
            self.is_open = false;
        }
        let asked = match kind {
            FaultKind::Busy { retry_after } => retry_after.unwrap_or_default().min(OPEN_PAUSE),
            _ => Duration::ZERO,
        };
        // A collector that takes some and asks for a pause is working. Counting that would starve a busy one.
        if made_progress && matches!(kind, FaultKind::Busy { .. }) {
            return Step::BackOff(jittered(FIRST_PAUSE).max(asked));
        }
        self.delivering_since = None;
        self.failures = self.failures.saturating_add(1);
        self.bad_gateways_in_a_row = if kind == FaultKind::BadGateway { self.bad_gateways_in_a_row + 1 } else { 0 };
        if self.is_open {
            return Step::StayOpen(jittered(OPEN_PAUSE).max(asked));
        }
        self.is_open = self.failures >= MOST_FAILURES || self.bad_gateways_in_a_row >= MOST_BAD_GATEWAYS;
        if self.is_open {
            return Step::OpenCircuit(jittered(OPEN_PAUSE).max(asked));
        }
        Step::BackOff(jittered((FIRST_PAUSE * 2u32.pow(self.failures - 1)).min(LONGEST_PAUSE)).max(asked))
    }
}

/// Between half and all of `pause`, so that a fleet does not come back as one.
fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(1.0 - fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUSY: FaultKind = FaultKind::Busy { retry_after: None };

    fn fail(retry: &mut Retry, kind: FaultKind, times: usize, now: Instant) -> Vec<Step> {
        (0..times).map(|_| retry.failed(kind, now)).collect()
    }

    #[test]
    fn backs_off_up_to_ten_seconds_and_opens_the_circuit_once_at_the_tenth_failure() {
        for kind in [FaultKind::Other, BUSY] {
            let steps = fail(&mut Retry::default(), kind, 100, Instant::now());
            for (step, most) in steps.iter().zip([250, 500, 1000, 2000, 4000, 8000, 10_000, 10_000, 10_000]) {
                assert!(matches!(step, Step::BackOff(pause) if (most / 2..=most).contains(&pause.as_millis())));
            }
            assert!(matches!(steps[9], Step::OpenCircuit(pause) if pause.as_secs() >= 60));
            assert!(steps[10..].iter().all(|step| matches!(step, Step::StayOpen(pause) if pause.as_secs() >= 60)));
            assert!(steps[10..].iter().any(|step| *step != steps[10]), "there is no jitter");
        }
    }

    #[test]
    fn only_thirty_seconds_of_delivery_reset_the_count() {
        for (seconds, is_reset) in [(29, false), (30, true)] {
            let (mut retry, start) = (Retry::default(), Instant::now());
            fail(&mut retry, FaultKind::Other, 9, start);
            retry.delivered(start);
            let step = retry.failed(FaultKind::Other, start + Duration::from_secs(seconds));
            assert_eq!(matches!(step, Step::BackOff(pause) if pause <= FIRST_PAUSE), is_reset, "{step:?}");
            assert_eq!(matches!(step, Step::OpenCircuit(_)), !is_reset);
        }
    }

    #[test]
    fn a_collector_that_keeps_dropping_soon_after_a_delivery_opens_the_circuit() {
        let (mut retry, start) = (Retry::default(), Instant::now());
        let opened = (1..=20).filter(|cycle| {
            let now = start + Duration::from_secs(cycle * 20);
            retry.delivered(now);
            matches!(retry.failed(FaultKind::Other, now + Duration::from_secs(1)), Step::OpenCircuit(_))
        });
        assert_eq!(opened.collect::<Vec<_>>(), [10]);
    }

    #[test]
    fn three_bad_gateways_open_the_circuit_only_in_a_row() {
        let (mut retry, now) = (Retry::default(), Instant::now());
        let mut steps = fail(&mut retry, FaultKind::BadGateway, 2, now);
        retry.delivered(now);
        steps.extend(fail(&mut retry, FaultKind::BadGateway, 2, now));
        steps.push(retry.failed(FaultKind::Other, now));
        steps.extend(fail(&mut retry, FaultKind::BadGateway, 2, now));
        assert!(steps.iter().all(|step| matches!(step, Step::BackOff(_))), "{steps:?}");
        assert!(matches!(retry.failed(FaultKind::BadGateway, now), Step::OpenCircuit(_)));
    }

    #[test]
    fn a_busy_collector_that_keeps_taking_events_never_opens_the_circuit() {
        let (mut retry, now) = (Retry::default(), Instant::now());
        for _ in 0..100 {
            retry.delivered(now);
            assert!(matches!(retry.failed(BUSY, now), Step::BackOff(pause) if pause <= FIRST_PAUSE));
        }
    }

    #[test]
    fn retry_after_is_honoured_within_reason() {
        for (asked, granted) in [(15, 15), (u64::MAX, 120)] {
            let kind = FaultKind::Busy { retry_after: Some(Duration::from_secs(asked)) };
            assert_eq!(Retry::default().failed(kind, Instant::now()), Step::BackOff(Duration::from_secs(granted)));
        }
    }
}
