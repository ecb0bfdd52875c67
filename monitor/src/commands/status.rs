//! `procwarden status`

use anyhow::Result;

use crate::commands::output::{BAD, GOOD, HEADING, NOTABLE, paint};
use crate::commands::{Query, wording};
use crate::control::protocol::Request;
use crate::control::view::Status;
use crate::report::Health;
use crate::report::problems::Problem;

pub fn run(query: &Query) -> Result<()> {
    query.style.show(&query.client.ask(Request::Status)?, describe)
}

pub fn health(status: &Status) -> String {
    let problems: Vec<_> = status.problems.iter().map(Problem::to_string).collect();
    match (status.healthy, problems.is_empty()) {
        (true, _) => "healthy".to_owned(),
        // A daemon of the first release names none.
        (false, true) => "degraded".to_owned(),
        (false, false) => format!("degraded ({})", problems.join(", ")),
    }
}

fn describe(status: &Status) -> Vec<String> {
    let mut lines = vec![
        format!("Health\t{}", paint(if status.healthy { GOOD } else { BAD }, health(status))),
        format!("Daemon\tprocwarden {}, pid {}, up {}", status.version, status.pid, wording::span(status.uptime_ms)),
        match &status.degraded_because {
            None => "Source\teBPF".to_owned(),
            Some(reason) => format!("Source\tprocfs, because {reason}"),
        },
    ];
    if !status.scopes.is_empty() {
        let modes = wording::modes(status.scopes.iter().map(|it| (&it.name, it.dry_run)), status.dry_run);
        lines.extend(modes.zip(["Scopes", ""]).map(|(mode, label)| format!("{label}\t{mode}")));
    } else if status.dry_run {
        lines.push(format!("Mode\t{}", paint(NOTABLE, wording::DRY_RUN)));
    }
    lines.extend(status.log.iter().flat_map(delivery));
    lines.extend(status.ledger_error.iter().map(|error| format!("Ledger\t{}", paint(BAD, error))));
    lines.extend(status.hung_reads.iter().map(|what| format!("Hung\t{}", paint(BAD, what))));
    if !status.given_up.is_empty() {
        let reasons: Vec<_> = status.given_up.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        lines.push(format!("Given up\t{}", paint(NOTABLE, reasons.join(", "))));
    }
    lines.push(format!("Processes\t{}", status.processes));
    let states: Vec<_> = (status.workloads.iter())
        .filter(|(_, count)| **count > 0)
        .map(|(state, count)| format!("{count} {state}"))
        .collect();
    lines.push(format!("Workloads\t{}", if states.is_empty() { "none".to_owned() } else { states.join(", ") }));
    lines.push(format!("Findings\t{} open", status.open_findings));

    if !status.findings.is_empty() {
        lines.extend([String::new(), paint(HEADING, "Open findings")]);
    }
    for finding in &status.findings {
        let age = wording::span(finding.age_ms);
        lines.push(format!("  {}\t{age}\t{}", paint(NOTABLE, &finding.action), finding.message));
    }
    if let unlisted @ 1.. = status.open_findings.saturating_sub(status.findings.len() as u64) {
        lines.push(format!("  and {unlisted} more, which are in the log"));
    }
    lines
}

fn delivery(log: &Health) -> Vec<String> {
    let state = match &log.write_error {
        None => "writable".to_owned(),
        Some(error) => paint(BAD, error),
    };
    let mut lines = vec![format!("Log\t{state}, {} dropped", wording::count(log.dropped_events, "event"))];
    for forwarder in &log.forwarders {
        lines.push(format!(
            "Forwarder\t{} to {}: {}, {} delivered, {} refused, {} missed in {}, {} behind",
            forwarder.name,
            forwarder.endpoint,
            forwarder.state,
            forwarder.delivered_events,
            forwarder.refused_events,
            forwarder.missed_events,
            wording::count(forwarder.gaps, "gap"),
            wording::size(forwarder.lag_bytes)
        ));
        lines.extend(
            forwarder.error.iter().chain(&forwarder.position_error).map(|error| format!("\t{}", paint(BAD, error))),
        );
    }
    lines
}
