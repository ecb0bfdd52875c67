//! Control ports of live and ended workloads: who connects to them, and who keeps knocking at a dead one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use monitor_common::Port;

use crate::model::identity::{Moment, ProcessId};
use crate::model::workload::Workload;
use crate::policy::findings::RECONNECT_LOOP;
use crate::policy::{Action, Timer, Warden};
use crate::report::event::{DeadPeer, Detail};
use crate::report::redact::Text;

const MAX_PORTS_PER_WORKLOAD: usize = 8;
const MAX_FORMER: usize = 1024;
const MAX_DIALLERS: usize = 256;
const LOOP_LENGTH: u64 = 10;
/// A client that has not tried for this long has given up.
const GIVEN_UP_AFTER: Duration = Duration::from_mins(5);
/// A launcher polls the port of a browser that it has just started.
const STARTING_FOR: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Ports {
    /// Two can listen on one number, at different addresses.
    live: BTreeSet<(Port, ProcessId)>,
    /// Oldest first.
    former: VecDeque<(Port, DeadPeer)>,
    /// By client.
    refusals: BTreeMap<ProcessId, Refusals>,
}

#[derive(Clone, Copy, Debug)]
struct Refusals {
    port: Port,
    count: u64,
    last: Moment,
}

impl Ports {
    fn listeners(&self, port: Port) -> Vec<ProcessId> {
        self.live.range((port, ProcessId::MIN)..=(port, ProcessId::MAX)).map(|(_, id)| *id).collect()
    }
}

impl Warden {
    pub(super) fn set_ports(&mut self, id: ProcessId, ports: &[Port]) {
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        // A port that it has closed stays its own: a dying browser closes them before its end is known.
        let unknown: Vec<Port> = ports.iter().copied().filter(|port| !workload.ports.contains(port)).collect();
        let room = MAX_PORTS_PER_WORKLOAD - workload.ports.len();
        for port in unknown.iter().take(room) {
            workload.ports.push(*port);
            workload.visits.note_new_port(self.now);
            self.ports.live.insert((*port, id));
            self.actions.push(Action::WatchPort(*port));
        }
        // Whoever connected to it so far went unheard.
        if !unknown.is_empty() {
            self.used(id, self.now);
            self.doubt_sockets(id);
        }
        if !unknown.is_empty() && room > 0 && self.mode.with_probes {
            // So a trial that has found the port only now looks again.
            self.workloads.entry(id).and_modify(|workload| workload.last_accept = self.now);
            self.set_timer(Duration::ZERO, Timer::Refresh(id));
        }
    }

    pub(super) fn retire_ports(&mut self, workload: &Workload) {
        for port in &workload.ports {
            self.ports.live.remove(&(*port, workload.id()));
            self.ports.former.retain(|(former, _)| former != port);
            self.ports.former.push_back((*port, peer(workload, *port)));
            if self.ports.former.len() > MAX_FORMER
                && let Some((oldest, _)) = self.ports.former.pop_front()
                && self.ports.listeners(oldest).is_empty()
            {
                self.actions.push(Action::UnwatchPort(oldest));
            }
        }
    }

    /// The workload that listens there, or last did. One that has ended is preferred, since it explains more.
    pub(super) fn peer_at(&self, port: Port) -> Option<DeadPeer> {
        let live = self.ports.listeners(port).last().and_then(|id| self.workloads.get(id)).map(|it| peer(it, port));
        let former = || self.ports.former.iter().find(|(former, _)| *former == port);
        match live {
            Some(peer) if peer.ending.is_some() => Some(peer),
            _ => former().map(|(_, peer)| peer.clone()).or(live),
        }
    }

    pub(super) fn accepted(&mut self, at: Moment, port: Port) {
        let listeners = self.ports.listeners(port);
        // Another program has taken the port.
        if listeners.is_empty() {
            self.actions.push(Action::UnwatchPort(port));
        }
        for id in listeners {
            if let Some(workload) = self.workloads.get_mut(&id) {
                workload.last_accept = at;
                workload.visits.note_accepted(at);
            }
            self.used(id, at);
            self.doubt_sockets(id);
            self.refresh_soon(id);
        }
        self.end_refusals(|refusals| refusals.port == port);
    }

    pub(super) fn dialled(&mut self, at: Moment, client: ProcessId, port: Port, refused: bool) {
        if !refused {
            for id in self.ports.listeners(port) {
                self.note_caller(id, at, client);
                let Some(workload) = self.workloads.get_mut(&id) else { continue };
                workload.diallers.insert(client);
                if workload.diallers.len() > MAX_DIALLERS {
                    workload.diallers.retain(|id| self.table.get(*id).is_some());
                }
            }
            return;
        }
        let is_starting = |workload: &Workload| {
            workload.ports.is_empty()
                && workload.main_ending.is_none()
                && self.now.since(workload.started) < STARTING_FOR
                && self.table.get(client).is_some_and(|process| process.context.uid == workload.main.uid)
                && !workload.is_piped_browser()
        };
        let Some(peer) = self.peer_at(port).filter(|peer| peer.ending.is_some()) else { return };
        if self.table.get_live(client).is_none() || self.workloads.values().any(is_starting) {
            return;
        }
        let refusals = self.ports.refusals.entry(client).or_insert(Refusals { port, count: 0, last: self.now });
        *refusals = Refusals { port, count: refusals.count + 1, last: self.now };
        let count = refusals.count;
        if count >= LOOP_LENGTH {
            let message = format!("{} has been refused {count} times in a row at {peer}", self.table.party(client));
            self.raise(self.event(Detail::ReconnectLoop { count, peer }, self.table.subject(client), message));
        }
    }

    /// Whether it, or an ancestor below the owner, made a connection of its own.
    pub(super) fn dialled_by_itself(&self, workload: &Workload, client: ProcessId, owner: ProcessId) -> bool {
        let line = [client].into_iter().chain(self.table.ancestors(client));
        line.take_while(|id| *id != owner).any(|id| workload.diallers.contains(&id))
    }

    pub(super) fn review_refusals(&mut self) {
        let now = self.now;
        self.end_refusals(|refusals| now.since(refusals.last) >= GIVEN_UP_AFTER);
    }

    fn end_refusals(&mut self, are_over: impl Fn(&Refusals) -> bool) {
        let over = self.ports.refusals.iter().filter(|(_, refusals)| are_over(refusals));
        for client in over.map(|(client, _)| *client).collect::<Vec<ProcessId>>() {
            self.forget_client(client);
        }
    }

    pub(super) fn forget_client(&mut self, client: ProcessId) {
        if self.ports.refusals.remove(&client).is_some() {
            self.clear(RECONNECT_LOOP, client);
        }
    }
}

fn peer(workload: &Workload, port: Port) -> DeadPeer {
    DeadPeer {
        workload: workload.id(),
        name: Text::new(&workload.traits.entry.name),
        port: port.number as u16,
        ending: workload.main_ending.clone(),
    }
}
