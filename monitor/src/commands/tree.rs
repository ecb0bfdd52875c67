//! `procwarden tree`

use std::collections::BTreeSet;

use anyhow::Result;
use monitor_core::domain::{ProcessId, State};
use serde::Serialize;

use crate::commands::output::{BAD, FAINT, GOOD, NOTABLE, paint, titles};
use crate::commands::{Query, memory, outline, wording};
use crate::control::client::Client;
use crate::control::protocol::Request;
use crate::control::view::{ProcessView, WorkloadView};

pub const COLUMNS: [&str; 7] = ["OWNER AND WORKLOAD", "ID", "STATE", "AGE", "IDLE", "PROCS", "MEMORY"];

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Show every process, under the process that created it
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    query: Query,
}

#[derive(Serialize)]
struct Tree {
    workloads: Vec<WorkloadView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    processes: Option<Vec<ProcessView>>,
}

/// An owner, or a workload.
pub struct Row<'a> {
    pub id: ProcessId,
    pub label: String,
    pub workload: Option<&'a WorkloadView>,
}

impl Row<'_> {
    /// In the order of [`COLUMNS`].
    pub fn cells(&self) -> [String; 7] {
        let Some(workload) = self.workload else {
            let mut cells: [String; 7] = Default::default();
            cells[0].clone_from(&self.label);
            return cells;
        };
        [
            self.label.clone(),
            workload.id.to_string(),
            wording::state(workload).to_owned(),
            wording::or_unknown(workload.age_ms, wording::span),
            wording::or_unknown(workload.idle_ms, wording::span),
            workload.members.len().to_string(),
            wording::or_unknown(workload.memory_bytes, wording::size),
        ]
    }
}

pub fn run(options: &Options) -> Result<()> {
    let client = &options.query.client;
    let processes = || client.ask_for_all(|after| Request::Processes { after });
    let tree = Tree { workloads: workloads(client)?, processes: options.all.then(processes).transpose()? };
    options.query.style.show(&tree, |tree| match &tree.processes {
        None => describe_workloads(&tree.workloads),
        Some(processes) => describe_processes(processes),
    })
}

/// With their memory measured.
pub fn workloads(client: &Client) -> Result<Vec<WorkloadView>> {
    let mut workloads = client.ask_for_all(|after| Request::Workloads { after })?;
    workloads.iter_mut().for_each(memory::measure);
    Ok(workloads)
}

/// Each workload under its owner. A driver is both.
pub fn rows(workloads: &[WorkloadView]) -> Vec<Row<'_>> {
    let mut listed: BTreeSet<_> = workloads.iter().map(|workload| workload.id).collect();
    let mut unordered = Vec::new();
    let mut nodes = Vec::new();
    for workload in workloads {
        if let Some(owner) = workload.owner.as_ref().filter(|owner| listed.insert(owner.id)) {
            unordered.push(Row { id: owner.id, label: wording::party(owner), workload: None });
            nodes.push((owner.id, None));
        }
        unordered.push(Row { id: workload.id, label: workload.name.to_string(), workload: Some(workload) });
        nodes.push((workload.id, workload.owner.as_ref().map(|owner| owner.id)));
    }
    let with_branch =
        |(index, branch): (usize, String)| Row { label: branch + &unordered[index].label, ..unordered[index] };
    outline::draw(&nodes).into_iter().map(with_branch).collect()
}

pub fn memory_held(workloads: &[WorkloadView]) -> u64 {
    workloads.iter().filter_map(|workload| workload.memory_bytes).sum()
}

pub fn totals(workloads: &[WorkloadView]) -> String {
    let processes: usize = workloads.iter().map(|workload| workload.members.len()).sum();
    format!(
        "{}, {}, {}",
        wording::count(workloads.len() as u64, "workload"),
        wording::count(processes as u64, "process"),
        wording::size(memory_held(workloads))
    )
}

pub fn colour_of(workload: &WorkloadView) -> anstyle::Style {
    match workload.state {
        None => FAINT,
        Some(State::Reaping | State::Condemned) => BAD,
        Some(State::Detached | State::Suspected | State::Abandoned) if !workload.kept => NOTABLE,
        Some(_) => GOOD,
    }
}

fn describe_workloads(workloads: &[WorkloadView]) -> Vec<String> {
    if workloads.is_empty() {
        let scope = if nix::unistd::geteuid().is_root() { "" } else { " of yours; root sees everyone's" };
        return vec![format!("No workloads{scope}.")];
    }
    let mut lines = vec![titles(&COLUMNS.join("\t"))];
    for row in rows(workloads) {
        let mut cells = row.cells();
        if let Some(workload) = row.workload {
            cells[2] = paint(colour_of(workload), &cells[2]);
        }
        lines.push(cells.join("\t"));
    }
    lines.extend([String::new(), totals(workloads)]);
    let due = || workloads.iter().filter_map(|workload| workload.max_age_in_ms);
    if let Some(first) = due().min() {
        lines.push(format!("max_age will reap {} of them, the first in {}", due().count(), wording::span(first)));
    }
    lines
}

fn describe_processes(processes: &[ProcessView]) -> Vec<String> {
    let nodes: Vec<_> = processes.iter().map(|process| (process.id, process.living_ancestor)).collect();
    let mut lines = vec![titles("PID\tPPID\tUID\tAGE\tWORKLOAD\tPROGRAM\tCOMMAND LINE")];
    for (index, branch) in outline::draw(&nodes) {
        let process = &processes[index];
        let workload = process.workload.as_ref().map_or_else(|| wording::UNKNOWN.into(), ProcessId::to_string);
        lines.push(format!(
            "{}\t{}\t{}\t{}\t{workload}\t{branch}{}\t{}",
            process.pid,
            process.parent_pid,
            process.uid,
            wording::span(process.age_ms),
            wording::program(&process.program, &process.name),
            paint(FAINT, &process.command_line)
        ));
    }
    lines
}
