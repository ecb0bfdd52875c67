//! What the tree says about a workload's clients: who could be one, and which of them inherits it.

use crate::model::identity::ProcessId;
use crate::model::inspection::{Client, ClientQuery};
use crate::model::workload::Workload;
use crate::policy::Warden;
use crate::report::verdict::Ending;

/// With more, it is quicker to wait until the dying have closed their descriptors.
const MAX_RELATIVES: usize = 64;

impl Warden {
    pub(super) fn client_query(&self, workload: &Workload) -> ClientQuery {
        let seen_to_end = |id: &ProcessId| self.end_of(*id).is_some_and(|(_, ending)| ending != Ending::Unseen);
        let dying: Vec<ProcessId> = workload.launch.link_ids().filter(seen_to_end).collect();
        let mut relatives = Vec::new();
        for id in &dying {
            relatives.extend(self.table.ancestors(*id).take(1));
            relatives.extend(self.table.descendants(*id, |_| true));
        }
        relatives.retain(|id| self.table.is_well(*id) && !workload.members.contains(id) && !dying.contains(id));
        // An heir shares its channel with its siblings, and so may any process whose fork was not seen.
        let are_known = self.saw_all_of(workload) && workload.first_owner.is_none() && relatives.len() <= MAX_RELATIVES;
        ClientQuery {
            serial: self.inspections,
            members: workload.members.iter().copied().collect(),
            dying,
            relatives: are_known.then_some(relatives),
        }
    }

    /// Whether someone who could share a descriptor with the dying has appeared since these were searched.
    pub(super) fn has_new_relatives(&self, workload: &Workload, searched: &[ProcessId]) -> bool {
        self.client_query(workload).relatives.is_none_or(|now| now.iter().any(|id| !searched.contains(id)))
    }

    /// Whether every fork and every connection since its start has been observed.
    pub(super) fn saw_all_of(&self, workload: &Workload) -> bool {
        self.is_sure()
            && self
                .table
                .get(workload.id())
                .is_some_and(|main| main.seen_born && self.sight.last_loss.is_none_or(|loss| loss < main.born))
    }

    /// The client that is the owner, or else one that got its channel from the owner by a fork.
    pub(super) fn heir(&self, workload: &Workload, clients: &[Client]) -> Option<ProcessId> {
        let holders = || clients.iter().filter_map(|client| Some((client.holder?, client.is_pipe)));
        let owner = workload.launch.owner_id()?;
        let founder = workload.first_owner.unwrap_or(owner);
        let inherited = |&(id, is_pipe): &(ProcessId, bool)| {
            self.table.is_well(id)
                && self.table.ancestors(id).any(|ancestor| ancestor == founder)
                && (is_pipe || (self.saw_all_of(workload) && !self.dialled_by_itself(workload, id, founder)))
        };
        (holders().find(|&(id, _)| id == owner && self.table.is_well(id)))
            .or_else(|| holders().find(inherited))
            .map(|(id, _)| id)
    }
}
