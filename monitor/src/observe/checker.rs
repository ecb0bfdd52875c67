//! The periodic check: the activity of workloads, zombies, and sockets in CLOSE_WAIT.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::sync::{Arc, Mutex};

use monitor_core::domain::{Port, ProcessId, Text, Throwaway};
use monitor_core::messages::{
    CheckReport, CheckRequest, CloseWait, End, MeasurementRequest, SocketHolder, ZombieFamily,
};
use netlink_packet_sock_diag::inet::StateFlags;
use procfs::process::{LimitValue, Limits};

use crate::observe::descriptors::Descriptors;
use crate::observe::holders::holders_of;
use crate::observe::process::{ProcDir, all_pids, if_visible};
use crate::observe::roots::Roots;
use crate::observe::sock_diag::{SockDiag, TcpEntry};
use crate::observe::sweep::is_zombie;
use crate::observe::{cgroup, measurement};
use crate::slow::{Resource, with_deadline};
use crate::sync::lock;

/// A process seldom changes its network namespace once it has started, so it is asked again only this seldom.
const SEARCHES_PER_NAMESPACE_READ: u32 = 30;

/// What one check leaves for the next, to make that cheaper.
#[derive(Default)]
pub struct CheckMemory {
    searches: u32,
    skips_a_search: bool,
    pipe_threads: HashMap<ProcessId, Vec<u32>>,
    /// Each process's network namespace, and how many searches have seen the process.
    namespaces: BTreeMap<ProcessId, (Option<u32>, u8)>,
}

pub fn check(request: &CheckRequest, memory: &Mutex<CheckMemory>) -> CheckReport {
    // A thread that hangs must not hold the lock.
    let mut own = std::mem::take(&mut *lock(memory));
    let report = with_deadline(0, Resource::Check, || Ok(own.check(request)));
    report.inspect(|_| *lock(memory) = own).unwrap_or_default()
}

impl CheckMemory {
    fn check(&mut self, request: &CheckRequest) -> CheckReport {
        let (mut known, mut diag) = (std::mem::take(&mut self.pipe_threads), None);
        let read = |workload: &MeasurementRequest| {
            let threads = known.remove(&workload.workload).unwrap_or_default();
            measurement::read(
                workload,
                request.without_probes,
                self.pipe_threads.entry(workload.workload).or_insert(threads),
                &mut diag,
            )
        };
        CheckReport {
            measurements: request.workloads.iter().map(read).collect(),
            zombies: zombies(&request.live).ok(),
            close_waits: self.close_waits(&request.live),
            holders: holders(&request.find_holders_of).unwrap_or_default(),
            vanished_profiles: vanished(&request.pending_removals),
        }
    }

    /// The search is the costliest part of a check, so after one that found nothing, the next check leaves it out.
    fn close_waits(&mut self, live: &[ProcessId]) -> Option<Vec<CloseWait>> {
        let found = if self.skips_a_search { None } else { self.search(live).ok() };
        self.skips_a_search = found.as_ref().is_some_and(Vec::is_empty);
        found
    }

    fn search(&mut self, live: &[ProcessId]) -> io::Result<Vec<CloseWait>> {
        self.searches = self.searches.wrapping_add(1);
        self.namespaces.retain(|id, _| live.binary_search(id).is_ok());
        let mut visited = BTreeSet::new();
        let mut found = Vec::new();
        for id in live {
            let (namespace, times_read) = self.namespaces.entry(*id).or_default();
            if *times_read < 2 || id.pid.wrapping_add(self.searches).is_multiple_of(SEARCHES_PER_NAMESPACE_READ) {
                let inode = if_visible(ProcDir::of_pid(id.pid).and_then(|it| it.namespace("net")))?;
                *namespace = inode.map(|inode| inode as u32);
                *times_read = times_read.saturating_add(1);
            }
            if let Some(namespace) = namespace.filter(|namespace| !visited.contains(namespace))
                && let Some(sockets) = if_visible(close_waits_beside(id.pid))?
            {
                visited.insert(namespace);
                found.extend(sockets);
            }
        }
        Ok(found)
    }
}

