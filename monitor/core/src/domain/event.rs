//! The one typed event. Every string in it is a [`Text`], so an encoder never sees a credential.

use strum::VariantArray;

use crate::prelude::*;

#[derive(Clone, Debug)]
pub struct Event {
    pub at: Moment,
    pub detail: Detail,
    /// A sentence for a person. Empty for `fork`, `exec` and `end`.
    pub message: Text,
    pub subject: Option<Subject>,
    pub workload: Option<WorkloadFacts>,
    pub verdict: Option<Verdict>,
    pub scope: Option<Text>,
    /// Nothing was signalled or removed, whatever the action says.
    pub dry_run: bool,
}

impl Event {
    pub fn new(at: Moment, detail: Detail, message: impl AsRef<[u8]>) -> Event {
        Event {
            at,
            detail,
            message: Text::new(message),
            subject: None,
            workload: None,
            verdict: None,
            scope: None,
            dry_run: false,
        }
    }

    pub fn with_subject(self, subject: Option<Subject>) -> Event {
        Event { subject, ..self }
    }

    pub fn with_verdict(self, verdict: Verdict) -> Event {
        Event { verdict: Some(verdict), ..self }
    }
}

/// The process that an event is about.
#[derive(Clone, Debug)]
pub struct Subject {
    pub id: ProcessId,
    /// 0 when the parent is outside the daemon's PID namespace.
    pub parent_pid: u32,
    /// Who forked it, whatever reparenting has done since.
    pub creator: Option<ProcessId>,
    pub uid: u32,
    pub command: Arc<Command>,
    /// Its cgroup v2 id. Only the probes know it.
    pub cgroup_id: Option<u64>,
    pub placement: Option<Arc<Placement>>,
}

impl Subject {
    /// A process of which only this much is still known.
    pub fn remembered(party: &Party, uid: u32) -> Subject {
        let command =
            Command { executable: party.name.clone(), args: vec![party.command_line.clone()], truncated: false };
        Subject {
            id: party.id,
            parent_pid: 0,
            creator: None,
            uid,
            command: Arc::new(command),
            cgroup_id: None,
            placement: None,
        }
    }

    pub fn party(&self) -> Party {
        Party::new(self.id, &self.command)
    }
}

pub const CONTAINER_ID_DIGITS: usize = 64;

/// What a process's cgroup says about where it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub cgroup: Text,
    /// The systemd service or scope.
    pub unit: Option<Text>,
    pub container_id: Option<Text>,
    pub pod_uid: Option<Text>,
    /// It was read in a cgroup namespace that hides the first parts of the path.
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    pub is_partial: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WorkloadKind {
    Browser,
    Driver,
    #[default]
    Other,
}

#[derive(Clone, Debug)]
pub struct WorkloadFacts {
    pub id: ProcessId,
    /// The catalogue's name for it, such as `chromium`.
    pub name: Text,
    pub kind: WorkloadKind,
    pub class: Option<LeakClass>,
    pub owner: Option<Party>,
    /// The end of the owner or wrapper that led to this event.
    pub death: Option<Death>,
    pub profile: Option<Text>,
    pub scope: Option<Text>,
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    Ebpf,
    Procfs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum LossStage {
    /// The kernel's ring buffer, or the process table, was full.
    Probes,
    /// The log could not be written fast enough, or at all.
    Log,
    /// They were in the log, and were gone from it before a forwarder got to them.
    Forwarder,
}

/// Why procwarden has left something that it would otherwise have dealt with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, IntoStaticStr, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Obstacle {
    RemovalFailed,
    TooManyProfiles,
    ProfileUnknown,
    TooManyWrappers,
    TooManyFindings,
    ClientsUnknown,
    UseUnknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Symptom {
    Stopped,
    ChannelUnread,
    Spinning,
}

/// The workload that used to listen where a socket points.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DeadPeer {
    pub workload: ProcessId,
    pub name: Text,
    pub port: u16,
    /// Absent while it still runs.
    pub ending: Option<Ending>,
}

impl fmt::Display for DeadPeer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "port {} of {} (pid {})", self.port, self.name, self.workload.pid)?;
        if let Some(ending) = &self.ending { write!(formatter, ", which {ending}") } else { Ok(()) }
    }
}

