//! Which X server a browser's window is on, and whether anyone could be looking at it.

use std::collections::BTreeSet;
use std::io;

use monitor_core::domain::ProcessId;
use monitor_core::messages::{ChannelPlan, Window, WindowQuery};
use netlink_packet_sock_diag::unix::UnixResponse;

use crate::observe::channels::{Effort, Reading};
use crate::observe::descriptors::{End, ends_held_by};
use crate::observe::inspector::holders_of;
use crate::observe::process::{ProcDir, is_gone};
use crate::observe::sock_diag::SockDiag;

/// Goes by the browser's connection, since its `DISPLAY` may name a server in another namespace or go unused. The
/// search for viewers reads every descriptor in scope, so only a verdict asks for it.
pub fn window(browser: &ProcDir, query: &WindowQuery, looks_for_viewers: bool) -> io::Result<Window> {
    if query.virtual_displays.is_empty() {
        return Ok(Window::OnScreen);
    }
    let far_ends = unix_peers(browser, |_| true)?;
    for display in &query.virtual_displays {
        if ends_held_by(display.pid)?.iter().any(|end| far_ends.contains(end)) {
            return if looks_for_viewers { window_on(*display, query) } else { Ok(Window::Hidden) };
        }
    }
    Ok(Window::OnScreen)
}

/// The far end of each of its Unix sockets that `wanted` accepts.
fn unix_peers(process: &ProcDir, wanted: impl Fn(&UnixResponse) -> bool) -> io::Result<BTreeSet<End>> {
    let diag = SockDiag::beside(process)?;
    let mut peers = BTreeSet::new();
    for end in ends_held_by(process.pid)? {
        if let End::Socket(inode) = end {
            let peer = diag.unix_socket(inode)?.filter(&wanted).and_then(|socket| socket.peer());
            peers.extend(peer.filter(|inode| *inode != 0).map(|inode| End::Socket(inode.into())));
        }
    }
    Ok(peers)
}

/// Looks for a client of the display that has a TCP connection, or a client of its own on a Unix socket. That is how a
/// VNC server with a viewer looks, under any name and whichever side made the call.
fn window_on(display: ProcessId, query: &WindowQuery) -> io::Result<Window> {
    // An accepted socket has the name of its listener. The server's own connections, such as to its log, have none.
    let client_ends = unix_peers(&ProcDir::of(display)?.0, |socket| socket.name().is_some())?;
    let holders = holders_of(&client_ends)?;
    if holders.len() < client_ends.len() {
        // A client that cannot be seen from here could be anything.
        return Ok(Window::OnScreen);
    }
    let clients: BTreeSet<_> = holders.into_values().flatten().collect();
    for client in clients.into_iter().filter(|id| *id != display && !query.not_viewers.contains(id)) {
        let plan =
            ChannelPlan { servers: vec![client], unix_listeners: true, outbound: true, ..ChannelPlan::default() };
        match Reading::take(&plan, Effort::Descriptors) {
            Ok(it) if it.inbound.is_empty() && it.outbound.is_empty() && it.unix_clients.is_empty() => {}
            Err(error) if is_gone(&error) => {}
            _ => return Ok(Window::Shared(client.pid)),
        }
    }
    Ok(Window::Hidden)
}
