//! The daemon in numbers, for Prometheus and for health checks.

mod counters;
mod server;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use monitor_core::domain::{Event, Gauges, ScopeGauges, State, Text};
use prometheus::{GaugeVec, IntCounterVec, Opts, Registry, TextEncoder};
use serde::Serialize;

use self::counters::Counters;
pub use self::server::Server;
use crate::report::encode::{PRODUCT, VERSION};
use crate::report::forward::Forwarders;
use crate::report::health::{ForwarderHealth, ForwarderState, Health};
use crate::report::problems::{Problem, Symptoms};
use crate::sync::lock;

/// The daemon's loop reports more than once a second.
const STALLED_AFTER: Duration = Duration::from_secs(10);

pub struct Metrics {
    counters: Counters,
    latest: Mutex<LoopReport>,
    forwarders: Arc<Forwarders>,
}

/// What the daemon's loop last said.
#[derive(Clone)]
struct LoopReport {
    gauges: Gauges,
    ledger_error: Option<Text>,
    at: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Condition {
    Ok,
    /// There is a [`Problem`].
    Degraded,
    Stalled,
}

#[derive(Serialize)]
struct HealthReply {
    status: Condition,
    healthy: bool,
    problems: Vec<Problem>,
    probes: bool,
    ledger_error: Option<Text>,
    hung_reads: u64,
    #[serde(flatten)]
    health: Health,
}

impl Metrics {
    pub fn new(forwarders: Arc<Forwarders>) -> prometheus::Result<Metrics> {
        let latest = LoopReport { gauges: Gauges::default(), ledger_error: None, at: Instant::now() };
        Ok(Metrics { counters: Counters::new()?, latest: Mutex::new(latest), forwarders })
    }

    pub fn count(&self, event: &Event) {
        self.counters.count(event);
    }

    pub fn set_gauges(&self, gauges: Gauges, ledger_error: Option<Text>) {
        for scope in &gauges.scopes {
            self.counters.start_series_of(scope.name.as_ref());
        }
        *lock(&self.latest) = LoopReport { gauges, ledger_error, at: Instant::now() };
    }

    fn health_reply(&self, now: Instant) -> HealthReply {
        let (health, probes) = (self.forwarders.health(), self.counters.has_probes());
        let LoopReport { gauges: Gauges { hung_reads, .. }, ledger_error, at } = lock(&self.latest).clone();
        let (ledger_fails, has_hung_reads) = (ledger_error.is_some(), hung_reads > 0);
        let problems = Symptoms { has_probes: probes, ledger_fails, has_hung_reads, log: &health }.problems();
        let status = if now.duration_since(at) > STALLED_AFTER {
            Condition::Stalled
        } else if problems.is_empty() {
            Condition::Ok
        } else {
            Condition::Degraded
        };
        HealthReply { status, healthy: status == Condition::Ok, problems, probes, ledger_error, hung_reads, health }
    }

    /// In Prometheus's text format.
    fn render(&self) -> prometheus::Result<String> {
        let LoopReport { gauges, ledger_error, at } = lock(&self.latest).clone();
        let health = self.forwarders.health();
        let page = Page::new()?;
        for (name, help, value) in [
            ("processes", "Live processes in scope.", gauges.processes),
            ("table_entries", "Live processes, and dead ones kept for provenance.", gauges.table_size),
            ("zombies", "Zombies that are being tracked.", gauges.zombies),
            ("close_wait_sockets", "Sockets in CLOSE_WAIT that are being tracked.", gauges.close_wait_sockets),
            ("open_findings", "Findings that have not cleared.", gauges.open_findings),
            ("hung_reads", "Reads that have passed their deadline and still hang.", gauges.hung_reads),
            ("probes_attached", "1 on eBPF, 0 on procfs alone.", self.counters.has_probes().into()),
            ("log_writable", "0 while writing the log fails or is blocked.", health.write_error.is_none().into()),
            ("ledger_writable", "0 while writing the ledger fails or is blocked.", ledger_error.is_none().into()),
            ("heartbeat_age_seconds", "Time since the main loop last reported.", at.elapsed().as_secs()),
        ] {
            page.gauge(name, help, &[])?.with_label_values::<&str>(&[]).set(value as f64);
        }
        page.gauge("build_info", "Always 1.", &["version"])?.with_label_values(&[VERSION]).set(1.0);
        let workloads = page.gauge("workloads", "Workloads in each state.", &["state"])?;
        for (state, count) in &gauges.workloads_by_state {
            workloads.with_label_values(&[state]).set(*count as f64);
        }
        page.add_scopes(&gauges.scopes)?;
        let lost = page.counter("events_lost_total", "Events that were dropped.", &["stage"])?;
        lost.with_label_values(&["probes"]).inc_by(self.counters.lost_by_probes());
        lost.with_label_values(&["log"]).inc_by(health.dropped_events);
        page.add_forwarders(&health.forwarders)?;
        TextEncoder::new().encode_to_string(&[self.counters.page.0.gather(), page.0.gather()].concat())
    }
}

/// Metrics whose names start with `procwarden_`.
struct Page(Registry);

impl Page {
    fn new() -> prometheus::Result<Page> {
        Registry::new_custom(Some(PRODUCT.to_owned()), None).map(Page)
    }

