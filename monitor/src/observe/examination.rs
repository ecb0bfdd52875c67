//! Examines processes that have lost their starters: what they do, what they wait for, and who else holds their channels.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use monitor_core::catalogue::variable;
use monitor_core::domain::{ProcessId, Text};
use monitor_core::messages::{Channel, ChannelPlan, Counters, End, Examination, ExaminationRequest, ProcessState};
use netlink_packet_sock_diag::inet::StateFlags;
use netlink_packet_sock_diag::unix::UnixResponse;
use procfs::process::{Io, StatFlags};

use crate::observe::channels::{Effort, Reading, is_open, pipe_state, socket_protocol};
use crate::observe::descriptors::Descriptors;
use crate::observe::inspector::{holders_of, peers};
use crate::observe::process::{ProcDir, cpu_time, is_gone};
use crate::observe::sock_diag::{SockDiag, TcpEntry};
use crate::observe::sweep::is_zombie;
use crate::observe::{cgroup, display, traces, waits};
use crate::slow::{Resource, with_deadline};

const MAX_DESCRIPTORS: usize = 16_384;
/// A device file of one of these is a GPU, if a number follows.
const GPU_FILES: [&str; 4] = ["/dev/nvidia", "/dev/dri/renderD", "/dev/dri/card", "/dev/accel/accel"];
const TERMINALS: [&str; 3] = ["/dev/pts/", "/dev/tty", "/dev/console"];
/// The ports of X11's first 64 displays, to which ssh forwards windows.
const X11_PORTS: std::ops::Range<u16> = 6000..6064;

/// A process's state, and the far ends of its own channels.
type Examined = (ProcessState, BTreeSet<End>);

pub fn examine(request: &ExaminationRequest) -> Examination {
    let one =
        |id: &ProcessId| match with_deadline(0, Resource::Inspection(id.pid), || read(*id, request.without_probes)) {
            Err(error) if is_gone(&error) => None,
            other => Some((*id, other)),
        };
    let mut all: Vec<_> = request.processes.iter().filter_map(one).collect();
    let wanted: BTreeSet<_> = request.find_peers_of.iter().collect();
    let mut searched: Vec<_> = all
        .iter_mut()
        .filter(|(id, _)| wanted.contains(id))
        .filter_map(|(id, it)| Some((*id, it.as_mut().ok()?)))
        .collect();
    let far_ends = searched.iter().flat_map(|(_, (_, far_ends))| far_ends).copied().collect();
    if let Ok(holders) = with_deadline(0, Resource::Sweep, || holders_of(&far_ends)) {
        for (id, (state, far_ends)) in &mut searched {
            let others: BTreeSet<_> =
                far_ends.iter().filter_map(|end| holders.get(end)).flatten().filter(|it| *it != id).copied().collect();
            // An open end that nobody can be seen to hold is in another namespace, or another user's.
            let is_open =
                |inode| state.channels.iter().any(|it| it.end == End::Pipe { inode, writes: false } && !it.peer_gone);
            let can_send = |end: &&End| !matches!(end, End::Pipe { inode, writes } if !writes || !is_open(*inode));
            let has_unseen_peer = far_ends.iter().filter(can_send).any(|end| !holders.contains_key(end));
            state.has_connection |= has_unseen_peer;
            state.peers = Some(others.into_iter().collect());
        }
    }
    let as_answer = |(id, result): (ProcessId, io::Result<Examined>)| {
        (id, result.map(|(state, _)| state).map_err(|error| Text::new(format!("pid {} ({error})", id.pid))))
    };
    Examination { states: all.into_iter().map(as_answer).collect() }
}

fn read(id: ProcessId, without_probes: bool) -> io::Result<Examined> {
    let (leader, stat) = ProcDir::of(id)?;
    if is_zombie(&stat) {
        return Err(io::ErrorKind::NotFound.into());
    }
    let (waits, Io { rchar, wchar, syscr, syscw, write_bytes, .. }) = (waits::read(&leader)?, leader.parse("io")?);
    let process = leader.living_thread()?;
    let environment = process.environment()?;
    let children_ticks = u64::try_from(stat.cutime + stat.cstime).unwrap_or(0);
    let cpu = cpu_time(id.pid)? + Duration::from_millis(children_ticks * 1000 / procfs::ticks_per_second());
    let mut state = ProcessState {
        traces: traces::read(&process, &stat, &environment)?,
        // A shell's `&` leaves SIGQUIT ignored. Node.js and Chromium undo that and `nohup` alike.
        may_hide_nohup: !traces::has_signal(stat.sigignore, libc::SIGQUIT)
            || traces::has_signal(stat.sigcatch, libc::SIGHUP),
        is_bare_fork: stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0,
        is_in_unit_session: variable(&environment, "SYSTEMD_EXEC_PID") == Some(&stat.session.to_string()),
        has_dropped_streams: true,
        counters: Counters {
            cpu,
            calls: syscr + syscw,
            read_bytes: rchar,
            written_bytes: wchar,
            dirtied_bytes: write_bytes,
            network_bytes: 0,
        },
        waits_for_ever: waits.main_has_no_timeout,
        has_timed_thread: waits.has_timed_thread,
        memory_bytes: process.private_memory()?,
        placement: cgroup::placement(&process),
        ..ProcessState::default()
    };
    let far_ends = read_descriptors(&process, &waits.descriptors, &mut state)?;
    if state.channels.iter().any(|it| matches!(it.end, End::Socket(_))) {
        read_connections(id, without_probes, &mut state)?;
    }
    // A process that is exiting shows no descriptors, which is not the same as having no channels.
    process.link("exe")?;
    Ok((state, far_ends))
}

