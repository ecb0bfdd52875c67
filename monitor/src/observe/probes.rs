//! Loads the probes, tells them what is urgent, and reads their ring buffer.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};

use anyhow::{Context, Result};
use aya::maps::{Array, HashMap, Map, MapData, MapError, RingBuf};
use aya::programs::RawTracePoint;
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use log::Log;
use monitor_common::{Layout, NAME_KEY_BYTES, PORT_HAD_LOST_CONNECTION, PORT_WATCHED, drops, name_key};
use monitor_core::Input;
use monitor_core::catalogue::Catalogue;
use monitor_core::domain::{Moment, Port};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::clock;
use crate::observe::btf::Btf;
use crate::observe::{record, refusal};

pub const BTF: &str = "/sys/kernel/btf/vmlinux";
/// The tree is wrong if one of these misses a run.
const LIFECYCLE: [&str; 3] = ["sched_process_fork", "sched_process_exec", "sched_process_exit"];
/// These make verdicts sooner and better explained.
const OTHERS: [&str; 3] = ["signal_generate", "mark_victim", "inet_sock_set_state"];

pub struct Probes {
    records: RingBuf<MapData>,
    drops: Array<MapData, u64>,
    watched: HashMap<MapData, u32, u8>,
    ports: HashMap<MapData, u64, u8>,
    names: HashMap<MapData, u64, u8>,
    diagnostics: EbpfLogger<&'static dyn Log>,
    /// The fdinfo of each lifecycle program.
    statistics: Vec<File>,
    drops_seen: u64,
    connection_drops_seen: u64,
    misses_seen: u64,
    /// Dropping it detaches the programs.
    _programs: Ebpf,
}

impl Probes {
    /// The error says how to cure it.
    pub fn load(catalogue: &Catalogue) -> Result<Probes> {
        let btf = fs::read(BTF).with_context(|| {
            format!("cannot read {BTF}: use a kernel built with CONFIG_DEBUG_INFO_BTF=y, and mount /sys in a container")
        })?;
        let layout = layout(btf).with_context(|| format!("the probes need {}", refusal::kernel_needed()))?;
        // Before Linux 5.11, maps count as locked memory.
        let limit = getrlimit(Resource::Memlock);
        let _ = setrlimit(Resource::Memlock, Rlimit { current: limit.maximum, ..limit });
        let mut probes = Probes::attach(&layout).map_err(refusal::explain)?;
        probes.expect(catalogue);
        Ok(probes)
    }

    fn attach(layout: &Layout) -> Result<Probes> {
        let scope: u32 = fs::metadata("/proc/self/ns/pid")?.ino().try_into()?;
        let mut programs = EbpfLoader::new()
            .override_global("LAYOUT", bytemuck::bytes_of(layout), true)
            .override_global("SCOPE", &scope, true)
            .load(aya::include_bytes_aligned!("../../probes.bpf.o"))?;
        let diagnostics = EbpfLogger::init(&mut programs)?;
        let mut statistics = Vec::new();
        // Exits first and forks last: if the fork of a process is recorded, so is its exit.
        for name in OTHERS.into_iter().chain(LIFECYCLE.into_iter().rev()) {
            let program: &mut RawTracePoint = programs.program_mut(name).context("a probe is missing")?.try_into()?;
            program.load().with_context(|| format!("cannot load {name}"))?;
            program.attach(name).with_context(|| format!("cannot attach to {name}"))?;
            if LIFECYCLE.contains(&name) {
                statistics.push(File::open(format!("/proc/self/fdinfo/{}", program.fd()?.as_fd().as_raw_fd()))?);
            }
        }
        let mut map = |name: &str| -> Result<Map> {
            programs.take_map(name).with_context(|| format!("the map {name} is missing"))
        };
        Ok(Probes {
            records: map("RECORDS")?.try_into()?,
            drops: map("DROPS")?.try_into()?,
            watched: map("WATCHED")?.try_into()?,
            ports: map("PORTS")?.try_into()?,
            names: map("NAMES")?.try_into()?,
            diagnostics,
            statistics,
            drops_seen: 0,
            connection_drops_seen: 0,
            misses_seen: 0,
            _programs: programs,
        })
    }