fn vanished(profiles: &[(ProcessId, Throwaway)]) -> Vec<ProcessId> {
    let mut roots = Roots::default();
    let mut is_gone = |it| roots.read_folder_of(it, |roots| Ok(roots.leading_to(it)?.is_none())).unwrap_or(false);
    profiles.iter().filter(|(_, throwaway)| is_gone(throwaway)).map(|(id, _)| *id).collect()
}

fn close_waits_beside(pid: u32) -> io::Result<Vec<CloseWait>> {
    let process = ProcDir::of_pid(pid)?;
    // Each of a browser's sandboxes has a namespace with no sockets, and a dump walks the table of the whole host.
    let is_empty = |file: &str, line: &str| -> io::Result<bool> {
        Ok(if_visible(process.text(file))?.is_none_or(|text| text.contains(line)))
    };
    if is_empty("net/sockstat", "TCP: inuse 0 ")? && is_empty("net/sockstat6", "TCP6: inuse 0\n")? {
        return process.namespace("net").map(|_| Vec::new());
    }
    let diag = SockDiag::beside(&process)?;
    let close_wait = |TcpEntry { socket, .. }: TcpEntry| {
        let is_local = socket.remote.ip().is_loopback() || socket.remote.ip() == socket.local.ip();
        CloseWait {
            inode: socket.inode,
            peer: is_local.then_some(Port { namespace: diag.namespace, number: socket.remote.port() }),
        }
    };
    Ok(diag
        .tcp_sockets(&StateFlags::CLOSE_WAIT, 0, |entry| entry.socket.inode != 0)?
        .into_iter()
        .map(close_wait)
        .collect())
}

fn holders(inodes: &[u64]) -> io::Result<Vec<(u64, Option<Arc<SocketHolder>>)>> {
    let found = holders_of(&inodes.iter().copied().map(End::Socket).collect())?;
    let mut described = HashMap::new();
    let holder = |inode: &u64| {
        let eldest = found.get(&End::Socket(*inode)).into_iter().flatten().min_by_key(|id| id.start_ticks);
        (*inode, eldest.map(|id| Arc::clone(described.entry(*id).or_insert_with(|| Arc::new(describe(*id))))))
    };
    Ok(inodes.iter().map(holder).collect())
}

fn describe(id: ProcessId) -> SocketHolder {
    let process = ProcDir::of(id).ok().map(|(process, _)| process);
    let headroom = |process: &ProcDir| {
        let LimitValue::Value(limit) = process.parse::<Limits>("limits").ok()?.max_open_files.soft_limit else {
            return None;
        };
        Some(limit.saturating_sub(Descriptors::of(process).ok()?.numbers().ok()?.len() as u64))
    };
    SocketHolder {
        id,
        descriptor_headroom: process.as_ref().and_then(headroom),
        placement: process.as_ref().and_then(cgroup::placement),
    }
}

fn zombies(live: &[ProcessId]) -> io::Result<Vec<ZombieFamily>> {
    let mut families: BTreeMap<u32, Vec<(ProcessId, Text)>> = BTreeMap::new();
    for pid in all_pids()?.into_iter().filter(|pid| live.binary_search_by_key(pid, |id| id.pid).is_err()) {
        if let Some(stat) = if_visible(ProcDir::of_pid(pid).and_then(|process| process.stat()))?.filter(is_zombie) {
            families
                .entry(stat.ppid as u32)
                .or_default()
                .push((ProcessId { pid, start_ticks: stat.starttime }, Text::new(stat.comm)));
        }
    }
    let family = |(parent_pid, zombies): (u32, Vec<(ProcessId, Text)>)| {
        let parent = ProcDir::of_pid(parent_pid).ok()?;
        Some(ZombieFamily {
            parent_pid,
            parent_is_namespace_init: parent.is_namespace_init().ok()?,
            placement: cgroup::placement(&parent),
            pid_headroom: cgroup::pid_headroom(&parent),
            zombies,
        })
    };
    Ok(families.into_iter().filter_map(family).collect())
}
