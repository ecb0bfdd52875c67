//! One workload's activity, read at each periodic check. It has to be cheap: most workloads are idle.

use std::io;
use std::time::{Duration, SystemTime};

use monitor_core::domain::Moment;
use monitor_core::messages::{Activity, CommandsRead, Connection, Measurement, MeasurementRequest, PipeActivity};
use netlink_packet_sock_diag::inet::StateFlags;
use procfs::process::Io;
use rustix::fs::{AtFlags, Dir, DirEntry, statat};

use crate::clock;
use crate::observe::channels::{Effort, MAX_CONNECTIONS, Reading, Reused, is_open};
use crate::observe::process::{ProcDir, cpu_time, is_gone, is_stopped};
use crate::observe::sock_diag::{SockDiag, TcpEntry};
use crate::observe::{cgroup, downloads};

const MAX_SOCKET_FILES: usize = 4096;

/// `pipe_threads` is remembered from one check to the next, since finding them means reading every thread's name.
/// `diag` is passed from one workload to the next.
pub fn read(
    request: &MeasurementRequest,
    without_probes: bool,
    pipe_threads: &mut Vec<u32>,
    diag: &mut Option<SockDiag>,
) -> Measurement {
    let (main, stat) = ProcDir::of(request.workload).ok().unzip();
    let is_replaced = main.as_ref().and_then(|process| process.executable().ok()).map(|(_, is_replaced)| is_replaced);
    // Only a leader that lives shows its executable.
    let leader = main.filter(|_| is_replaced.is_some());
    Measurement {
        workload: request.workload,
        stopped: stat.as_ref().is_some_and(is_stopped),
        executable_replaced: is_replaced == Some(true),
        cpu: request.members.iter().filter_map(|pid| cpu_time(*pid).ok()).sum(),
        memory_bytes: request.wants_memory.then(|| memory(request)),
        placement: request
            .wants_placement
            .then(|| cgroup::placement_among(&[request.workload]))
            .flatten()
            .map(|(_, it)| it),
        activity: activity(request, leader, without_probes, pipe_threads, diag).ok(),
    }
}

/// Forks share pages, so the quick sum is too high, by half for a Chromium with 60 processes. It can only rule a limit out.
fn memory(request: &MeasurementRequest) -> u64 {
    let sum = |read: fn(&ProcDir) -> io::Result<u64>| {
        request.members.iter().filter_map(|pid| read(&ProcDir::of_pid(*pid).ok()?).ok()).sum()
    };
    match sum(ProcDir::private_memory) {
        quick if request.max_memory.is_some_and(|limit| quick > limit) => sum(ProcDir::proportional_private_memory),
        quick => quick,
    }
}

fn activity(
    request: &MeasurementRequest,
    leader: Option<ProcDir>,
    without_probes: bool,
    pipe_threads: &mut Vec<u32>,
    diag: &mut Option<SockDiag>,
) -> io::Result<Activity> {
    let effort = match (without_probes, request.plan.unix_listeners || request.is_detached) {
        (true, _) => Effort::Table,
        (false, true) => Effort::Descriptors,
        (false, false) => Effort::KnownSockets,
    };
    let reused = Reused { server: leader.map(|process| (request.workload, process)), diag: diag.take() };
    let reading = Reading::take_reusing(&request.plan, effort, reused)?;
    // A client that hangs up first leaves its trace on its own side of the connection.
    let to_a_port = |entry: &TcpEntry| {
        reading.listeners.iter().any(|listener| listener.socket.local.port() == entry.socket.remote.port())
    };
    let lately_closed = match without_probes && !reading.listeners.is_empty() {
        true => reading.diag.tcp_sockets(&StateFlags::TIME_WAIT, 0, to_a_port)?,
        false => Vec::new(),
    };
    if reading.inbound.len() + reading.outbound.len() + lately_closed.len() > MAX_CONNECTIONS {
        return Err(io::Error::other("it has too many connections to follow"));
    }
    let inbound = reading.inbound.iter().map(|entry| connection(entry, false));
    let outbound = reading.outbound.iter().map(|entry| connection(entry, true));
    let activity = Activity {
        ports: reading.ports(),
        sockets: reading.sockets(&request.plan),
        connections: inbound.chain(outbound).chain(lately_closed.iter().map(|entry| connection(entry, true))).collect(),
        pipe: (!reading.pipes.is_empty()).then(|| PipeActivity {
            read_bytes: pipe_bytes(&reading.main, &request.pipe_thread, pipe_threads),
            unread_bytes: reading.pipes.iter().map(|pipe| pipe.unread_bytes).sum(),
            peer_gone: reading.pipes.iter().all(|pipe| pipe.peer.is_none()),
        }),
        unix_clients: reading.unix_clients.len(),
        is_downloading: downloads::in_progress(&reading.main, &request.plan)?,
        newest_socket_file: match request
            .socket_directory
            .as_deref()
            .map(|path| reading.main.read_folder(path, || newest_entry(&reading.main, path)))
        {
            Some(Err(error)) if !is_gone(&error) => return Err(error),
            other => other.and_then(Result::ok).flatten(),
        },
    };
    // Only now, since after a failure it could have answers left unread.
    *diag = Some(reading.diag);
    Ok(activity)
}

