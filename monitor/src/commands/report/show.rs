//! The report as text, to be pasted into a bug report.

use std::cmp::Reverse;

use humantime::format_rfc3339_seconds;
use monitor_core::domain::Text;

use crate::commands::output::{HEADING, NOTABLE, paint, titles};
use crate::commands::report::tally::{Leaker, Reclaimed, Summary};
use crate::commands::wording::{UNKNOWN, count, list, size};

pub fn describe(summary: &Summary) -> Vec<String> {
    let period = match (summary.from, summary.to) {
        (Some(from), Some(to)) => format!(", from {} to {}", format_rfc3339_seconds(from), format_rfc3339_seconds(to)),
        _ => String::new(),
    };
    let mut lines = vec![format!("{} in {}{period}", count(summary.events, "event"), count(summary.files, "file"))];
    if let Some(place) = &summary.first_unread_line {
        let skipped = count(summary.unread_lines, "line");
        lines.push(paint(NOTABLE, format!("Skipped {skipped} with no event, starting with {place}.")));
    }
    if summary.lost_events > 0 {
        let lost = count(summary.lost_events, "event");
        lines.push(paint(NOTABLE, format!("The daemon lost {lost}, so these figures may be too low.")));
    }

    lines.extend([String::new(), paint(HEADING, "Who leaks")]);
    lines.push(if summary.leakers.is_empty() {
        "  no one".to_owned()
    } else {
        titles("  OWNER\tUNIT\tLEAKED\tREAPED\tMEMORY\tLAST")
    });
    lines.extend(summary.leakers.iter().map(leaker));
    for leaker in &summary.leakers {
        lines.extend(causes(leaker));
    }

    lines.extend([String::new(), paint(HEADING, "Reclaimed"), reclaimed(&summary.reclaimed)]);
    if summary.dry_run != Reclaimed::default() {
        lines.extend([String::new(), paint(HEADING, "A dry run would have reclaimed"), reclaimed(&summary.dry_run)]);
    }
    if !summary.findings.is_empty() {
        lines.extend([String::new(), paint(HEADING, "Other findings"), titles("  FINDING\tPROGRAM\tUNIT\tTIMES")]);
    }
    for finding in &summary.findings {
        lines.push(format!("  {}\t{}\t{}\t{}", finding.action, finding.program, unit(&finding.unit), finding.count));
    }
    lines
}

fn unit(unit: &Option<Text>) -> &str {
    unit.as_ref().map_or(UNKNOWN, Text::as_str)
}

fn leaker(leaker: &Leaker) -> String {
    let of_started = if leaker.started < leaker.leaked { String::new() } else { format!(" of {}", leaker.started) };
    let last = leaker.last.map(|last| format_rfc3339_seconds(last).to_string()).unwrap_or_default();
    let (unit, memory) = (unit(&leaker.unit), size(leaker.memory_bytes));
    format!("  {}\t{unit}\t{}{of_started}\t{}\t{memory}\t{last}", leaker.program, leaker.leaked, leaker.reaped)
}

fn causes(leaker: &Leaker) -> Vec<String> {
    let place = leaker.unit.as_ref().map(|unit| format!(" in {unit}")).unwrap_or_default();
    let workloads = list(&leaker.workloads, " and ");
    let mut lines =
        vec![String::new(), paint(HEADING, format!("How {}{place} left {workloads} behind", leaker.program))];
    let mut causes: Vec<_> = leaker.causes.iter().collect();
    causes.sort_by_key(|(_, times)| Reverse(**times));
    lines.extend(causes.into_iter().map(|(cause, times)| format!("  {times} ×\t{cause}")));
    lines
}

fn reclaimed(reclaimed: &Reclaimed) -> String {
    format!(
        "  {} with {} and {} of memory; {} with {} on disk",
        count(reclaimed.workloads, "workload"),
        count(reclaimed.processes, "process"),
        size(reclaimed.memory_bytes),
        count(reclaimed.profiles, "profile"),
        size(reclaimed.disk_bytes)
    )
}
