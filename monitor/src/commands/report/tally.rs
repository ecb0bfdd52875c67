//! Adds events up. Their order does not matter, and one that comes twice counts once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::LazyLock;
use std::time::SystemTime;

use monitor_core::domain::Text;

use crate::commands::report::origin::{By, Group, Origin, UserNames};
use crate::commands::report::record::Record;
use crate::commands::report::split::Place;
use crate::commands::report::summary::{Finding, Leaker, Summary, Unread, increase};
use crate::commands::report::workload::{LoggedWorkload, Workloads, fold_browsers_into_their_drivers, owner_key};

static FINDINGS: LazyLock<Vec<&str>> = LazyLock::new(monitor_core::finding_actions);
/// These make a workload a leak, and are counted as that.
const LEAK_FINDINGS: [&str; 2] = ["workload-suspected", "workload-abandoned"];
const MOST_UNREAD_NAMED: usize = 10;
const NO_OWNER: &str = "unknown";

/// The findings that have the same action, program and origin.
#[derive(Default)]
struct Alike {
    count: u64,
    /// The most that each workload held.
    memory_bytes: BTreeMap<[String; 3], u64>,
}

#[derive(Default)]
pub struct Tally {
    summary: Summary,
    counted: HashSet<String>,
    workloads: Workloads,
    findings: BTreeMap<(&'static str, Text, Origin), Alike>,
    /// By workload and path. A dry run may name a profile again, and a real run may then remove it.
    would_remove: BTreeMap<([String; 3], String), u64>,
    removed: BTreeSet<([String; 3], String)>,
}

impl Tally {
    pub fn since(since: Option<SystemTime>) -> Tally {
        Tally { summary: Summary { since, ..Summary::default() }, ..Tally::default() }
    }

    pub fn count_file(&mut self) {
        self.summary.files += 1;
    }

    pub fn count_unread(&mut self, place: Place, file: &Text, cause: &str) {
        self.summary.unread_lines += 1;
        if self.summary.unread.len() < MOST_UNREAD_NAMED {
            let (is_element, place) = (place.element.is_some(), Text::new(format!("{place} of {file}")));
            self.summary.first_unread_line.get_or_insert_with(|| place.clone());
            self.summary.unread.push(Unread { place, cause: Text::new(cause), is_element });
        }
    }

    pub fn add(&mut self, record: &Record) {
        let action = record.action();
        // These add to no figure, and are too many to remember.
        let is_routine = matches!(action, "fork" | "exec" | "end" | "process-killed");
        if !is_routine && !record.id().is_empty() && !self.counted.insert(record.id().to_owned()) {
            return;
        }
        let is_in_period = self.is_in_period(record.time);
        if action.starts_with("workload-") {
            self.workloads.entry(workload_key(record)).or_default().add(record, is_in_period);
        }
        if !is_in_period {
            self.summary.earlier_events += 1;
            return;
        }
        self.summary.events += 1;
        self.summary.from = Some(self.summary.from.map_or(record.time, |from| from.min(record.time)));
        self.summary.to = self.summary.to.max(Some(record.time));
        match action {
            // What a forwarder missed was in the log, and each forwarder tells of it again.
            "events-lost" if record.own::<String>("/forwarder").is_some() => {}
            "events-lost" => increase(&mut self.summary.lost_events, record.amount("/count")),
            "profile-removed" => self.add_profile(record),
            _ if LEAK_FINDINGS.contains(&action) => {}
            _ => self.add_finding(record),
        }
    }

    fn is_in_period(&self, time: SystemTime) -> bool {
        self.summary.since.is_none_or(|since| time >= since)
    }

    fn add_profile(&mut self, record: &Record) {
        let (key, bytes) = ((workload_key(record), record.own("/path").unwrap_or_default()), record.amount("/bytes"));
        if record.is_dry_run() {
            let most = self.would_remove.entry(key).or_default();
            *most = bytes.max(*most);
        } else {
            self.removed.insert(key);
            self.summary.reclaimed.add_profile(bytes);
        }
    }