/// Notes its channels, its streams, its windows and its GPUs. Returns the far ends of its own channels.
fn read_descriptors(process: &ProcDir, waited: &BTreeSet<u32>, state: &mut ProcessState) -> io::Result<BTreeSet<End>> {
    let descriptors = Descriptors::of(process)?;
    let numbers = descriptors.numbers()?;
    if numbers.len() > MAX_DESCRIPTORS {
        return Err(io::Error::other(format!("it has more than {MAX_DESCRIPTORS} descriptors")));
    }
    let (mut far_ends, mut diag, mut buffer) = (BTreeSet::new(), None, [0; 64]);
    for number in numbers {
        let is_output = matches!(number, 1 | 2);
        let Some(end) = descriptors.end(number)? else {
            let target = str::from_utf8(descriptors.target(number, &mut buffer)?).unwrap_or_default();
            let is_gpu = |prefix: &&str| target.strip_prefix(prefix).is_some_and(|rest| rest.parse::<u32>().is_ok());
            state.gpus.extend(GPU_FILES.iter().any(is_gpu).then(|| Text::new(target)));
            state.has_dropped_streams &= !(is_output && TERMINALS.iter().any(|it| target.starts_with(it)));
            // A terminal, a timer or a watch on files can still wake it. Its own threads write to an eventfd.
            state.waits_for_ever &= !waited.contains(&number) || target == "anon_inode:[eventfd]";
            continue;
        };
        state.has_dropped_streams &= !is_output;
        let is_only_a_stream = number <= 2 && !waited.contains(&number);
        let mut channel = Channel { end, is_only_a_stream, peer_gone: false, unread_bytes: 0 };
        let far_end = match end {
            End::Pipe { inode, writes } => {
                // The daemon may lack the right to open a pipe for writing, and only `leaks` needs to.
                let pipe = (!writes || is_output).then(|| pipe_state(process, number, inode, writes).ok()).flatten();
                channel.peer_gone = pipe.is_some_and(|it| it.peer.is_none());
                channel.unread_bytes = pipe.map_or(0, |it| it.unread_bytes);
                Some(End::Pipe { inode, writes: !writes })
            }
            End::Socket(inode) => match socket_protocol(process, number)?.as_str() {
                protocol if protocol.starts_with("UNIX") => {
                    let diag = match &mut diag {
                        Some(diag) => diag,
                        none => none.insert(SockDiag::beside(process)?),
                    };
                    read_unix_socket(diag, inode, &mut channel, state)?
                }
                // Anyone can send to it, and nothing shows who does.
                protocol => {
                    state.listens |= protocol.starts_with("UDP");
                    None
                }
            },
        };
        far_ends.extend(far_end.filter(|_| !is_only_a_stream));
        state.channels.push(channel);
    }
    Ok(far_ends)
}

fn read_unix_socket(
    diag: &SockDiag,
    inode: u64,
    channel: &mut Channel,
    state: &mut ProcessState,
) -> io::Result<Option<End>> {
    let socket = diag.unix_socket(inode)?;
    let peer = socket.as_ref().and_then(UnixResponse::peer);
    channel.peer_gone = peer == Some(0);
    channel.unread_bytes = socket.and_then(|it| it.receive_queue_size()).unwrap_or(0).into();
    let Some(peer) = peer.filter(|peer| *peer != 0).map(u64::from) else { return Ok(None) };
    state.has_window |= diag.unix_socket(peer)?.is_some_and(|it| display::is_of_a_display(&it));
    Ok(Some(End::Socket(peer)))
}

fn read_connections(id: ProcessId, without_probes: bool, state: &mut ProcessState) -> io::Result<()> {
    let plan = ChannelPlan { servers: vec![id], unix_listeners: true, outbound: true, ..ChannelPlan::default() };
    let reading = Reading::take(&plan, Effort::Descriptors)?;
    let connections = || reading.inbound.iter().chain(&reading.outbound);
    let to_a_display =
        |it: &TcpEntry| it.socket.remote.ip().is_loopback() && X11_PORTS.contains(&it.socket.remote.port());
    state.ports = reading.ports();
    state.has_unix_listener = reading.has_unix_listener;
    state.listens |= reading.has_unix_listener || !state.ports.is_empty();
    state.has_window |= reading.outbound.iter().any(to_a_display);
    state.has_connection = connections().any(is_open);
    state.clients = peers(&reading)?.into_iter().map(|peer| (peer.end, Text::new(peer.channel))).collect();
    let moved = connections().filter_map(|it| it.info.as_deref()).map(|it| it.bytes_sent + it.bytes_received);
    state.counters.network_bytes = moved.sum();
    if without_probes && !state.ports.is_empty() {
        // Whichever side closed first has the trace.
        let is_own = |port: u16| state.ports.iter().any(|it| it.number == port);
        let clients_port = |TcpEntry { socket, .. }: TcpEntry| match (socket.local.port(), socket.remote.port()) {
            (own, clients) | (clients, own) if is_own(own) => Some(clients),
            _ => None,
        };
        state.closed_connections = reading
            .diag
            .tcp_sockets(&StateFlags::TIME_WAIT, 0, |_| true)?
            .into_iter()
            .filter_map(clients_port)
            .collect();
    }
    Ok(())
}