/// All that its present clients have sent it. None if it has a pipe, and no thread of this name that reads it.
pub fn commands_read(reading: &Reading, pipe_thread: &str) -> Option<CommandsRead> {
    let by_pipe = if reading.pipes.is_empty() { 0 } else { pipe_bytes(&reading.main, pipe_thread, &mut Vec::new())? };
    Some(CommandsRead::new(by_pipe, reading.inbound.iter().map(|entry| connection(entry, false))))
}

fn connection(entry: &TcpEntry, outbound: bool) -> Connection {
    let (command_bytes, command_segments, reply_bytes) =
        entry.info.as_deref().map_or((0, 0, 0), |info| match outbound {
            true => (info.bytes_sent, info.data_segs_out, info.bytes_received),
            false => (info.bytes_received, info.data_segs_in, info.bytes_sent),
        });
    Connection {
        client: if outbound { entry.socket.local } else { entry.socket.remote },
        open: is_open(entry),
        outbound,
        command_bytes,
        command_segments: command_segments.into(),
        reply_bytes,
        unread_bytes: if outbound { 0 } else { entry.unread.into() },
    }
}

/// Chromium reads its pipe in a thread that does nothing else. The one that writes to it has the same name, cut to 15
/// bytes, and reads a few bytes each time that it is woken.
fn pipe_bytes(browser: &ProcDir, thread_name: &str, threads: &mut Vec<u32>) -> Option<u64> {
    if threads.is_empty() && !thread_name.is_empty() {
        let reads_pipe = |thread: &u32| {
            browser.text(&format!("task/{thread}/comm")).is_ok_and(|name| name.strip_suffix('\n') == Some(thread_name))
        };
        *threads = browser.threads().ok()?.into_iter().filter(reads_pipe).collect();
    }
    let read_by = |thread: &u32| {
        let Io { rchar, wchar, .. } = browser.parse(&format!("task/{thread}/io")).ok()?;
        Some(if rchar > wchar { rchar } else { 0 })
    };
    let bytes: Option<u64> = threads.iter().map(read_by).sum();
    if bytes.is_none() {
        threads.clear();
    }
    bytes.filter(|_| !threads.is_empty())
}

/// Rewriting a file changes its own time and not the directory's.
fn newest_entry(daemon: &ProcDir, path: &str) -> io::Result<Option<Moment>> {
    let directory = daemon.open_path(path)?;
    let modified = |entry: DirEntry| {
        let found = statat(&directory, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW).ok()?;
        let since_epoch = Duration::new(found.st_mtime.try_into().ok()?, found.st_mtime_nsec as u32);
        SystemTime::UNIX_EPOCH
            .checked_add(since_epoch)
            .filter(|_| !matches!(entry.file_name().to_bytes(), b"." | b".."))
    };
    let newest = Dir::read_from(&directory)?.flatten().take(MAX_SOCKET_FILES).filter_map(modified).max();
    Ok(newest.map(clock::moment_at))
}
