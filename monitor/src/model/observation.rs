//! Everything that the policy learns about the world comes as one of these.

use std::sync::Arc;

use monitor_common::Port;

use crate::model::identity::{Moment, ProcessId};
use crate::model::image::Image;
use crate::model::inspection::Inspection;
use crate::model::survey::Survey;
use crate::report::redact::Command;

#[derive(Clone, Copy, Debug)]
pub struct Context {
    pub parent_pid: u32,
    pub uid: u32,
    pub cgroup_id: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Sender {
    Process(ProcessId),
    Kernel,
    OutsideScope,
}

#[derive(Debug)]
pub enum Observation {
    Forked {
        child: ProcessId,
        creator: Option<ProcessId>,
        context: Context,
    },
    /// `command` is the whole command line, when every exec is logged. The image keeps only its start.
    Executed {
        id: ProcessId,
        parent: Option<ProcessId>,
        context: Context,
        image: Arc<Image>,
        command: Option<Arc<Command>>,
    },
    /// `status` is as wait(2) gives it.
    Exited {
        id: ProcessId,
        status: Option<u16>,
        context: Option<Context>,
    },
    /// When `fatal`, the process can no longer do anything but die, though it may hold its descriptors a while.
    Signalled {
        target: ProcessId,
        signal: u8,
        sender: Sender,
        fatal: bool,
    },
    OomKilled(ProcessId),
    Listening(ProcessId),
    Accepted(Port),
    Dialled {
        client: ProcessId,
        port: Port,
        refused: bool,
    },
    /// Marks the place in the stream where this many records are missing.
    Lost(u64),
    Swept(Snapshot),
    SweepFailed,
    Inspected(Box<Inspection>),
    Surveyed(Survey),
    Removed {
        workload: ProcessId,
        outcome: Removal,
    },
}

/// Every live process in scope. Whatever the probes saw while it was taken must be observed first.
#[derive(Debug)]
pub struct Snapshot {
    pub began: Moment,
    pub processes: Vec<Sighting>,
}

#[derive(Debug)]
pub struct Sighting {
    pub id: ProcessId,
    pub parent_pid: u32,
    pub session: u32,
    pub uid: u32,
    /// None for a kernel thread, and for a process that is `exiting`, `unresponsive` or in the middle of an exec.
    pub image: Option<Arc<Image>>,
    /// The probes may or may not have reported its exit yet.
    pub exiting: bool,
    /// Reading its memory hangs.
    pub unresponsive: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Removal {
    /// `path` is the profile's, or the singleton directory's if only that was left.
    Done { path: String, bytes: u64, inodes: u64 },
    /// It is gone already, or is no longer the same directory.
    Nothing,
    /// A live process uses it, or the attempt failed.
    TryAgain(String),
}
