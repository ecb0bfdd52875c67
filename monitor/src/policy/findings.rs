//! Conditions that are logged when they appear and when they clear.

use std::collections::BTreeMap;

use crate::model::identity::{Moment, ProcessId};
use crate::policy::Warden;
use crate::report::event::{Detail, Event};

const MAX_FINDINGS: usize = 16_384;

pub const IDLE: &str = "workload-idle";
pub const SUSPECTED: &str = "workload-suspected";
pub const WEDGED: &str = "browser-wedged";
pub const CRASH_LOOP: &str = "crash-loop";
pub const RECONNECT_LOOP: &str = "reconnect-loop";
pub const ZOMBIES: &str = "zombie-found";
pub const CLOSE_WAIT: &str = "close-wait-found";

#[derive(Clone, Debug)]
pub struct Finding {
    pub since: Moment,
    /// As it would be logged now. It always has a subject.
    pub event: Event,
}

/// By action and subject.
pub type Findings = BTreeMap<(&'static str, ProcessId), Finding>;

impl Warden {
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.values()
    }

    /// Logs the event if its finding is new, and otherwise only brings the finding up to date.
    pub(super) fn raise(&mut self, event: Event) {
        let Some(key) = event.subject.as_ref().map(|subject| (event.detail.action(), subject.id)) else {
            return;
        };
        if let Some(finding) = self.findings.get_mut(&key) {
            finding.event = event;
        } else if self.findings.len() < MAX_FINDINGS {
            self.findings.insert(key, Finding { since: self.now, event: event.clone() });
            self.events.push(event);
        }
    }

    pub(super) fn clear(&mut self, action: &'static str, subject: ProcessId) {
        let Some(Finding { event, .. }) = self.findings.remove(&(action, subject)) else { return };
        let count = match event.detail {
            Detail::CrashLoop { count }
            | Detail::ReconnectLoop { count, .. }
            | Detail::ZombieFound { count, .. }
            | Detail::CloseWaitFound { count, .. } => Some(count),
            _ => None,
        };
        let detail = Detail::FindingCleared { finding: action, count };
        let cleared = self.event(detail, event.subject, format!("no longer so: {}", event.message));
        self.events.push(Event { workload: event.workload, ..cleared });
    }

    /// Makes these the only open findings with this action.
    pub(super) fn raise_only(&mut self, action: &'static str, events: BTreeMap<ProcessId, Event>) {
        let open = self.findings.range((action, ProcessId::MIN)..=(action, ProcessId::MAX));
        let subjects = open.map(|((_, subject), _)| *subject);
        for subject in subjects.filter(|id| !events.contains_key(id)).collect::<Vec<ProcessId>>() {
            self.clear(action, subject);
        }
        events.into_values().for_each(|event| self.raise(event));
    }

    pub(super) fn clear_findings_on(&mut self, workload: ProcessId) {
        [IDLE, SUSPECTED, WEDGED].into_iter().for_each(|action| self.clear(action, workload));
    }
}