    fn add<M: prometheus::core::Collector + Clone + 'static>(&self, metric: M) -> prometheus::Result<M> {
        self.0.register(Box::new(metric.clone())).map(|()| metric)
    }

    fn gauge(&self, name: &str, help: &str, labels: &[&str]) -> prometheus::Result<GaugeVec> {
        self.add(GaugeVec::new(Opts::new(name, help), labels)?)
    }

    fn counter(&self, name: &str, help: &str, labels: &[&str]) -> prometheus::Result<IntCounterVec> {
        self.add(IntCounterVec::new(Opts::new(name, help), labels)?)
    }

    /// The label is empty for the workloads that no scope selects.
    fn add_scopes(&self, scopes: &[ScopeGauges]) -> prometheus::Result<()> {
        let dry_run = self.gauge("scope_dry_run", "1 while its verdicts are only logged.", &["scope"])?;
        let workloads = self.gauge("scope_workloads", "Workloads in each state.", &["scope", "state"])?;
        let memory = self.gauge("workload_memory_bytes", "Anonymous resident memory.", &["scope", "state"])?;
        let idle = self.gauge("idle_workloads", "Workloads that are flagged as idle.", &["scope"])?;
        let idle_memory = self.gauge("idle_memory_bytes", "Anonymous resident memory of those.", &["scope"])?;
        for scope in scopes {
            let name = scope.name.as_ref().map_or("", Text::as_str);
            dry_run.with_label_values(&[name]).set(scope.dry_run.into());
            idle.with_label_values(&[name]).set(scope.idle.workloads as f64);
            idle_memory.with_label_values(&[name]).set(scope.idle.memory_bytes as f64);
            for state in State::ALL.map(State::name) {
                let holding = scope.by_state.get(state).copied().unwrap_or_default();
                workloads.with_label_values(&[name, state]).set(holding.workloads as f64);
                memory.with_label_values(&[name, state]).set(holding.memory_bytes as f64);
            }
        }
        Ok(())
    }

    fn add_forwarders(&self, forwarders: &[ForwarderHealth]) -> prometheus::Result<()> {
        const LABELS: &[&str] = &["forwarder"];
        let lag = self.gauge("forwarder_lag_bytes", "Log that the collector has yet to take.", LABELS)?;
        let open = self.gauge("forwarder_circuit_open", "1 while the collector is rarely tried.", LABELS)?;
        let delivered = self.counter("forwarder_delivered_events_total", "Events taken.", LABELS)?;
        let refused = self.counter("forwarder_refused_events_total", "Events passed over.", LABELS)?;
        let gaps = self.counter("forwarder_gaps_total", "Times that events were gone from the log.", LABELS)?;
        let missed = self.counter("forwarder_missed_events_total", "Events in those gaps.", LABELS)?;
        for forwarder in forwarders {
            let name = &[forwarder.name.as_str()];
            lag.with_label_values(name).set(forwarder.lag_bytes as f64);
            open.with_label_values(name).set((forwarder.state == ForwarderState::CircuitOpen).into());
            delivered.with_label_values(name).inc_by(forwarder.delivered_events);
            refused.with_label_values(name).inc_by(forwarder.refused_events);
            gaps.with_label_values(name).inc_by(forwarder.gaps);
            missed.with_label_values(name).inc_by(forwarder.missed_events);
        }
        Ok(())
    }
}
