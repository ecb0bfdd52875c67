//! Sockets whose peer hung up long ago. Their holders are flagged and never signalled.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use monitor_common::Port;

use crate::model::identity::{Moment, ProcessId};
use crate::model::survey::{CloseWait, SocketHolder};
use crate::model::table::Process;
use crate::policy::Warden;
use crate::policy::findings::CLOSE_WAIT;
use crate::report::event::{DeadPeer, Detail, Event, Subject};

const MAX_SOCKETS: usize = 65_536;
const MAX_PEERS_NAMED: usize = 8;

/// By inode.
pub type Sockets = BTreeMap<u64, Socket>;

#[derive(Debug)]
pub struct Socket {
    since: Moment,
    peer: Option<Port>,
    holder: Holder,
}

#[derive(Debug)]
enum Holder {
    NotSought,
    OutsideScope,
    Found(Arc<SocketHolder>),
}

impl Warden {
    /// Finding a holder means reading every descriptor in scope, so it is done once, when the socket is old enough.
    pub(super) fn close_waits_without_holder(&self) -> Vec<u64> {
        let is_wanted = |socket: &Socket| {
            self.now.since(socket.since) >= self.settings.close_wait_after
                && match &socket.holder {
                    Holder::NotSought => true,
                    Holder::OutsideScope => false,
                    Holder::Found(holder) => self.table.get_live(holder.id).is_none(),
                }
        };
        self.close_waits.iter().filter_map(|(inode, socket)| is_wanted(socket).then_some(*inode)).collect()
    }

    pub(super) fn review_close_waits(&mut self, found: &[CloseWait], holders: Vec<(u64, Option<Arc<SocketHolder>>)>) {
        let mut before = std::mem::take(&mut self.close_waits);
        for CloseWait { inode, peer } in found.iter().copied().take(MAX_SOCKETS) {
            let socket = before.remove(&inode).unwrap_or(Socket { since: self.now, peer, holder: Holder::NotSought });
            self.close_waits.insert(inode, socket);
        }
        for (inode, holder) in holders {
            self.close_waits
                .entry(inode)
                .and_modify(|it| it.holder = holder.map_or(Holder::OutsideScope, Holder::Found));
        }
        let mut held: BTreeMap<ProcessId, Vec<(&Socket, &SocketHolder)>> = BTreeMap::new();
        for socket in self.close_waits.values() {
            if let Holder::Found(holder) = &socket.holder
                && self.table.get_live(holder.id).is_some_and(|process| !is_browser_child(process))
            {
                held.entry(holder.id).or_default().push((socket, holder));
            }
        }
        let events: BTreeMap<ProcessId, Event> = held
            .into_iter()
            .filter_map(|(id, sockets): (ProcessId, Vec<(&Socket, &SocketHolder)>)| {
                Some((id, self.close_wait_event(&sockets)?))
            })
            .collect();
        self.raise_only(CLOSE_WAIT, events);
    }

    fn close_wait_event(&self, sockets: &[(&Socket, &SocketHolder)]) -> Option<Event> {
        let (_, holder) = sockets.iter().max_by_key(|(socket, _)| socket.since)?;
        let ports: BTreeSet<Port> = sockets.iter().filter_map(|(socket, _)| socket.peer).collect();
        let peers: Vec<DeadPeer> =
            ports.into_iter().filter_map(|port| self.peer_at(port)).take(MAX_PEERS_NAMED).collect();
        let count = sockets.len() as u64;
        let noun = if count == 1 { "socket" } else { "sockets" };
        let mut message = format!("{} holds {count} {noun} in CLOSE_WAIT", self.table.party(holder.id));
        if let Some(peer) = peers.first() {
            message += &format!("; one led to {peer}");
        }
        let subject = Subject { placement: holder.placement.clone().map(Arc::new), ..self.table.subject(holder.id)? };
        let detail = Detail::CloseWaitFound { count, descriptor_headroom: holder.descriptor_headroom, peers };
        Some(self.event(detail, Some(subject), message))
    }
}

/// A browser's network process keeps such sockets in its pool for minutes, and closes them by itself.
fn is_browser_child(process: &Process) -> bool {
    process.image.as_ref().is_some_and(|image| image.is_browser_child)
}
