//! What is known of a process that could be left behind, from the time when its starters still lived.

use crate::prelude::*;

/// A CI runner ends what has its own value of one of these, so a step changes or empties it to keep a process.
pub const COOKIES: [&str; 3] = ["RUNNER_TRACKING_ID", "JENKINS_NODE_COOKIE", "BUILD_ID"];

/// What is found by its behaviour, and not by the catalogue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum LeakClass {
    Server,
    Worker,
    Job,
}

impl LeakClass {
    pub const ALL: [LeakClass; 3] = [LeakClass::Server, LeakClass::Worker, LeakClass::Job];

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn rule(self) -> Rule {
        match self {
            LeakClass::Server => Rule::Server,
            LeakClass::Worker => Rule::Worker,
            LeakClass::Job => Rule::Job,
        }
    }
}

/// What a hand-off changes in procfs. Each means something only beside the traces of whoever started the process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traces {
    pub session: u32,
    /// A hash of its cgroups.
    pub cgroup: u64,
    pub ignores_hangup: bool,
    /// Bash puts the command that it runs in `_`.
    pub names_nohup: bool,
    pub keep_mark: bool,
    /// A hash of each of [`COOKIES`] that is set, or 0 if it is empty.
    pub cookies: [Option<u64>; 3],
}

/// The way from those who started a process down to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Descent {
    /// Nearest first: its wrappers and its owner or, for a job, its harnesses.
    pub starters: Vec<Party>,
    /// Why it is never reaped.
    pub spared_by: Option<Verdict>,
    /// The probes did not see every step.
    pub unseen: bool,
    /// Of the owner or the nearest harness. If that had ended already, they are its nearest live ancestor's.
    pub baseline: Traces,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobOrigin {
    pub descent: Descent,
    /// Those that a harness may have made for its own child.
    pub given_sessions: Vec<u32>,
    /// That child was a shell, whose session is no daemon's whatever becomes of the streams.
    pub through_shell: bool,
    /// Its shell had gone before it was first seen, and only its output leads to the harness.
    pub is_presumed: bool,
    /// It has had a client since its harness ended.
    pub was_used: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub id: ProcessId,
    /// The base name of its executable.
    pub name: Text,
    pub descent: Descent,
    /// The inodes of the channels from its starters on which it was seen waiting. With any, it is a server.
    pub inputs: Vec<u64>,
    /// When that was.
    pub seen_waiting: Option<Moment>,
    /// A runtime forked it, or spawned it as another of its kind.
    pub may_be_worker: bool,
    /// It or a descendant owned a workload when it lost its starter.
    pub owns_a_workload: bool,
    pub job: Option<JobOrigin>,
}

impl Origin {
    /// The first that it could be abandoned as.
    pub fn class(&self) -> Option<LeakClass> {
        match self {
            _ if !self.inputs.is_empty() => Some(LeakClass::Server),
            Origin { may_be_worker: true, .. } => Some(LeakClass::Worker),
            _ => (self.job.is_some() || self.owns_a_workload).then_some(LeakClass::Job),
        }
    }

    /// Adds what a later look has found. By then the tree may no longer lead to its starters, so those stay. `hand_off`
    /// is one that the process has made by itself.
    pub fn revised_by(&self, later: Origin, hand_off: Option<Verdict>) -> Origin {
        let mut origin = Origin { name: later.name, ..self.clone() };
        origin.may_be_worker |= later.may_be_worker;
        origin.job = origin.job.or(later.job);
        for descent in origin.job.iter_mut().map(|job| &mut job.descent).chain([&mut origin.descent]) {
            descent.spared_by = descent.spared_by.take().or(hand_off.clone());
        }
        origin
    }
}

/// What a workload that was found by its behaviour is, and what it holds besides memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OrphanFacts {
    /// None for one that only its parent suggests.
    pub class: Option<LeakClass>,
    pub ports: BTreeSet<u16>,
    pub gpus: BTreeSet<Text>,
}
