//! Inspects one workload, above all to name its clients.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use monitor_core::catalogue::has_keep_mark;
use monitor_core::domain::{Moment, ProcessId, Text, Throwaway};
use monitor_core::messages::{Channels, Client, ClientQuery, End, Inspection, InspectionRequest, Unreadable};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Dir, FileType, fstatfs};

use crate::observe::channels::{Effort, Reading, is_half_closed};
use crate::observe::descriptors::ends_held_by;
use crate::observe::holders::{HolderShare, shared_holders_of};
use crate::observe::process::{ProcDir, if_visible, is_stopped};
use crate::observe::sock_diag::TcpEntry;
use crate::observe::{cgroup, directory, display, downloads, measurement, pages};
use crate::slow::{Resource, with_deadline};
use crate::users;

/// A process closes its descriptors only after it has freed its memory, which takes about 80 ms a gigabyte.
const LONGEST_DEATH: Duration = Duration::from_secs(2);
const MAX_CLIENTS: usize = 64;
const MAX_PROFILE_ENTRIES: usize = 256;

/// The client's side of a channel that is open.
pub struct Peer {
    /// None if it is on another host, or in another network namespace.
    pub end: Option<End>,
    pub channel: String,
    is_pipe: bool,
}

pub fn inspect(request: &InspectionRequest, share: &HolderShare) -> Inspection {
    with_deadline(request.uid, Resource::Inspection(request.workload.pid), || Ok(read(request, share)))
        .unwrap_or_else(|error| request.unanswered(unreadable("its state", &error)))
}

fn unreadable(what: &str, error: &io::Error) -> Unreadable {
    Unreadable { what: Text::new(format!("{what} ({error})")), timed_out: error.kind() == ErrorKind::TimedOut }
}

fn read(request: &InspectionRequest, share: &HolderShare) -> Inspection {
    let main = ProcDir::of(request.workload).ok();
    let process = main.as_ref().map(|(process, _)| process);
    let keep_mark = has_keep_mark_among(&request.environments);
    // A keep mark covers the profile, so none counts as a throwaway until the mark is known.
    let profile = process.filter(|_| keep_mark.is_ok()).map_or(Ok(None), |process| read_profile(process, request));
    let with_window = process.zip(request.window.as_ref());
    let display = with_window.and_then(|(process, query)| display::virtual_display_of(process, query).ok()?);
    let window = with_window.map(|(_, query)| display::window(display, query, request.trial.as_ref().map(|_| share)));
    let is_stopped = main.as_ref().is_some_and(|(_, stat)| is_stopped(stat));
    Inspection {
        workload: request.workload,
        serial: request.trial.as_ref().map(|query| query.serial),
        window: window.map(Option::unwrap_or_default),
        display,
        process_group: main.as_ref().map(|(_, stat)| stat.pgrp as u32),
        placements: request.placed.iter().filter_map(|among| cgroup::placement_among(among)).collect(),
        user_names: users::look_up_all(&request.users),
        // Last, so that as little time as possible passes between this and a signal.
        channels: match (&keep_mark, &profile) {
            (Err(error), _) => Err(unreadable("its environment", error)),
            (_, Err(error)) if error.kind() == ErrorKind::TimedOut => Err(unreadable("its profile", error)),
            _ => channels(request, share)
                .map(|it| Channels { has_unheld_end: it.has_unheld_end || window == Some(None), is_stopped, ..it })
                .map_err(|error| unreadable("its sockets", &error)),
        },
        profile: profile.unwrap_or_default(),
        keep_mark: keep_mark.ok(),
    }
}

/// Fails as timed out if its file system does not answer. A browser could not save to it, and SIGKILL would follow.
fn read_profile(browser: &ProcDir, request: &InspectionRequest) -> io::Result<Option<(Throwaway, Option<Moment>)>> {
    if let Some(path) = request.profile_to_save.as_ref().map(Text::as_str) {
        // Any error but a timeout is an answer.
        browser.read_folder(path, || Ok(ask_file_systems_of(browser, path).is_ok()))?;
    }
    let Some(query) = &request.profile else { return Ok(None) };
    let user = browser.user()?;
    browser.read_folder(&query.path.folder, || {
        Ok(directory::throwaway(browser, user, query, request.started..=Moment(u64::MAX)))
    })
}

/// The profile's, and that of each folder in it, which may be a link or a mount. Unlike a lookup, `statfs` is never
/// answered from a cache.
fn ask_file_systems_of(browser: &ProcDir, profile: &str) -> io::Result<()> {
    let directory = browser.open_path(profile)?;
    let _ = fstatfs(&directory);
    for entry in Dir::new(directory)?.flatten().take(MAX_PROFILE_ENTRIES) {
        if let Ok(name) = entry.file_name().to_str()
            && !matches!(name, "." | "..")
            && entry.file_type() != FileType::RegularFile
        {
            let _ = browser.open_path(&format!("{profile}/{name}")).map(fstatfs);
        }
    }
    Ok(())
}

