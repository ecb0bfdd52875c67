//! What is counted as events pass, whether or not they reach the log.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use monitor_core::domain::{Detail, Event, LossStage, Obstacle, Rule, Source, Text};
use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec};

use super::Page;
use crate::report::encode::is_alert;

/// These series, and those of the findings, start at zero: `increase` does not see the first step of one that appears at 1.
const REAPING_RULES: [Rule; 13] = [
    Rule::MaxAge,
    Rule::OwnerDied,
    Rule::DeadDaemon,
    Rule::DetachedIdle,
    Rule::DaemonIdle,
    Rule::Suspected,
    Rule::Leftovers,
    Rule::Operator,
    Rule::Server,
    Rule::Worker,
    Rule::Job,
    Rule::MaxIdle,
    Rule::MaxMemory,
];
const REACTION_BUCKETS: [f64; 11] = [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0];

pub struct Counters {
    pub(super) page: Page,
    reaped: IntCounterVec,
    dry_run_reaps: IntCounterVec,
    by_scope: IntCounterVec,
    killed: IntCounterVec,
    unkillable: IntCounter,
    findings: IntCounterVec,
    given_up: IntCounterVec,
    memory: IntCounter,
    disk: IntCounter,
    reaction: Histogram,
    lost_by_probes: AtomicU64,
    has_probes: AtomicBool,
}

impl Counters {
    pub fn new() -> prometheus::Result<Counters> {
        let page = Page::new()?;
        let plain = |name: &str, help: &str| page.add(IntCounter::new(name, help)?);
        let reaction = HistogramOpts::new("reaction_seconds", "From an owner's death to the first signal.");
        let counters = Counters {
            reaped: page.counter("workloads_reaped_total", "Workloads reaped.", &["rule"])?,
            dry_run_reaps: page.counter("dry_run_reaps_total", "Workloads that only the dry run spared.", &["rule"])?,
            by_scope: page.counter("scope_reaps_total", "Reaps, real and pretended.", &["scope", "dry_run"])?,
            killed: page.counter("processes_killed_total", "Processes killed.", &["rule"])?,
            unkillable: plain("unkillable_processes_total", "Processes that outlasted SIGKILL.")?,
            findings: page.counter("findings_total", "Findings that appeared.", &["action"])?,
            given_up: page.counter("given_up_total", "What was left behind at a limit or a failure.", &["because"])?,
            memory: plain("memory_reclaimed_bytes_total", "Anonymous resident memory of reaped workloads.")?,
            disk: plain("disk_reclaimed_bytes_total", "Size of removed profiles.")?,
            reaction: page.add(Histogram::with_opts(reaction.buckets(REACTION_BUCKETS.to_vec()))?)?,
            lost_by_probes: AtomicU64::new(0),
            has_probes: AtomicBool::new(false),
            page,
        };
        for rule in REAPING_RULES {
            for family in [&counters.reaped, &counters.dry_run_reaps, &counters.killed] {
                family.with_label_values(&[rule.name()]);
            }
        }
        for action in monitor_core::finding_actions() {
            counters.findings.with_label_values(&[action]);
        }
        for obstacle in Obstacle::ALL {
            counters.given_up.with_label_values(&[obstacle.name()]);
        }
        Ok(counters)
    }

    pub fn count(&self, event: &Event) {
        let rule = &[event.verdict.as_ref().map_or("none", |verdict| verdict.rule.name())];
        if matches!(event.detail, Detail::WorkloadReaped { .. }) {
            self.reaps_in(event.scope.as_ref(), event.dry_run).inc();
        }
        match &event.detail {
            Detail::MonitorStarted { source, .. } => self.has_probes.store(*source == Source::Ebpf, Ordering::Relaxed),
            Detail::EventsLost { count, stage: LossStage::Probes, .. } => {
                self.lost_by_probes.fetch_add(*count, Ordering::Relaxed);
            }
            Detail::GaveUp { because, count } => self.given_up.with_label_values(&[because.name()]).inc_by(*count),
            Detail::WorkloadReaped { .. } if event.dry_run => self.dry_run_reaps.with_label_values(rule).inc(),
            Detail::WorkloadReaped { memory_bytes, reaction_us, unkillable, .. } => {
                self.reaped.with_label_values(rule).inc();
                self.memory.inc_by(*memory_bytes);
                self.unkillable.inc_by(unkillable.len() as u64);
                if let Some(microseconds) = reaction_us {
                    self.reaction.observe(*microseconds as f64 / 1e6);
                }
            }
            Detail::ProcessKilled { .. } if !event.dry_run => self.killed.with_label_values(rule).inc(),
            Detail::ProfileRemoved { bytes, .. } if !event.dry_run => self.disk.inc_by(*bytes),
            detail if is_alert(detail) => self.findings.with_label_values(&[detail.action()]).inc(),
            _ => {}
        }
    }

    pub fn start_series_of(&self, scope: Option<&Text>) {
        for dry_run in [false, true] {
            self.reaps_in(scope, dry_run);
        }
    }

    fn reaps_in(&self, scope: Option<&Text>, dry_run: bool) -> IntCounter {
        self.by_scope.with_label_values(&[scope.map_or("", Text::as_str), &dry_run.to_string()])
    }

    pub fn lost_by_probes(&self) -> u64 {
        self.lost_by_probes.load(Ordering::Relaxed)
    }

    pub fn has_probes(&self) -> bool {
        self.has_probes.load(Ordering::Relaxed)
    }
}
