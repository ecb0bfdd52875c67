//! Adds events up. Their order does not matter, and one that comes twice counts once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::LazyLock;
use std::time::SystemTime;

use monitor_core::domain::{Culprit, Death, Ending, Party, Rule, Text, signal_name};
use serde::Serialize;

use crate::commands::report::record::Record;

static FINDINGS: LazyLock<Vec<&str>> = LazyLock::new(monitor_core::finding_actions);
const SCRIPT_ENDINGS: [&str; 10] = [".js", ".mjs", ".cjs", ".ts", ".py", ".rb", ".php", ".pl", ".sh", ".jar"];

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub files: u64,
    pub events: u64,
    pub unread_lines: u64,
    pub first_unread_line: Option<Text>,
    #[serde(with = "humantime_serde")]
    pub from: Option<SystemTime>,
    #[serde(with = "humantime_serde")]
    pub to: Option<SystemTime>,
    /// What the daemon itself reported as missing from the log.
    pub lost_events: u64,
    /// The worst first.
    pub leakers: Vec<Leaker>,
    pub reclaimed: Reclaimed,
    /// What a dry run would have reclaimed.
    pub dry_run: Reclaimed,
    pub findings: Vec<Finding>,
}

#[derive(Debug, Default, Serialize)]
pub struct Leaker {
    pub program: Text,
    pub unit: Option<Text>,
    /// Workloads that it started, or zero if the log leaves starts out.
    pub started: u64,
    pub leaked: u64,
    pub reaped: u64,
    pub memory_bytes: u64,
    #[serde(with = "humantime_serde")]
    pub last: Option<SystemTime>,
    pub workloads: BTreeSet<Text>,
    pub causes: BTreeMap<Text, u64>,
}

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Reclaimed {
    pub workloads: u64,
    pub processes: u64,
    pub memory_bytes: u64,
    pub profiles: u64,
    pub disk_bytes: u64,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub action: &'static str,
    pub program: Text,
    pub unit: Option<Text>,
    pub count: u64,
}

/// What is known of one workload.
#[derive(Default)]
struct LoggedWorkload {
    names: BTreeSet<Text>,
    owner: Option<Text>,
    unit: Option<Text>,
    start_logged: bool,
    /// When it was first found to be left behind, and why.
    leak: Option<(SystemTime, Text)>,
    reaped_bytes: Option<u64>,
    /// It was reaped because its driver was, and so is part of that one's leak.
    driver: Option<String>,
}

#[derive(Default)]
pub struct Tally {
    summary: Summary,
    counted: HashSet<String>,
    /// By host, boot and id.
    workloads: BTreeMap<[String; 3], LoggedWorkload>,
    findings: BTreeMap<(&'static str, Text, Option<Text>), u64>,
}

impl Tally {
    pub fn count_file(&mut self) {
        self.summary.files += 1;
    }

    pub fn count_unread(&mut self, place: impl FnOnce() -> Text) {
        self.summary.unread_lines += 1;
        self.summary.first_unread_line.get_or_insert_with(place);
    }

    pub fn add(&mut self, record: &Record) {
        let action = record.action();
        // These add to no figure, and are too many to remember.
        let is_routine = matches!(action, "fork" | "exec" | "end" | "process-killed");
        if !is_routine && !record.id().is_empty() && !self.counted.insert(record.id().to_owned()) {
            return;
        }
        self.summary.events += 1;
        self.summary.from = Some(self.summary.from.map_or(record.time, |from| from.min(record.time)));
        self.summary.to = self.summary.to.max(Some(record.time));
        match action {
            "events-lost" => increase(&mut self.summary.lost_events, record, "/count"),
            "workload-started" => self.workload(record).start_logged = true,
            "workload-suspected" | "workload-abandoned" => self.workload(record).leaked(record),
            // The other rules that detach do so because someone still wants the browser.
            "workload-detached" if record.own("/rule") == Some(Rule::CleanExit.number()) => {
                self.workload(record).leaked(record);
            }
            "workload-reaped" => self.reaped(record),
            "profile-removed" => {
                let reclaimed = self.reclaimed(record);
                reclaimed.profiles += 1;
                increase(&mut reclaimed.disk_bytes, record, "/bytes");
            }
            _ => {
                if let Some(finding) = FINDINGS.iter().copied().find(|finding| *finding == action) {
                    *self.findings.entry((finding, Text::new(record.program()), record.own("/unit"))).or_default() += 1;
                }
            }
        }
    }

    fn reaped(&mut self, record: &Record) {
        let reclaimed = self.reclaimed(record);
        reclaimed.workloads += 1;
        increase(&mut reclaimed.processes, record, "/processes");
        increase(&mut reclaimed.memory_bytes, record, "/memory_bytes");
        let workload = self.workload(record);
        let ending = record.own("/death/ending");
        if let Some(Ending::Signalled { culprit: Culprit::Procwarden, .. }) = ending {
            workload.driver = record.own("/owner/id");
        }
        // An operator's order is no fault of the owner's.
        if record.own("/rule") != Some(Rule::Operator.number()) {
            workload.leaked(record);
        }
        if !is_dry_run(record) {
            workload.reaped_bytes = Some(record.own("/memory_bytes").unwrap_or(0));
        }
    }