    /// The start of these executables wakes the daemon, and brings their environment. Others are found at the next drain.
    pub fn expect(&mut self, catalogue: &Catalogue) {
        for name in catalogue.executables() {
            let start = &name.as_bytes()[..name.len().min(NAME_KEY_BYTES)];
            if !start.contains(&b'*') && !start.contains(&b'?') {
                best_effort(self.names.insert(name_key(start), 1, 0));
            }
        }
    }

    pub fn watch(&mut self, pid: u32, watched: bool) {
        best_effort(if watched { self.watched.insert(pid, 1, 0) } else { self.watched.remove(&pid) });
    }

    pub fn watch_port(&mut self, port: Port, watched: bool) {
        let key = monitor_common::Port { namespace: port.namespace, number: port.number.into() }.key();
        best_effort(if watched { self.ports.insert(key, PORT_WATCHED, 0) } else { self.ports.remove(&key) });
    }

    /// Hands over every record up to the present, with each gap in its place.
    pub fn drain(&mut self, mut take: impl FnMut(Moment, Input)) {
        let drops_before = self.drops_seen;
        self.drain_ring(&mut take);
        if self.drops_seen > drops_before {
            let connections = self.drops.get(&drops::CONNECTIONS, 0).unwrap_or(u64::MAX);
            if std::mem::replace(&mut self.connection_drops_seen, connections) != connections {
                self.report_lost_connections(take);
            }
        }
    }

    /// The probe marks the port of a connection whose record it had to drop.
    fn report_lost_connections(&mut self, mut take: impl FnMut(Moment, Input)) {
        let marked = self.ports.iter().flatten().filter(|(_, state)| *state == PORT_HAD_LOST_CONNECTION);
        for port in marked.map(|(key, _)| record::port(monitor_common::Port::from_key(key))).collect::<Vec<_>>() {
            self.watch_port(port, true);
            take(clock::now(), Input::Accepted(port));
        }
    }

    fn drain_ring(&mut self, mut take: impl FnMut(Moment, Input)) {
        let present = clock::now();
        loop {
            let Some(decoded) = self.records.next().map(|bytes| record::decode(&bytes)) else {
                // A record that is still being written hides those behind it.
                if self.has_unread() {
                    continue;
                }
                let drops = self.drops.get(&drops::ALL, 0).unwrap_or(self.drops_seen);
                // Records that came since are older than some of these drops, and will place them.
                if !self.has_unread() {
                    return self.note_drops(drops, clock::now(), &mut take);
                }
                continue;
            };
            let Some((record, input)) = decoded else {
                take(present, Input::Lost(1));
                continue;
            };
            self.note_drops(record.drops, Moment(record.at_nanos), &mut take);
            take(Moment(record.at_nanos), input);
            if record.at_nanos > present.0 {
                return;
            }
        }
    }

    fn note_drops(&mut self, drops: u64, at: Moment, take: &mut impl FnMut(Moment, Input)) {
        if drops > self.drops_seen {
            take(at, Input::Lost(drops - std::mem::replace(&mut self.drops_seen, drops)));
        }
    }

    pub fn has_unread(&self) -> bool {
        poll(&mut [PollFd::new(&self.records, PollFlags::IN)], Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// The kernel skips a program that is already running on that CPU, and only counts that it did.
    pub fn missed_runs(&mut self) -> u64 {
        let misses_of = |file: &File| -> Option<u64> {
            let mut buffer = [0; 512];
            let length = file.read_at(&mut buffer, 0).ok()?;
            let text = std::str::from_utf8(&buffer[..length]).ok()?;
            text.lines().find_map(|line| line.strip_prefix("recursion_misses:"))?.trim().parse().ok()
        };
        let misses = self.statistics.iter().filter_map(misses_of).sum::<u64>().max(self.misses_seen);
        misses - std::mem::replace(&mut self.misses_seen, misses)
    }

    pub fn flush_diagnostics(&mut self) {
        self.diagnostics.flush();
    }
}

impl AsFd for Probes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.records.as_fd()
    }
}

/// With a full map, news still comes, at the next drain or periodic check.
fn best_effort(result: Result<(), MapError>) {
    drop(result);
}

fn layout(bytes: Vec<u8>) -> Result<Layout> {
    let btf = Btf::parse(&bytes).with_context(|| format!("cannot parse {BTF}"))?;
    Layout::resolve(|structure, member| {
        btf.offset_of(structure, member).with_context(|| format!("this kernel has no {structure}.{member}"))
    })
}
