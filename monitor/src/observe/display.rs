//! Which X server a browser's window is on, whether anyone could be looking at it, and who may yet connect to it.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io;

use monitor_core::catalogue::display_in;
use monitor_core::domain::ProcessId;
use monitor_core::messages::{ChannelPlan, End, Window, WindowQuery};
use netlink_packet_sock_diag::unix::UnixResponse;
use netlink_packet_sock_diag::unix::nlas::UnixDiagName;

use crate::observe::channels::{Effort, Reading};
use crate::observe::descriptors::ends_held_by;
use crate::observe::holders::{HolderShare, shared_holders_of};
use crate::observe::newcomers::every_pid;
use crate::observe::process::{ProcDir, if_visible, is_gone};
use crate::observe::sock_diag::SockDiag;

const X11_SOCKETS: &str = "/.X11-unix/X";

/// Goes by the browser's connection, since its `DISPLAY` may name a server in another namespace or go unused.
pub fn virtual_display_of(browser: &ProcDir, query: &WindowQuery) -> io::Result<Option<ProcessId>> {
    if query.virtual_displays.is_empty() {
        return Ok(None);
    }
    let far_ends = unix_peers(browser, |_| true)?;
    for display in &query.virtual_displays {
        if ends_held_by(display.pid)?.iter().any(|end| far_ends.contains(end)) {
            return Ok(Some(*display));
        }
    }
    Ok(None)
}

/// The search for viewers reads every descriptor in scope, so only a verdict asks for it, by giving its `share`.
/// None if the display has a client that cannot be seen from here, and so could be anything.
pub fn window(display: Option<ProcessId>, query: &WindowQuery, share: Option<&HolderShare>) -> Option<Window> {
    match (display, share) {
        (None, _) => Some(Window::OnScreen),
        (Some(display), Some(share)) => window_on(display, query, share).unwrap_or(Some(Window::OnScreen)),
        (Some(_), None) => Some(Window::Hidden),
    }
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
fn window_on(display: ProcessId, query: &WindowQuery, share: &HolderShare) -> io::Result<Option<Window>> {
    // An accepted socket has the name of its listener. The server's own connections, such as to its log, have none.
    let client_ends = unix_peers(&ProcDir::of(display)?.0, |socket| socket.name().is_some())?;
    let holders = shared_holders_of(&client_ends, &[], share)?;
    if holders.len() < client_ends.len() {
        return Ok(None);
    }
    let clients: BTreeSet<_> = holders.into_values().flatten().collect();
    for client in clients.into_iter().filter(|id| *id != display && !query.not_viewers.contains(id)) {
        let plan =
            ChannelPlan { servers: vec![client], unix_listeners: true, outbound: true, ..ChannelPlan::default() };
        match Reading::take(&plan, Effort::Descriptors) {
            Ok(it) if it.inbound.is_empty() && it.outbound.is_empty() && it.unix_clients.is_empty() => {}
            Err(error) if is_gone(&error) => {}
            _ => return Ok(Some(Window::Shared(client.pid))),
        }
    }
    Ok(Some(Window::Hidden))
}

/// The processes whose `DISPLAY` has this X server's number. It has that from its socket, since with `-displayfd` it
/// chooses one itself.
pub fn named_by(server: &Reading) -> io::Result<Vec<ProcessId>> {
    let number_in = |socket: UnixResponse| name_of(&socket)?.rsplit_once(X11_SOCKETS)?.1.parse::<u32>().ok();
    let mut own = None;
    for end in ends_held_by(server.main.pid)? {
        if let (None, End::Socket(inode)) = (own, end) {
            own = server.diag.unix_socket(inode)?.and_then(number_in);
        }
    }
    let own = own.ok_or_else(|| io::Error::other("it has no socket of an X server"))?;
    let mut naming = Vec::new();
    for pid in every_pid()? {
        let pid = pid?;
        let read = || -> io::Result<Option<ProcessId>> {
            let process = ProcDir::of_pid(pid)?;
            let id = process.id()?;
            let environment = process.living_thread()?.environment()?;
            Ok((display_in(&environment) == Some(own)).then_some(id))
        };
        naming.extend(if_visible(read())?.flatten());
    }
    Ok(naming)
}

/// Whether an X server or a Wayland compositor has accepted this socket.
pub fn is_of_a_display(socket: &UnixResponse) -> bool {
    name_of(socket).is_some_and(|name| name.contains(X11_SOCKETS) || name.contains("/wayland-"))
}

fn name_of(socket: &UnixResponse) -> Option<Cow<'_, str>> {
    Some(String::from_utf8_lossy(match socket.name()? {
        UnixDiagName::Pathname(path) => path.as_encoded_bytes(),
        UnixDiagName::Abstract(bytes) => bytes,
    }))
}