pub fn has_keep_mark_among(processes: &[ProcessId]) -> io::Result<bool> {
    for id in processes {
        let environment = if_visible(ProcDir::of(*id).and_then(|(process, _)| process.environment()))?;
        if environment.is_some_and(|environment| has_keep_mark(&environment)) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn channels(request: &InspectionRequest, share: &HolderShare) -> io::Result<Channels> {
    let read = || -> io::Result<(Reading, Vec<Peer>)> {
        let reading = Reading::take(&request.plan, Effort::Descriptors)?;
        let peers = if request.trial.is_some() { peers(&reading)? } else { Vec::new() };
        Ok((reading, peers))
    };
    let members = request.trial.as_ref().filter(|query| query.wants_page_traffic).map(|query| &query.members[..]);
    let pages = members.map(pages::traffic).transpose()?.unwrap_or_default();
    let (mut reading, mut peers) = read()?;
    let is_downloading = request.trial.is_some() && downloads::in_progress(&reading.main, &request.plan)?;
    let (mut clients, mut has_unheld_end) = (Vec::new(), false);
    if let Some(query) = &request.trial
        && !only_the_dying_hold(&peers, query)?
    {
        if !query.dying.is_empty() {
            wait_for_end(&query.dying)?;
            (reading, peers) = read()?;
        }
        clients = find_clients(&peers, query, share)?;
        has_unheld_end =
            clients.iter().any(|client| client.holder.is_none()) && peers.iter().all(|peer| peer.end.is_some());
        // An end that nobody was found to hold may have closed during the search.
        if clients.iter().any(|client| client.holder.is_none()) && read()?.1.len() != peers.len() {
            return Err(io::Error::other("its clients keep changing"));
        }
    }
    if let Some(query) = request.trial.as_ref().filter(|query| query.is_display) {
        let as_client = |id| Client { holder: Some(id), channel: Text::new("its name in DISPLAY"), is_pipe: false };
        let naming = display::named_by(&reading)?.into_iter().filter(|id| !query.members.contains(id));
        clients.extend(naming.take(MAX_CLIENTS).map(as_client));
    }
    let pipe_thread = request.trial.as_ref().and_then(|query| query.pipe_thread.as_deref());
    let pipe_peer_gone = !reading.pipes.is_empty() && reading.pipes.iter().all(|pipe| pipe.peer.is_none());
    Ok(Channels {
        ports: reading.ports(),
        sockets: reading.sockets(&request.plan),
        clients,
        has_unheld_end,
        pipe_peer_gone,
        has_unix_listener: reading.has_unix_listener,
        is_downloading,
        pages,
        is_stopped: false,
        commands_read: pipe_thread.and_then(|name| measurement::commands_read(&reading, name)),
    })
}

pub fn peers(reading: &Reading) -> io::Result<Vec<Peer>> {
    let mut peers = Vec::new();
    for connection in &reading.inbound {
        let end = match reading.diag.tcp_socket(connection.socket.remote, connection.socket.local)? {
            Some(TcpEntry { socket, .. }) if socket.inode == 0 => continue,
            Some(TcpEntry { socket, .. }) => Some(End::Socket(socket.inode)),
            None if is_half_closed(connection) => continue,
            None => None,
        };
        let port = connection.socket.local.port();
        let channel = if end.is_some() {
            format!("port {port}")
        } else {
            format!("port {port} from {}", connection.socket.remote.ip())
        };
        peers.push(Peer { end, channel, is_pipe: false });
    }
    peers.extend(reading.unix_clients.iter().map(|end| Peer {
        end: *end,
        channel: "its Unix socket".to_owned(),
        is_pipe: false,
    }));
    let open_pipes = reading.pipes.iter().filter(|pipe| pipe.peer.is_some());
    peers.extend(open_pipes.map(|pipe| Peer { end: pipe.peer, channel: "its control pipe".to_owned(), is_pipe: true }));
    Ok(peers)
}

/// The quick way to "no client", which need not wait until a large process has freed its memory.
/// A pipe never takes it, because it can have been made further up and handed to anyone.
fn only_the_dying_hold(peers: &[Peer], query: &ClientQuery) -> io::Result<bool> {
    let ends: Option<BTreeSet<End>> = peers.iter().map(|peer| peer.end.filter(|_| !peer.is_pipe)).collect();
    let (Some(ends), Some(relatives), false) = (ends, &query.relatives, peers.is_empty()) else {
        return Ok(peers.is_empty());
    };
    let held_by = |processes: &[ProcessId]| -> io::Result<BTreeSet<End>> {
        let held: io::Result<Vec<_>> = processes.iter().map(|id| ends_held_by(id.pid)).collect();
        Ok(held?.into_iter().flatten().collect())
    };
    let still_dying = |id: &ProcessId| ProcDir::of(*id).is_ok();
    Ok(ends.is_subset(&held_by(&query.dying)?)
        && query.dying.iter().all(still_dying)
        && ends.is_disjoint(&held_by(relatives)?))
}

fn wait_for_end(dying: &[ProcessId]) -> io::Result<()> {
    let deadline = Instant::now() + LONGEST_DEATH;
    for id in dying {
        if let Some((pidfd, _)) = if_visible(ProcDir::with_pidfd(*id))? {
            let left =
                Timespec::try_from(deadline.saturating_duration_since(Instant::now())).map_err(io::Error::other)?;
            rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], Some(&left)))?;
        }
    }
    Ok(())
}

fn find_clients(peers: &[Peer], query: &ClientQuery, share: &HolderShare) -> io::Result<Vec<Client>> {
    let holders = shared_holders_of(&peers.iter().filter_map(|peer| peer.end).collect(), &query.dying, share)?;
    let mut clients = Vec::new();
    for peer in peers {
        let client =
            |holder: Option<ProcessId>| Client { holder, channel: Text::new(&peer.channel), is_pipe: peer.is_pipe };
        match peer.end.and_then(|end| holders.get(&end)) {
            None => clients.push(client(None)),
            Some(found) => {
                let outsiders =
                    found.iter().copied().filter(|id| !query.members.contains(id) && !query.dying.contains(id));
                clients.extend(outsiders.map(Some).map(client));
            }
        }
    }
    clients.dedup();
    clients.truncate(MAX_CLIENTS);
    Ok(clients)
}