    fn reclaimed(&mut self, record: &Record) -> &mut Reclaimed {
        if is_dry_run(record) { &mut self.summary.dry_run } else { &mut self.summary.reclaimed }
    }

    fn workload(&mut self, record: &Record) -> &mut LoggedWorkload {
        let [host, boot] = record.host_and_boot().map(String::from);
        let workload = self.workloads.entry([host, boot, record.own("/workload/id").unwrap_or_default()]).or_default();
        workload.names.extend(record.own::<Text>("/workload/name"));
        workload.owner = workload.owner.take().or_else(|| record.own("/owner").as_ref().map(program));
        workload.unit = workload.unit.take().or_else(|| record.own("/unit"));
        workload
    }

    fn fold_browsers_into_their_drivers(&mut self) {
        for key in self.workloads.keys().cloned().collect::<Vec<_>>() {
            let Some(driver) = self.workloads[&key].driver.clone().filter(|driver| *driver != key[2]) else {
                continue;
            };
            let [host, boot, _] = key.clone();
            if let Some(browser) = self.workloads.remove(&key) {
                match self.workloads.get_mut(&[host, boot, driver]) {
                    Some(driver) => driver.absorb(browser),
                    None => drop(self.workloads.insert(key, browser)),
                }
            }
        }
    }

    pub fn summarize(mut self) -> Summary {
        self.fold_browsers_into_their_drivers();
        let mut by_program = BTreeMap::new();
        for workload in self.workloads.into_values() {
            let program = workload.owner.unwrap_or_else(|| Text::new("unknown"));
            let leaker = (by_program.entry((program.clone(), workload.unit.clone()))).or_insert_with(|| Leaker {
                program,
                unit: workload.unit,
                ..Leaker::default()
            });
            leaker.started += u64::from(workload.start_logged);
            let Some((time, cause)) = workload.leak else { continue };
            leaker.leaked += 1;
            leaker.reaped += u64::from(workload.reaped_bytes.is_some());
            leaker.memory_bytes = leaker.memory_bytes.saturating_add(workload.reaped_bytes.unwrap_or(0));
            leaker.last = leaker.last.max(Some(time));
            leaker.workloads.extend(workload.names);
            *leaker.causes.entry(cause).or_default() += 1;
        }
        let mut leakers: Vec<_> = by_program.into_values().filter(|leaker| leaker.leaked > 0).collect();
        leakers.sort_by_key(|leaker| Reverse((leaker.leaked, leaker.memory_bytes)));
        let mut findings = Vec::new();
        for ((action, program, unit), count) in self.findings {
            findings.push(Finding { action, program, unit, count });
        }
        findings.sort_by_key(|finding| Reverse(finding.count));
        Summary { leakers, findings, ..self.summary }
    }
}

impl LoggedWorkload {
    fn absorb(&mut self, browser: LoggedWorkload) {
        self.names.extend(browser.names);
        self.reaped_bytes = self.reaped_bytes.map(|own| own.saturating_add(browser.reaped_bytes.unwrap_or(0)));
    }

    fn leaked(&mut self, record: &Record) {
        if self.leak.as_ref().is_none_or(|(first, _)| record.time < *first) {
            self.leak = Some((record.time, Text::new(cause(record))));
        }
    }
}

fn increase(total: &mut u64, record: &Record, pointer: &str) {
    *total = total.saturating_add(record.own(pointer).unwrap_or(0));
}

fn is_dry_run(record: &Record) -> bool {
    record.own("/dry_run") == Some(true)
}

/// "node" alone would not say whom to tell. The first release logged no `program`, so there the script is looked for.
fn program(owner: &Party) -> Text {
    if !owner.program.is_empty() {
        return owner.program.clone();
    }
    let is_script = |word: &&str| {
        !word.starts_with('-') && !word.contains("://") && SCRIPT_ENDINGS.iter().any(|ending| word.ends_with(ending))
    };
    match owner.command_line.as_str().split(' ').skip(1).find(is_script) {
        Some(script) => Text::new(format!("{} {}", owner.name, script.rsplit('/').next().unwrap_or(script))),
        None => owner.name.clone(),
    }
}

/// Without pids, so that like causes add up.
fn cause(record: &Record) -> String {
    if let Some(death) = record.own::<Death>("/death") {
        let who = if death.is_wrapper { format!("its wrapper {}", death.process.known_as()) } else { "it".to_owned() };
        return match death.ending {
            Ending::Signalled { signal, culprit: Culprit::Process(sender) } => {
                format!("{who} was killed by {} from {}", signal_name(signal), sender.known_as())
            }
            ending => format!("{who} {ending}"),
        };
    }
    let number = record.own("/rule").unwrap_or(0);
    let known = [
        (Rule::MaxAge, "the workload outlived max_age"),
        (Rule::OwnerDied, "the other end of the control pipe closed"),
        (Rule::DeadDaemon, "a sweep found that its agent-browser daemon was gone"),
        (Rule::DetachedIdle, "the workload was left running and went unused"),
        (Rule::DaemonIdle, "the agent-browser daemon went unused"),
        (Rule::Suspected, "a sweep found the workload with no owner"),
        (Rule::Leftovers, "the main process ended and left helpers behind"),
    ];
    (known.into_iter().find(|(rule, _)| rule.number() == number))
        .map_or_else(|| format!("rule {number}"), |(_, cause)| cause.to_owned())
}
