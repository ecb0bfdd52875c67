//! Where a workload's control channels are: its ports, and the sockets that were last found there.

use crate::messages::{ChannelPlan, KnownSockets};
use crate::prelude::*;
use crate::workload::Workload;

pub const MAX_PORTS: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Sockets {
    /// A port that it has closed stays here: a dying browser closes them before its end is known.
    ports: Vec<Port>,
    known: KnownSockets,
    changes: u64,
}

impl Workload {
    pub fn ports(&self) -> &[Port] {
        &self.sockets.ports
    }

    pub fn channel_plan(&self) -> ChannelPlan {
        let entry = self.entry();
        let main_listens = *entry.main_listens && self.main_ending.is_none() && self.members.contains(&self.id());
        ChannelPlan {
            servers: if main_listens { vec![self.id()] } else { self.members.iter().copied().collect() },
            // A helper's descriptors of those numbers are something else.
            control_fds: if self.is_leftovers() { Vec::new() } else { self.traits.control_fds.clone() },
            unix_listeners: !*entry.ignores_unix_clients,
            outbound: self.is_daemon(),
            ports: self.ports().iter().map(|port| port.number).collect(),
            known_sockets: self.sockets.known.clone(),
            socket_changes: self.sockets.changes,
            partial_downloads: (main_listens && self.is_browser()).then(|| Arc::clone(&entry.partial_downloads)),
        }
    }

    /// Until a read that begins after this has seen them all, every read walks the kernel's table.
    pub(crate) fn doubt_sockets(&mut self) {
        self.sockets.changes += 1;
    }

    pub(crate) fn set_sockets(&mut self, known: KnownSockets) {
        self.sockets.known = known;
    }

    /// False if there is no room.
    pub(super) fn add_port(&mut self, port: Port) -> bool {
        let has_room = self.ports().len() < MAX_PORTS;
        self.sockets.ports.extend(has_room.then_some(port));
        has_room
    }

    pub(super) fn as_peer(&self, port: Port) -> DeadPeer {
        let name = Text::new(&self.entry().name);
        DeadPeer { workload: self.id(), name, port: port.number, ending: self.main_ending.clone() }
    }
}
