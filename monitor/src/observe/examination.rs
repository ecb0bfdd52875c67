//! Examines processes that have lost their starters: what they do, what they wait for, and who else holds their channels.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use monitor_core::catalogue::variable;
use monitor_core::domain::{ProcessId, Text};
use monitor_core::messages::{ChannelPlan, Counters, End, Examination, ExaminationRequest, ProcessState};
use netlink_packet_sock_diag::inet::StateFlags;
use procfs::process::{Io, StatFlags};

use crate::observe::channels::{Effort, Reading, is_open};
use crate::observe::holders::holders_of;
use crate::observe::inspector::peers;
use crate::observe::process::{ProcDir, cpu_time, is_gone};
use crate::observe::sock_diag::TcpEntry;
use crate::observe::sweep::is_zombie;
use crate::observe::waits::{self, Object};
use crate::observe::{cgroup, held, traces};
use crate::slow::{Resource, with_deadline};
use crate::users;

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
    Examination { states: all.into_iter().map(as_answer).collect(), user_names: users::look_up_all(&request.users) }
}

fn read(id: ProcessId, without_probes: bool) -> io::Result<Examined> {
    let (leader, stat) = ProcDir::of(id)?;
    if is_zombie(&stat) {
        return Err(io::ErrorKind::NotFound.into());
    }
    let waits = waits::read(&leader)?;
    let Io { rchar, wchar, syscr, syscw, write_bytes, .. } = match leader.parse("io") {
        Err(error) if is_gone(&error) && leader.stat().is_ok() => {
            return Err(io::Error::other("the kernel lacks CONFIG_TASK_IO_ACCOUNTING"));
        }
        other => other?,
    };
    let process = leader.living_thread()?;
    let environment = process.environment()?;
    let children_ticks = u64::try_from(stat.cutime + stat.cstime).unwrap_or(0);
    let cpu = cpu_time(id.pid)? + Duration::from_millis(children_ticks * 1000 / procfs::ticks_per_second());
    let main_object = waits.main.as_ref().map(|it| &it.object);
    let mut state = ProcessState {
        traces: traces::read(&process, &stat, &environment)?,
        handles_hangup: traces::has_signal(stat.sigcatch, libc::SIGHUP),
        ignores_quit: traces::has_signal(stat.sigignore, libc::SIGQUIT),
        is_bare_fork: stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0,
        is_in_unit_session: variable(&environment, "SYSTEMD_EXEC_PID") == Some(&stat.session.to_string()),
        counters: Counters {
            cpu,
            read_calls: syscr,
            write_calls: syscw,
            read_bytes: rchar,
            written_bytes: wchar,
            dirtied_bytes: write_bytes,
            network_bytes: 0,
        },
        waits_for_ever: waits.main.as_ref().is_some_and(|it| it.has_no_timeout),
        has_timer: waits.has_timed_thread || traces::has_signal(stat.sigcatch, libc::SIGALRM),
        waits_for_other_processes: main_object == Some(&Object::SharedLock),
        waits_for_a_child: main_object == Some(&Object::Child),
        memory_bytes: process.private_memory()?,
        placement: cgroup::placement(&process),
        ..ProcessState::default()
    };
    let far_ends = held::read(&process, &waits, &mut state)?;
    if state.channels.iter().any(|it| matches!(it.end, End::Socket(_))) {
        read_connections(id, without_probes, &mut state)?;
    }
    // A process that is exiting shows no descriptors, which is not the same as having no channels.
    process.link("exe")?;
    Ok((state, far_ends))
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
    // Each is the time since then.
    let mut outbound = reading.outbound.iter().filter_map(|it| it.info.as_deref());
    state.awaits_a_reply |=
        outbound.any(|it| it.bytes_sent > 0 && (it.last_data_sent < it.last_data_recv || it.bytes_received == 0));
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
