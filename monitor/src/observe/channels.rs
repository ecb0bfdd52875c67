//! A workload's control channels as the kernel has them now: its ports, their connections, and its pipes.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsRawFd;

use monitor_core::domain::{Port, ProcessId};
use monitor_core::messages::{ChannelPlan, End, KnownSockets, TcpSocket};
use netlink_packet_sock_diag::constants::{TCP_CLOSE_WAIT, TCP_ESTABLISHED, TCP_LISTEN};
use netlink_packet_sock_diag::inet::StateFlags;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, Mode, OFlags, fstat, getxattr, open};
use rustix::io::Errno;

use crate::observe::descriptors::Descriptors;
use crate::observe::process::{ProcDir, if_visible, is_gone};
use crate::observe::sock_diag::{SockDiag, TcpEntry};

/// A workload's sockets are remembered, and compared from one check to the next, up to this many.
pub const MAX_CONNECTIONS: usize = 256;

/// How much of the plan's known sockets to believe, if they are whole. A walk of the kernel's table takes milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// The probes report each new listener and connection, so the known sockets are all there is.
    KnownSockets,
    /// Walk the table only if a descriptor is not among them.
    Descriptors,
    /// Always walk it, and include connections that have lately closed.
    Table,
}

#[derive(Clone, Copy, Debug)]
pub struct Pipe {
    /// None once nobody holds it.
    pub peer: Option<End>,
    pub unread_bytes: u64,
}

pub struct Reading {
    pub diag: SockDiag,
    pub main: ProcDir,
    pub listeners: Vec<TcpEntry>,
    pub inbound: Vec<TcpEntry>,
    pub outbound: Vec<TcpEntry>,
    /// The clients' ends. None for one in another network namespace.
    pub unix_clients: Vec<Option<End>>,
    pub has_unix_listener: bool,
    pub pipes: Vec<Pipe>,
}

/// What the caller has open already. Opening these again is much of the cost of an idle workload's reading.
#[derive(Default)]
pub struct Reused {
    /// Its leader has just been seen to live.
    pub server: Option<(ProcessId, ProcDir)>,
    /// From an earlier reading. It may be of another namespace.
    pub diag: Option<SockDiag>,
}

impl Reading {
    pub fn take(plan: &ChannelPlan, effort: Effort) -> io::Result<Reading> {
        Reading::take_reusing(plan, effort, Reused::default())
    }

    pub fn take_reusing(plan: &ChannelPlan, effort: Effort, mut reused: Reused) -> io::Result<Reading> {
        let must_walk = effort == Effort::Table || !plan.knows_every_socket();
        let reads_descriptors = must_walk || effort == Effort::Descriptors;
        let mut servers = Vec::new();
        for id in &plan.servers {
            let open = reused.server.take_if(|(open, _)| open == id).map(|(_, process)| Ok(process));
            match open.unwrap_or_else(|| ProcDir::of(*id)?.0.living_thread()) {
                Err(error) if is_gone(&error) => {}
                other => servers.push(other?),
            }
        }
        let (mut tcp, mut unix) = (BTreeSet::new(), Vec::new());
        for server in servers.iter().filter(|_| reads_descriptors) {
            sort_sockets(server, &mut tcp, &mut unix)?;
        }
        let main = servers.into_iter().next().ok_or(Errno::SRCH)?;
        let diag = match reused.diag {
            Some(diag) if u64::from(diag.namespace) == main.namespace("net")? => diag,
            _ => SockDiag::beside(&main)?,
        };
        let mut reading = Reading {
            diag,
            main,
            listeners: Vec::new(),
            inbound: Vec::new(),
            outbound: Vec::new(),
            unix_clients: Vec::new(),
            has_unix_listener: false,
            pipes: Vec::new(),
        };
        let known: BTreeSet<_> = plan.known_sockets.list.iter().map(|socket| socket.inode).collect();
        if !reads_descriptors {
            tcp.clone_from(&known);
        }
        if !tcp.is_empty() && (must_walk || !tcp.is_subset(&known) || !reading.look_up(plan, &tcp)?) {
            reading.walk(plan, &tcp, effort)?;
        }
        if plan.unix_listeners {
            reading.read_unix_clients(&unix)?;
        }
        for number in &plan.control_fds {
            let pipe = reading.read_pipe(*number)?;
            reading.pipes.extend(pipe);
        }
        // A process that is exiting shows no descriptors, which is not the same as having no clients.
        reading.main.link("exe")?;
        Ok(reading)
    }

