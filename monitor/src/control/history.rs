//! The last verdicts and what came of them, for `explain` and `top`, and the counts of what was given up on.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use monitor_core::domain::{Detail, Event, LossStage, Subject};

/// Enough for each workload that the core remembers past its end.
const CAPACITY: usize = 512;

#[derive(Default)]
pub struct History {
    events: VecDeque<Event>,
    /// Since the start, by reason.
    pub given_up: BTreeMap<&'static str, u64>,
}

impl History {
    pub fn note(&mut self, event: &Event) {
        if let Some((reason, count @ 1..)) = given_up(&event.detail) {
            *self.given_up.entry(reason).or_default() += count;
        }
        let is_turning_point = outcome(event).is_some()
            || matches!(
                event.detail,
                Detail::OwnerDied {} | Detail::ProfileRemoved { .. } | Detail::WorkloadEnded { .. }
            );
        if is_turning_point {
            self.events.truncate(CAPACITY - 1);
            // A browser's arguments would be most of what is kept, and of the subject only its user is ever asked for.
            let subject = event.subject.clone().map(|it| Subject { command: Arc::default(), ..it });
            self.events.push_front(Event { subject, ..event.clone() });
        }
    }

    pub fn newest_first(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.events.iter()
    }
}

fn given_up(detail: &Detail) -> Option<(&'static str, u64)> {
    match detail {
        Detail::GaveUp { because, count } => Some((because.name(), *count)),
        Detail::EventsLost { count, stage: LossStage::Probes, .. } => Some((detail.action(), *count)),
        Detail::WorkloadReaped { unkillable, .. } => Some(("unkillable", unkillable.len() as u64)),
        _ => None,
    }
}

/// What a verdict did to its workload, in a word.
pub fn outcome(event: &Event) -> Option<&'static str> {
    match event.detail {
        Detail::WorkloadReaped { .. } if event.dry_run => Some("condemned"),
        Detail::WorkloadReaped { .. } => Some("reaped"),
        Detail::WorkloadDetached {} => Some("detached"),
        Detail::WorkloadSuspected {} => Some("suspected"),
        Detail::WorkloadAbandoned { .. } => Some("abandoned"),
        Detail::WorkloadIdle { .. } => Some("idle"),
        _ => None,
    }
}
