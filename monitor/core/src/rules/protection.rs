//! Rule 1: who is never signalled.

use crate::host::Host;
use crate::prelude::*;
use crate::scope::Candidate;
use crate::tree::Process;
use crate::workload::Workload;

/// Why a workload may never be signalled.
pub fn of(host: &Host, workload: &Workload) -> Option<Evidence> {
    let protected = || protected_among(host, workload.members().iter().copied().collect());
    workload.keep_evidence().or_else(|| Some(Evidence::ProtectedProcess { pid: protected()?.pid }))
}

/// A protected process that is one of these, or descends from one.
pub fn protected_among(host: &Host, mut unvisited: Vec<ProcessId>) -> Option<ProcessId> {
    let mut visited = BTreeSet::new();
    while let Some(id) = unvisited.pop() {
        if is_protected(host, id) {
            return Some(id);
        }
        if visited.insert(id) {
            unvisited.extend(host.tree.children(id));
        }
    }
    None
}

/// A process whose program is not known could be a protected one. That covers kernel threads too.
pub fn is_protected(host: &Host, id: ProcessId) -> bool {
    host.tree.get_live(id).is_some_and(|process| {
        id.pid == 1
            || id == host.mode.own
            || host.mode.protected_pids.contains(&id.pid)
            || process.image.as_ref().is_none_or(|image| {
                image.is_protected || image.protected_in.iter().any(|scope| may_be_in(host, id, process, scope))
            })
            || is_kept(host, id)
    })
}

/// Outside a workload only its user is known, so only `users` can rule a scope out. What would have spared a server,
/// a worker or a job in that way also stops its reap.
fn may_be_in(host: &Host, id: ProcessId, process: &Process, name: &Text) -> bool {
    let Some(scope) = host.policy.scopes.iter().find(|it| it.policy.scope.as_ref() == Some(name)) else { return true };
    let uid = process.context.uid;
    let candidate = Candidate { uid, user: host.user_name(uid), placement: None, workload: None };
    let by_user = scope.selectors.select(candidate) != Some(false);
    host.workload_of(id).map_or(by_user, |it| it.policy().may_be_of(name) || (it.is_orphan() && by_user))
}

/// Whether the process has a keep mark, as a workload's main process or otherwise.
pub fn is_kept(host: &Host, id: ProcessId) -> bool {
    host.workloads.get(id).is_some_and(Workload::is_kept) || host.marks.is_kept(id)
        // It may have ended before a sweep came back, or have had its exec lost, and so be no workload.
        || host.tree.get(id).and_then(|it| it.traits()).is_some_and(|it| it.keep_mark)
}
