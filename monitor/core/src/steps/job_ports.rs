//! Follows the connections to jobs' ports, so that a server which someone polls is known to be in use.

use crate::messages::Request;
use crate::prelude::*;
use crate::steps::Core;
use crate::workload::Visits;

/// Further ports show only the connections that are open at an examination.
const MAX_PORTS: usize = 4096;
/// How far above a caller the harness is looked for.
const MAX_ANCESTORS: usize = 24;

impl Core {
    pub(super) fn watch_job_ports(&mut self, holder: ProcessId, ports: &[Port]) {
        let watched = &mut self.host.orphans.ports;
        for port in ports {
            if !watched.contains_key(port) && watched.len() < MAX_PORTS {
                let mut visits = Visits::default();
                visits.note_new_port(self.host.now);
                watched.insert(*port, (holder, visits));
                self.agenda.request(Request::WatchPort(*port, true));
            }
        }
    }

    pub(super) fn unwatch_ended_jobs_ports(&mut self) {
        let (tree, orphans) = (&self.host.tree, &mut self.host.orphans);
        for (port, _) in orphans.ports.extract_if(.., |_, (holder, _)| tree.get_live(*holder).is_none()) {
            if self.host.workloads.peer_at(port).is_none() {
                self.agenda.request(Request::WatchPort(port, false));
            }
        }
    }

    /// A caller that the job's harness started counts only while it, or one that ran it, lives.
    pub(super) fn job_dialled(&mut self, at: Moment, caller: ProcessId, port: Port) {
        let (tree, orphans) = (&self.host.tree, &mut self.host.orphans);
        let Some((holder, visits)) = orphans.ports.get_mut(&port) else { return };
        let harness_of = |id: &ProcessId| Some(orphans.origins.get(id)?.job.as_ref()?.descent.starters.last()?.id);
        let harness = harness_of(holder);
        let mut line: Vec<_> = [caller].into_iter().chain(tree.ancestors(caller)).take(MAX_ANCESTORS).collect();
        let is_inside = |id: &ProcessId| harness.is_some() && (Some(*id) == harness || harness_of(id) == harness);
        line.truncate(line.iter().rposition(is_inside).map_or(0, |last| last + 1));
        visits.forget_insiders_unless(|id| tree.is_running(id));
        visits.note_local_caller(at, caller, &line);
    }
}
