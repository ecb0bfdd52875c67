//! All that rules 16 to 18 may know about one tree.

use crate::host::Host;
use crate::messages::{End, ProcessState};
use crate::orphans::{Orphan, Use};
use crate::prelude::*;
use crate::rules::orphans::Members;
use crate::scope::WorkloadPolicy;
use crate::workload::Visits;

pub struct Case<'a> {
    pub host: &'a Host,
    pub root: ProcessId,
    pub tree: &'a Orphan,
    pub members: &'a Members<'a>,
    pub root_state: &'a ProcessState,
    /// The main process's.
    pub origin: Option<&'a Origin>,
    pub policy: WorkloadPolicy,
}

/// The processes of a group that would go at the same time, and so are not each other's clients or peers.
#[derive(Default)]
pub struct Going {
    pub processes: BTreeSet<ProcessId>,
    pub ends: BTreeSet<End>,
    /// What the group's other processes hold, each with the root of its tree. What was handed off is in none.
    pub survivors_ends: BTreeSet<(End, Option<ProcessId>)>,
}

impl<'a> Case<'a> {
    pub fn new(
        host: &'a Host,
        root: ProcessId,
        tree: &'a Orphan,
        members: &'a Members<'a>,
        root_state: &'a ProcessState,
    ) -> Case<'a> {
        let placement = members.state_of(tree.main).unwrap_or(root_state).placement.as_ref();
        let policy = host.policy_of_process(tree.main, placement);
        Case { host, root, tree, members, root_state, origin: host.orphans.origin(tree.main), policy }
    }

    /// Those that hold a connection to it now.
    pub fn clients(&self, going: &Going) -> Vec<Evidence> {
        let is_own = |end: &End| {
            let mut own = self.members.states().chain(self.members.owned.iter().copied());
            going.ends.contains(end) || own.any(|state| state.channels.iter().any(|it| it.end == *end))
        };
        let connections = self.members.states().flat_map(|it| &it.clients);
        let channels: BTreeSet<_> =
            connections.filter(|(end, _)| !end.as_ref().is_some_and(is_own)).map(|(_, name)| name).collect();
        channels.into_iter().map(|channel| Evidence::Client { pid: None, channel: channel.clone() }).collect()
    }

    /// As `tee` is in `nohup job | tee log`. A writer would die of SIGPIPE without it, and a reader would stop short.
    pub fn is_piped_to_a_survivor(&self, going: &Going) -> bool {
        let own = || self.members.states().flat_map(|it| &it.channels).map(|it| it.end);
        let far_end =
            |end| if let End::Pipe { inode, writes } = end { Some(End::Pipe { inode, writes: !writes }) } else { None };
        let mut holders = own()
            .filter_map(far_end)
            .flat_map(|end| going.survivors_ends.range((end, None)..=(end, Some(ProcessId::MAX))));
        holders.any(|(_, root)| *root != Some(self.root))
    }

    /// By anyone who stays, from a minute before the last of its harnesses ended. A tree can be found much later than
    /// that, since the end of a wrapper gives it a new root.
    pub fn past_use(&self, harnesses: &[Party], going: &Going) -> Option<Use> {
        let (host, known) = (self.host, self.tree.last_use);
        let ends = harnesses.iter().filter_map(|it| Some(host.tree.get(it.id)?.end.as_deref()?.0));
        let since = ends.max().map_or(self.tree.found, |ended| ended.min(self.tree.found));
        let stays =
            |id| host.tree.is_running(id) && !going.processes.contains(&id) && self.members.state_of(id).is_none();
        let last_call = self.visits().flat_map(|it| it.recent(since, stays)).map(|visit| visit.at).max();
        // Nothing reports the end of a connection, so one that no examination has seen may have lasted until now.
        let is_unseen = |at| at > since && Some(Use::Ended(at)) > known;
        known.max(last_call.map(|at| Use::Ended(if is_unseen(at) { host.now } else { at })))
    }

    /// However long ago. A connection that is open now may be that caller's.
    pub fn was_called_from_outside(&self) -> bool {
        self.visits().any(Visits::has_had_an_outsider)
    }

    fn visits(&self) -> impl Iterator<Item = &Visits> {
        let ports = self.members.states().flat_map(|it| &it.ports);
        ports.filter_map(|port| self.host.orphans.ports.get(port)).map(|(_, visits)| visits)
    }

    /// Of a server that uses no CPU. A child that it has started since it was seen waiting is a task, unless that is a
    /// server too.
    pub fn has_a_task_in_hand(&self, server: &Origin) -> bool {
        let is_task = |id: ProcessId| {
            server.seen_waiting.is_some_and(|at| id.started() > at)
                && self.host.tree.get(id).is_some_and(|it| !it.role().wraps())
                && self.host.orphans.origin(id).is_none_or(|it| it.inputs.is_empty())
        };
        // A listener's thread is blocked on a TCP socket too.
        self.members.own.iter().any(|(id, it)| {
            is_task(*id) || it.has_unfinished_file || (it.awaits_a_reply && (it.has_connection || !it.listens))
        })
    }

    pub fn listens(&self) -> bool {
        self.members.states().any(|it| it.listens)
    }

    /// The first workload that one of its processes owns.
    pub fn owned_workload(&self) -> Option<ProcessId> {
        self.members.own.iter().find_map(|(id, _)| self.host.workloads.dependants_of(*id).first().copied())
    }
}
