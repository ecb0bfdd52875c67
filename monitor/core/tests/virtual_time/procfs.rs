//! What the daemon's workers would read from the made-up kernel.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use monitor_core::catalogue::has_keep_mark;
use monitor_core::domain::{Directory, Placement, ProcessId, Text, Throwaway};
use monitor_core::messages::*;

use crate::world::{Channel, DIRECTORY_UID, World, user_name};

fn throwaway(query: &ProfileQuery, uid: u32) -> Throwaway {
    let profile = Directory { path: query.path.clone(), device: 1, inode: 1, born: None };
    let (singleton, singleton_folder) = (Some(profile.clone()), query.singleton_folder.clone());
    Throwaway { profile, singleton, singleton_folder, mount_namespace: 1, outer_folder: None, uid, gid: uid }
}

/// A connection begins with a handshake.
fn bytes_read(channel: &Channel) -> u64 {
    (channel.commands + u64::from(!channel.is_pipe)) * 100
}

impl World {
    pub fn readable_cgroup(&self, id: ProcessId) -> Option<&'static str> {
        let task = &self.tasks[&id];
        (self.is_alive(id) && !task.hides_cgroup).then_some(task.cgroup)
    }

    pub fn placement(&self, id: ProcessId) -> Option<Placement> {
        Some(Placement { cgroup: Text::new(self.readable_cgroup(id)?), ..Placement::default() })
    }

    pub fn look_up(&self, users: &BTreeSet<u32>) -> Vec<(u32, Text)> {
        let known = users.iter().filter(|uid| **uid != DIRECTORY_UID || !self.directory_is_down);
        known.map(|uid| (*uid, Text::new(user_name(*uid)))).collect()
    }

    pub fn snapshot(&mut self) -> Snapshot {
        self.pass(Duration::from_micros(1));
        let sight = |&id: &ProcessId| Sighting {
            id,
            parent_pid: self.context(id).parent_pid,
            session: self.tasks[&id].session,
            uid: self.tasks[&id].uid,
            invocation: Some(self.tasks[&id].invocation.clone()),
            exiting: false,
            unresponsive: false,
            ignores_hangup: self.tasks[&id].ignores_hangup,
            is_namespace_init: self.tasks[&id].is_namespace_init,
        };
        Snapshot { began: self.now, processes: self.live.values().map(sight).collect() }
    }

    pub fn inspect(&self, request: &InspectionRequest) -> Inspection {
        let (id, timed_out) = (request.workload, self.hung.contains(&request.workload));
        let unanswered = request.unanswered(Unreadable { what: Text::default(), timed_out });
        if timed_out {
            return unanswered;
        }
        let place = |members: &Vec<_>| members.iter().find_map(|it| Some((*it, self.placement(*it)?)));
        let placed = Inspection {
            placements: request.placed.iter().filter_map(place).collect(),
            user_names: self.look_up(&request.users),
            ..unanswered
        };
        if !request.plan.servers.iter().any(|server| self.is_alive(*server)) {
            return placed;
        }
        let mut channels =
            Channels { ports: self.ports.get(&id).copied().into_iter().collect(), ..Channels::default() };
        if let Some(ClientQuery { members, dying, pipe_thread, .. }) = &request.trial {
            let by_pipe = self.channels.iter().filter(|it| it.server == id && it.is_pipe).map(bytes_read).sum();
            channels.commands_read = pipe_thread.as_ref().map(|_| CommandsRead::new(by_pipe, self.connections_to(id)));
            if self.with_unheld_end.contains(&id) {
                channels.has_unheld_end = true;
                channels.clients.push(Client { holder: None, channel: Text::default(), is_pipe: false });
            }
            for channel in self.channels.iter().filter(|it| it.server == id) {
                let is_pipe = channel.is_pipe;
                if is_pipe && request.plan.control_fds.is_empty() {
                    continue;
                }
                let holders = channel.holders.iter().filter(|it| !dying.contains(it));
                channels.pipe_peer_gone |= is_pipe && holders.clone().next().is_none();
                let client = |holder: &ProcessId| Client { holder: Some(*holder), channel: Text::default(), is_pipe };
                channels.clients.extend(holders.filter(|it| !members.contains(it)).map(client));
            }
        }
        Inspection {
            channels: Ok(channels),
            profile: request
                .profile
                .as_ref()
                .filter(|_| self.is_alive(id))
                .map(|query| (throwaway(query, request.uid), None)),
            keep_mark: Some(self.has_mark_among(&request.environments)),
            process_group: Some(1),
            window: self.windows.get(&id).copied(),
            ..placed
        }
    }

    pub fn search(&self, request: &ProfileSearch) -> Option<Throwaway> {
        (!self.has_mark_among(&request.environments)).then(|| throwaway(&request.query, request.uid))
    }

    fn has_mark_among(&self, ids: &[ProcessId]) -> bool {
        ids.iter().any(|id| self.is_alive(*id) && has_keep_mark(&self.tasks[id].invocation.environment))
    }

    pub fn check(&mut self, request: &CheckRequest) -> CheckReport {
        let measurements = request.workloads.iter().map(|request| Measurement {
            workload: request.workload,
            stopped: false,
            executable_replaced: false,
            cpu: Duration::ZERO,
            memory_bytes: request.wants_memory.then(|| self.memory_of(&request.members)),
            placement: self.placement(request.workload).filter(|_| request.wants_placement),
            activity: self.activity.get(&request.workload).cloned().or_else(|| self.read_activity(request.workload)),
        });
        CheckReport { measurements: measurements.collect(), ..CheckReport::default() }
    }

    fn memory_of(&self, pids: &[u32]) -> u64 {
        pids.iter().filter_map(|pid| self.live.get(pid)).map(|id| self.tasks[id].memory_bytes).sum()
    }

    fn read_activity(&mut self, id: ProcessId) -> Option<Activity> {
        if !self.is_alive(id) {
            return None;
        }
        let ports = self.ports.get(&id).copied().into_iter().collect();
        let mut activity = Activity { ports, connections: self.connections_to(id).collect(), ..Activity::default() };
        for channel in self.channels.iter_mut().filter(|it| it.server == id) {
            let (is_open, bytes) = (!channel.holders.is_empty(), bytes_read(channel));
            channel.was_checked |= is_open;
            if channel.is_pipe {
                activity.pipe = Some(PipeActivity { read_bytes: Some(bytes), unread_bytes: 0, peer_gone: !is_open });
            }
        }
        Some(activity)
    }

    fn connections_to(&self, id: ProcessId) -> impl Iterator<Item = Connection> {
        let is_open = move |(_, it): &(usize, &Channel)| it.server == id && !it.is_pipe && !it.holders.is_empty();
        self.channels.iter().enumerate().filter(is_open).map(|(number, channel)| Connection {
            client: SocketAddr::from(([127, 0, 0, 1], number as u16)),
            open: true,
            outbound: false,
            command_bytes: bytes_read(channel),
            command_segments: channel.commands,
            reply_bytes: bytes_read(channel),
            unread_bytes: 0,
        })
    }
}
