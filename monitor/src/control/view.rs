//! What the daemon tells its clients. `--json` prints these, so their field names are kept for ever.

use std::collections::{BTreeMap, BTreeSet};

use monitor_core::Selectors;
use monitor_core::domain::{LeakClass, ProcessId, Rule, Source, State, Text, WorkloadKind};
use serde::{Deserialize, Serialize};

use crate::report::Health;
use crate::report::problems::Problem;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: Text,
    pub pid: u32,
    pub uptime_ms: u64,
    /// There are no `problems`.
    pub healthy: bool,
    #[serde(default)]
    pub problems: Vec<Problem>,
    pub source: Source,
    pub degraded_because: Option<Text>,
    /// Of the workloads that no scope selects.
    pub dry_run: bool,
    /// In the order of the config.
    #[serde(default)]
    pub scopes: Vec<ScopeView>,
    /// All that has happened so far has been judged and acted on.
    #[serde(default)]
    pub caught_up: bool,
    /// Only root and the daemon's own user are told where the log goes and why it fails.
    pub log: Option<Health>,
    /// Why the ledger cannot be written, for the same callers.
    pub ledger_error: Option<Text>,
    /// What has not answered since its deadline passed, as far as the caller may see it.
    #[serde(default)]
    pub hung_reads: Vec<Text>,
    /// How much has been left behind or gone unseen since the start, on the whole host, by reason.
    #[serde(default)]
    pub given_up: BTreeMap<Text, u64>,
    pub processes: u64,
    pub workloads: BTreeMap<Text, u64>,
    pub open_findings: u64,
    /// The first of the open findings.
    pub findings: Vec<FindingView>,
    /// Newest first.
    pub recent_verdicts: Vec<RecentVerdict>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScopeView {
    pub name: Text,
    pub dry_run: bool,
    #[serde(flatten)]
    pub selectors: Selectors,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FindingView {
    /// The `event.action` that opened it.
    pub action: Text,
    pub subject: ProcessId,
    pub age_ms: u64,
    pub message: Text,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecentVerdict {
    pub workload: ProcessId,
    pub name: Text,
    pub outcome: Text,
    pub age_ms: u64,
    pub verdict: VerdictView,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VerdictView {
    pub rule: u8,
    pub name: Rule,
    /// How the owner or wrapper ended, if that led to the verdict.
    pub death: Option<Text>,
    pub evidence: Vec<Text>,
}

/// A process as a party to a workload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartyView {
    pub id: ProcessId,
    pub pid: u32,
    pub name: Text,
    /// What people call it. For another user's process it is only `name`.
    #[serde(default)]
    pub program: Text,
    #[serde(default)]
    pub user: Text,
    /// Absent for a client, and withheld when it is another user's.
    pub command_line: Option<Text>,
    pub alive: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkloadView {
    pub id: ProcessId,
    pub pid: u32,
    pub name: Text,
    pub kind: WorkloadKind,
    /// Of one that was found by its behaviour.
    #[serde(default)]
    pub class: Option<LeakClass>,
    /// The TCP ports that it listens on, or has.
    #[serde(default)]
    pub ports: BTreeSet<u16>,
    /// The device files, for one that was found by its behaviour.
    #[serde(default)]
    pub gpus: BTreeSet<Text>,
    pub uid: u32,
    /// Absent once it has ended, as are its age and idle time.
    pub state: Option<State>,
    /// Absent if none selects it, or that is not known yet.
    #[serde(default)]
    pub scope: Option<Text>,
    /// What decides its scope has not been read yet. That happens before any verdict.
    #[serde(default)]
    pub scope_pending: bool,
    /// A reap of it is, or would be, only logged.
    #[serde(default)]
    pub dry_run: bool,
    pub kept: bool,
    /// It is flagged as idle.
    #[serde(default)]
    pub idle: bool,
    pub age_ms: Option<u64>,
    pub idle_ms: Option<u64>,
    /// How long until `max_age` reaps it. Absent if it never will.
    pub max_age_in_ms: Option<u64>,
    pub members: Vec<ProcessId>,
    /// Proportional set size. The command measures it: that walks page tables, which is too slow for the daemon's loop.
    pub memory_bytes: Option<u64>,
    pub command_line: Text,
    pub owner: Option<PartyView>,
    pub profile: Option<Text>,
    pub profile_is_throwaway: bool,
    pub unit: Option<Text>,
    pub container_id: Option<Text>,
    pub pod_uid: Option<Text>,
    pub verdict: Option<VerdictView>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessView {
    pub id: ProcessId,
    pub pid: u32,
    pub uid: u32,
    pub name: Text,
    #[serde(default)]
    pub program: Text,
    pub command_line: Text,
    pub age_ms: u64,
    /// Who forked it. For a process that is older than the daemon, its parent when first seen.
    pub creator: Option<ProcessId>,
    /// The nearest of its creators that is alive and that the caller may see.
    pub living_ancestor: Option<ProcessId>,
    pub parent_pid: u32,
    pub workload: Option<ProcessId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Explanation {
    /// Absent for a process that belongs to none.
    pub workload: Option<WorkloadView>,
    /// From the oldest known creator down to the workload's main process, or to the process that was asked about.
    pub lineage: Vec<Ancestor>,
    pub clients: Vec<ClientView>,
    /// For the command, which takes it out before printing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<ChannelHint>,
    /// Oldest first.
    pub history: Vec<Happening>,
    pub outlook: Vec<Prospect>,
    /// For a process that no catalogue entry names: how its owner or a wrapper ended, if one has.
    #[serde(default)]
    pub left_by: Option<Text>,
    /// For the same: why it would be no leak even so.
    #[serde(default)]
    pub spared_by: Option<VerdictView>,
}

/// Where to look for a workload's clients.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChannelHint {
    pub servers: Vec<ProcessId>,
    pub control_fds: Vec<u32>,
    pub unix_listeners: bool,
    pub ports: Vec<u16>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Happening {
    /// The `event.action` that it was logged with.
    pub action: Text,
    pub age_ms: u64,
    pub message: Text,
}

/// The verdict that would follow if something came to pass.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prospect {
    pub condition: Text,
    /// Set where only time has to pass.
    pub due_in_ms: Option<u64>,
    pub reaps: bool,
    pub verdict: VerdictView,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ancestor {
    #[serde(flatten)]
    pub process: PartyView,
    pub role: Option<Role>,
    /// What the same process executed earlier, oldest first.
    pub earlier_programs: Vec<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Owner,
    Wrapper,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClientView {
    /// Absent for a remote peer, and for a holder that could not be found.
    pub holder: Option<PartyView>,
    pub channel: Text,
}