/// What happened. The variant's name is `event.action`; its fields go under `procwarden`.
#[derive(Clone, Debug, Serialize, IntoStaticStr)]
#[serde(untagged)]
#[strum(serialize_all = "kebab-case")]
pub enum Detail {
    MonitorStarted {
        source: Source,
        degraded: bool,
        degraded_because: Option<Text>,
        processes: usize,
    },
    MonitorStopped {},
    EventsLost {
        count: u64,
        stage: LossStage,
        #[serde(skip_serializing_if = "Option::is_none")]
        forwarder: Option<Text>,
    },
    /// Subject: the process that was being read, if there is one.
    ReadTimedOut {
        what: Text,
    },
    /// `count` is how many profiles, workloads or findings that concerns.
    GaveUp {
        because: Obstacle,
        count: u64,
    },
    /// Subject: the owner or wrapper that ended.
    OwnerDied {},
    /// `memory_bytes` is anonymous resident memory just before the signal.
    ProcessKilled {
        signal: Text,
        age_ms: u64,
        memory_bytes: u64,
    },
    /// `reaction_us` runs from the owner's death to the first signal. `unkillable` are pids stuck in the kernel.
    /// `was_closing` is for a browser that would have gone by itself in a moment, and so was no leak.
    WorkloadReaped {
        processes: usize,
        memory_bytes: u64,
        reaction_us: Option<u64>,
        unkillable: Vec<u32>,
        was_closing: bool,
    },
    WorkloadDetached {},
    WorkloadSuspected {},
    /// `gpus` are the device files that it has open.
    WorkloadAbandoned {
        processes: usize,
        memory_bytes: u64,
        ports: BTreeSet<u16>,
        gpus: BTreeSet<Text>,
    },
    WorkloadIdle {
        idle_ms: u64,
        processes: usize,
        memory_bytes: Option<u64>,
        executable_replaced: bool,
    },
    ProfileRemoved {
        path: Text,
        bytes: u64,
        inodes: u64,
    },
    BrowserCrashed {
        ending: Ending,
    },
    BrowserWedged {
        symptom: Symptom,
        executable_replaced: bool,
    },
    /// Subject: the owner.
    CrashLoop {
        count: u64,
    },
    /// Subject: the client.
    ReconnectLoop {
        count: u64,
        peer: DeadPeer,
    },
    /// Subject: the parent. `pid_headroom` is how many more processes fit under the tightest pid limit.
    ZombieFound {
        count: u64,
        programs: Vec<Text>,
        pid_headroom: Option<u64>,
        advice: Text,
    },
    /// Subject: the holder. `descriptor_headroom` is how many more descriptors it may open.
    CloseWaitFound {
        count: u64,
        descriptor_headroom: Option<u64>,
        peers: Vec<DeadPeer>,
    },
    /// `finding` is the action that opened it, with the same subject. `count` is its last count.
    FindingCleared {
        finding: &'static str,
        count: Option<u64>,
    },
    WorkloadStarted {},
    WorkloadEnded {
        ending: Ending,
        age_ms: u64,
    },
    Fork {},
    Exec {},
    End {
        ending: Ending,
    },
}

/// What sort of news an event is. This decides at which level it is logged, and whether it is an alert.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// It asks for a person's attention, or records that procwarden reaped something.
    Alert,
    Notice,
    /// The start or end of a workload.
    Workload,
    /// A fork, an exec or an exit.
    Process,
}

impl Detail {
    pub fn action(&self) -> &'static str {
        self.into()
    }

    pub fn class(&self) -> Class {
        match self {
            Detail::Fork {} | Detail::Exec {} | Detail::End { .. } => Class::Process,
            Detail::WorkloadStarted {} | Detail::WorkloadEnded { .. } => Class::Workload,
            Detail::MonitorStarted { .. }
            | Detail::MonitorStopped {}
            | Detail::EventsLost { .. }
            | Detail::ReadTimedOut { .. }
            | Detail::GaveUp { .. }
            | Detail::OwnerDied {}
            | Detail::ProcessKilled { .. }
            | Detail::WorkloadDetached {}
            | Detail::ProfileRemoved { .. }
            | Detail::FindingCleared { .. } => Class::Notice,
            _ => Class::Alert,
        }
    }

    /// Of a finding that counts something.
    pub fn count(&self) -> Option<u64> {
        match self {
            Detail::CrashLoop { count }
            | Detail::ReconnectLoop { count, .. }
            | Detail::ZombieFound { count, .. }
            | Detail::CloseWaitFound { count, .. } => Some(*count),
            _ => None,
        }
    }
}

impl Obstacle {
    pub const ALL: &[Obstacle] = Obstacle::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The daemon's state in numbers, for metrics and `status`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gauges {
    /// Every state, with zero for those that no workload is in.
    pub workloads_by_state: Vec<(String, u64)>,
    pub processes: u64,
    /// Live processes, and the dead ones kept for provenance.
    pub table_size: u64,
    pub zombies: u64,
    pub close_wait_sockets: u64,
    pub open_findings: u64,
    pub hung_reads: u64,
    /// With one that has no name, for the workloads that no scope selects.
    pub scopes: Vec<ScopeGauges>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScopeGauges {
    pub name: Option<Text>,
    pub dry_run: bool,
    /// By the name of each state that a workload is in.
    pub by_state: BTreeMap<String, Holding>,
    /// Those that are flagged as idle.
    pub idle: Holding,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    pub workloads: u64,
    pub memory_bytes: u64,
}
