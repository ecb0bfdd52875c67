//! Rule 1: who is never signalled.

use std::collections::HashSet;

use crate::model::identity::ProcessId;
use crate::model::workload::Workload;
use crate::policy::Warden;
use crate::report::verdict::Evidence;

impl Warden {
    pub(super) fn shield(&self, workload: &Workload) -> Option<Evidence> {
        if workload.is_kept() {
            return Some(if workload.maybe_kept { Evidence::LedgerDamaged } else { Evidence::KeepMark });
        }
        let found = self.protected_among(workload.members.iter().copied().collect())?;
        Some(Evidence::ProtectedProcess { pid: found.pid })
    }

    /// A protected process that is one of these, or descends from one.
    pub(super) fn protected_among(&self, mut unvisited: Vec<ProcessId>) -> Option<ProcessId> {
        let mut visited = HashSet::new();
        while let Some(id) = unvisited.pop() {
            if self.is_protected(id) {
                return Some(id);
            }
            if visited.insert(id) {
                unvisited.extend(self.table.children(id));
            }
        }
        None
    }

    /// A process whose program is not known could be a protected one. That covers kernel threads too.
    pub(super) fn is_protected(&self, id: ProcessId) -> bool {
        self.table.get_live(id).is_some_and(|process| {
            id.pid == 1
                || id == self.mode.own
                || self.mode.protected_pids.contains(&id.pid)
                || process.image.as_ref().is_none_or(|image| image.is_protected)
                || self.is_kept(id)
        })
    }
}