    pub fn ports(&self) -> Vec<Port> {
        let port = |it: &TcpEntry| Port { namespace: self.diag.namespace, number: it.socket.local.port() };
        self.listeners.iter().map(port).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn sockets(&self, plan: &ChannelPlan) -> KnownSockets {
        let entries = self.listeners.iter().chain(&self.inbound).chain(&self.outbound);
        let (list, unaccepted): (Vec<_>, Vec<_>) =
            entries.map(|entry| entry.socket).partition(|socket| socket.inode != 0);
        if list.len() > MAX_CONNECTIONS {
            return KnownSockets::default();
        }
        KnownSockets { list, whole_as_of: unaccepted.is_empty().then_some(plan.socket_changes) }
    }

    /// False if the known sockets do not tell the whole story.
    fn look_up(&mut self, plan: &ChannelPlan, held: &BTreeSet<u64>) -> io::Result<bool> {
        let mut connections = Vec::new();
        for known in plan.known_sockets.list.iter().filter(|socket| held.contains(&socket.inode)) {
            match self.diag.tcp_socket(known.local, known.remote)?.filter(|it| it.socket == *known) {
                Some(listener) if known.is_listener() && listener.unread == 0 => self.listeners.push(listener),
                _ if known.is_listener() => return Ok(false),
                connection => connections.extend(connection),
            }
        }
        (self.inbound, self.outbound) =
            connections.into_iter().partition(|it| !plan.outbound || self.is_inbound(it) || was_accepted(plan, it));
        Ok(true)
    }

    fn is_inbound(&self, connection: &TcpEntry) -> bool {
        self.listeners.iter().any(|TcpEntry { socket: TcpSocket { local, .. }, .. }| {
            local.port() == connection.socket.local.port()
                && (local.ip().is_unspecified() || local.ip().to_canonical() == connection.socket.local.ip())
        })
    }

    fn walk(&mut self, plan: &ChannelPlan, held: &BTreeSet<u64>, effort: Effort) -> io::Result<()> {
        let is_held = |entry: &TcpEntry| held.contains(&entry.socket.inode);
        self.listeners = self.diag.tcp_sockets(&StateFlags::LISTEN, 0, is_held)?;
        let mut states = StateFlags::ESTABLISHED | StateFlags::CLOSE_WAIT | StateFlags::SYN_RECV;
        states.set(StateFlags::TIME_WAIT, effort == Effort::Table);
        let is_inbound = |it: &TcpEntry| self.is_inbound(it) || (is_held(it) && was_accepted(plan, it));
        let listening = self.listeners.iter().map(|listener| listener.socket.local.port());
        let (mut inbound, mut outbound) = (Vec::new(), Vec::new());
        for port in listening.chain(plan.ports.iter().copied()).collect::<BTreeSet<_>>() {
            inbound.extend(self.diag.tcp_sockets(&states, port, is_inbound)?);
        }
        if plan.outbound {
            outbound = self.diag.tcp_sockets(&StateFlags::ESTABLISHED, 0, |it| is_held(it) && !is_inbound(it))?;
        }
        self.inbound = inbound;
        self.outbound = outbound;
        Ok(())
    }

    /// An accepted socket has the name of its listener.
    fn read_unix_clients(&mut self, held: &[(u32, u64)]) -> io::Result<()> {
        let (mut found, mut elsewhere) = (Vec::new(), 0);
        for (number, inode) in held {
            match self.diag.unix_socket(*inode)? {
                Some(socket) => found.push(socket),
                None => elsewhere += usize::from(*number > 2),
            }
        }
        let end = |inode: u32| (inode != 0).then_some(Some(End::Socket(inode.into())));
        for listener in found.iter().filter(|socket| socket.header.state == TCP_LISTEN) {
            self.has_unix_listener = true;
            let accepted = found.iter().filter(|socket| socket.name() == listener.name());
            let waiting = listener.pending_connections().unwrap_or_default().iter().copied();
            self.unix_clients.extend(accepted.filter_map(|socket| socket.peer()).chain(waiting).filter_map(end));
            self.unix_clients.extend(std::iter::repeat_n(None, std::mem::take(&mut elsewhere)));
        }
        Ok(())
    }

    /// None if the descriptor is neither a pipe nor a socket.
    fn read_pipe(&self, number: u32) -> io::Result<Option<Pipe>> {
        match Descriptors::of(&self.main)?.end(number)? {
            None => Ok(None),
            Some(End::Socket(inode)) => {
                let socket = self.diag.unix_socket(inode)?.ok_or_else(|| {
                    io::Error::other(format!("descriptor {number} is not in the table of Unix sockets"))
                })?;
                let peer = socket.peer().filter(|peer| *peer != 0).map(|peer| End::Socket(peer.into()));
                Ok(socket.peer().map(|_| Pipe { peer, unread_bytes: socket.receive_queue_size().unwrap_or(0).into() }))
            }
            Some(End::Pipe { inode, writes }) => pipe_state(&self.main, number, inode, writes).map(Some),
        }
    }
}

/// Opens the same end again, which is the only way to ask whether the other is closed.
pub fn pipe_state(process: &ProcDir, number: u32, inode: u64, writes: bool) -> io::Result<Pipe> {
    // Opening anything but a pipe could have effects, and the descriptor can be swapped at any time.
    let handle = process.open(&format!("fd/{number}"), OFlags::PATH)?;
    let found = fstat(&handle)?;
    if FileType::from_raw_mode(found.st_mode) != FileType::Fifo || found.st_ino != inode {
        return Err(Errno::STALE.into());
    }
    let access = if writes { OFlags::WRONLY } else { OFlags::RDONLY };
    let same_end = open(
        format!("/proc/self/fd/{}", handle.as_raw_fd()),
        access | OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    let mut polled = [PollFd::new(&same_end, PollFlags::empty())];
    let peer_gone = poll(&mut polled, Some(&Timespec::default()))? > 0;
    let unread_bytes = if writes { 0 } else { rustix::io::ioctl_fionread(&same_end)? };
    Ok(Pipe { peer: (!peer_gone).then_some(End::Pipe { inode, writes: !writes }), unread_bytes })
}

/// Far cheaper than a whole reading, since the kernel keeps its listeners apart.
pub fn listening_ports(process: &ProcDir) -> io::Result<Vec<Port>> {
    let mut held = BTreeSet::new();
    sort_sockets(process, &mut held, &mut Vec::new())?;
    if held.is_empty() {
        return Ok(Vec::new());
    }
    let diag = SockDiag::beside(process)?;
    let listeners = diag.tcp_sockets(&StateFlags::LISTEN, 0, |it| held.contains(&it.socket.inode))?;
    Ok(listeners.iter().map(|it| Port { namespace: diag.namespace, number: it.socket.local.port() }).collect())
}

/// Of a connection that the workload holds.
fn was_accepted(plan: &ChannelPlan, connection: &TcpEntry) -> bool {
    plan.ports.contains(&connection.socket.local.port())
}

pub fn is_open(entry: &TcpEntry) -> bool {
    entry.state == TCP_ESTABLISHED
}

pub fn is_half_closed(entry: &TcpEntry) -> bool {
    entry.state == TCP_CLOSE_WAIT
}

fn sort_sockets(server: &ProcDir, tcp: &mut BTreeSet<u64>, unix: &mut Vec<(u32, u64)>) -> io::Result<()> {
    for (number, end) in Descriptors::of(server)?.ends()? {
        let End::Socket(inode) = end else { continue };
        let protocol = socket_protocol(server, number)?;
        // The TCP sockets that carry an MPTCP socket's data have its inode, so the TCP table shows them as its own.
        if protocol.starts_with("TCP") || protocol.starts_with("MPTCP") {
            tcp.insert(inode);
        } else if protocol.starts_with("UNIX") {
            unix.push((number, inode));
        }
    }
    Ok(())
}

/// Such as `TCPv6` or `UNIX-STREAM`. Empty if the descriptor has been closed.
pub fn socket_protocol(process: &ProcDir, number: u32) -> io::Result<String> {
    let mut protocol = [0; 32];
    let length = match getxattr(process.path_of(&format!("fd/{number}")), "system.sockprotoname", &mut protocol) {
        // The number has been given to a file.
        Err(Errno::NODATA | Errno::OPNOTSUPP) => None,
        other => if_visible(other.map_err(io::Error::from))?,
    };
    Ok(String::from_utf8_lossy(&protocol[..length.unwrap_or(0)]).into_owned())
}
