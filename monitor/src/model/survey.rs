//! The periodic check: activity of workloads, zombies, and sockets in CLOSE_WAIT.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use monitor_common::Port;

use crate::model::identity::{Moment, ProcessId};
use crate::model::inspection::{ChannelPlan, KnownSockets, Throwaway};
use crate::report::event::Placement;
use crate::report::redact::Text;

#[derive(Clone, Debug)]
pub struct SurveyRequest {
    /// In order of pid. Whatever else procfs lists may be a zombie.
    pub live: Vec<ProcessId>,
    pub workloads: Vec<VitalsRequest>,
    /// Inodes of sockets in CLOSE_WAIT.
    pub find_holders_of: Vec<u64>,
    /// Profiles that wait for removal, by workload. Most are removed by their launchers.
    pub litter: Vec<(ProcessId, Throwaway)>,
    /// Without probes a brief connection leaves no trace but its TIME_WAIT, and a new listener none at all.
    pub without_probes: bool,
}

#[derive(Clone, Debug)]
pub struct VitalsRequest {
    pub workload: ProcessId,
    pub members: Vec<u32>,
    pub plan: ChannelPlan,
    /// Its life hangs on its clients being seen, and the kernel can skip a probe that would interrupt itself.
    pub is_detached: bool,
    pub socket_directory: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub vitals: Vec<Vitals>,
    /// None where it could not be found out, which neither raises nor clears a finding.
    pub zombies: Option<Vec<ZombieBrood>>,
    pub close_waits: Option<Vec<CloseWait>>,
    pub holders: Vec<(u64, Option<Arc<SocketHolder>>)>,
    pub vanished_litter: Vec<ProcessId>,
}

#[derive(Clone, Debug)]
pub struct Vitals {
    pub workload: ProcessId,
    pub stopped: bool,
    pub executable_replaced: bool,
    /// Of the members that are alive now.
    pub cpu: Duration,
    /// None if it could not be read.
    pub activity: Option<Activity>,
}

#[derive(Clone, Debug, Default)]
pub struct Activity {
    pub ports: Vec<Port>,
    pub sockets: KnownSockets,
    pub connections: Vec<Connection>,
    pub pipe: Option<PipeActivity>,
    pub unix_clients: usize,
    pub is_downloading: bool,
    pub newest_socket_file: Option<Moment>,
}

impl Activity {
    pub fn has_client(&self) -> bool {
        self.unix_clients > 0
            || self.pipe.is_some_and(|pipe| !pipe.peer_gone)
            || self.connections.iter().any(|connection| connection.open && !connection.outbound)
    }
}

/// Counters of one control connection, in the direction that commands travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    pub client: SocketAddr,
    pub open: bool,
    /// The workload is the client here.
    pub outbound: bool,
    pub command_bytes: u64,
    pub command_segments: u64,
    pub reply_bytes: u64,
    pub unread_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PipeActivity {
    /// None if the program has no thread that does nothing but read the pipe.
    pub read_bytes: Option<u64>,
    pub unread_bytes: u64,
    pub peer_gone: bool,
}

#[derive(Clone, Debug)]
pub struct ZombieBrood {
    pub parent_pid: u32,
    /// It is pid 1 of a PID namespace, and so inherits every orphan there.
    pub parent_is_namespace_init: bool,
    pub placement: Option<Placement>,
    pub pid_headroom: Option<u64>,
    pub zombies: Vec<(ProcessId, Text)>,
}

#[derive(Clone, Copy, Debug)]
pub struct CloseWait {
    pub inode: u64,
    /// Set when the peer was on this host.
    pub peer: Option<Port>,
}

#[derive(Clone, Debug)]
pub struct SocketHolder {
    pub id: ProcessId,
    pub descriptor_headroom: Option<u64>,
    pub placement: Option<Placement>,
}