    fn add_finding(&mut self, record: &Record) {
        let Some(action) = FINDINGS.iter().copied().find(|finding| *finding == record.action()) else { return };
        let alike = self.findings.entry((action, Text::new(record.program()), Origin::of(record))).or_default();
        alike.count += 1;
        if let Some(bytes) = record.own::<u64>("/memory_bytes") {
            let most = alike.memory_bytes.entry(workload_key(record)).or_default();
            *most = bytes.max(*most);
        }
    }

    pub fn summarize(mut self, by: Option<By>) -> Summary {
        let mut names = UserNames::default();
        for workload in self.workloads.values() {
            names.learn(&workload.origin);
            self.summary.reclaimed.usage.add(workload.reaped.unwrap_or_default());
            self.summary.dry_run.usage.add(workload.would_reap().unwrap_or_default());
            self.summary.abandoned.add(workload.only_abandoned().unwrap_or_default());
            self.summary.idle.add(workload.only_idle().unwrap_or_default());
            self.summary.were_closing += u64::from(workload.was_closing);
        }
        for (_, bytes) in self.would_remove.iter().filter(|(key, _)| !self.removed.contains(key)) {
            self.summary.dry_run.add_profile(*bytes);
        }
        fold_browsers_into_their_drivers(&mut self.workloads);
        Summary { by, leakers: self.leakers(by, &mut names), findings: self.findings(by, &mut names), ..self.summary }
    }

    fn leakers(&self, by: Option<By>, names: &mut UserNames) -> Vec<Leaker> {
        let mut group_of = |workload: &LoggedWorkload| workload.origin.group(by, NO_OWNER, names);
        let mut rows = BTreeMap::<Group, Leaker>::new();
        let mut with_logged_starts = BTreeSet::new();
        for (key, workload) in &self.workloads {
            let group = group_of(workload);
            let driver = owner_key(key, workload).and_then(|owner| self.workloads.get(&owner));
            // Together they would be one leak, so they are one start.
            let is_part_of_driver = driver.is_some_and(|driver| driver.is_driver && group_of(driver) == group);
            let is_new = workload.started.is_some_and(|time| self.is_in_period(time)) && !is_part_of_driver;
            let leaker = rows.entry(group.clone()).or_default();
            // Each leak is among the starts, even if its own was before the period or is not in the log.
            leaker.started += u64::from(is_new || workload.leaked.is_some());
            workload.count_against(leaker);
            if workload.started.is_some() {
                with_logged_starts.insert(group);
            }
        }
        let mut leakers = Vec::new();
        for (group, leaker) in rows.into_iter().filter(|(_, leaker)| leaker.leaked > 0) {
            let started = if with_logged_starts.contains(&group) { leaker.started } else { 0 };
            leakers.push(Leaker { group, started, ..leaker });
        }
        leakers.sort_by_key(|leaker| Reverse((leaker.leaked, leaker.memory_bytes, leaker.flagged_memory_bytes)));
        leakers
    }

    fn findings(&self, by: Option<By>, names: &mut UserNames) -> Vec<Finding> {
        let mut rows = BTreeMap::new();
        for ((action, program, origin), alike) in &self.findings {
            let mut group = origin.group(by, program.as_str(), names);
            if by.is_none() {
                group.program = Some(program.clone());
            }
            let row =
                rows.entry((action, group.clone())).or_insert(Finding { action, group, count: 0, memory_bytes: 0 });
            row.count += alike.count;
            for bytes in alike.memory_bytes.values() {
                increase(&mut row.memory_bytes, *bytes);
            }
        }
        let mut findings: Vec<_> = rows.into_values().collect();
        findings.sort_by_key(|finding| Reverse(finding.count));
        findings
    }
}

fn workload_key(record: &Record) -> [String; 3] {
    let [host, boot] = record.host_and_boot().map(String::from);
    [host, boot, record.own("/workload/id").unwrap_or_default()]
}
