//! Who holds a workload's control channel at this moment. The command finds out, with its own user's rights, because
//! that reads every process's descriptors.

use monitor_core::catalogue::{Catalogue, Classifier};
use monitor_core::domain::{ProcessId, Text};
use monitor_core::messages::{ChannelPlan, Client, ClientQuery, InspectionRequest};

use crate::control::view::{ChannelHint, ClientView, PartyView, WorkloadView};
use crate::observe::process::ProcDir;
use crate::observe::{holders, inspector, sweep};
use crate::users;

/// None if the workload cannot be inspected from here.
pub fn find(workload: &WorkloadView, hint: ChannelHint) -> Option<Vec<ClientView>> {
    ProcDir::of(*hint.servers.first()?).ok()?;
    let ChannelHint { servers, control_fds, unix_listeners, ports } = hint;
    let request = InspectionRequest {
        workload: workload.id,
        uid: workload.uid,
        started: workload.id.started(),
        plan: ChannelPlan { servers, control_fds, unix_listeners, ports, ..ChannelPlan::default() },
        trial: Some(ClientQuery { members: workload.members.clone(), ..ClientQuery::default() }),
        profile: None,
        profile_to_save: None,
        window: None,
        environments: Vec::new(),
        placed: Vec::new(),
        users: Default::default(),
    };
    let view = |client: Client| ClientView { holder: client.holder.and_then(party), channel: client.channel };
    let inspection = inspector::inspect(&request, &holders::searches().join(()));
    Some(inspection.channels.ok()?.clients.into_iter().map(view).collect())
}

fn party(id: ProcessId) -> Option<PartyView> {
    let classifier = Classifier { catalogue: Catalogue::built_in_plus(Catalogue::default()), ..Classifier::default() };
    let sighting = sweep::sight(id.pid, &classifier).ok()??;
    let invocation = sighting.invocation.filter(|it| sighting.id == id && !it.executable.is_empty())?;
    Some(PartyView {
        id,
        pid: id.pid,
        name: Text::new(invocation.program().name()),
        program: classifier.catalogue.known_as(invocation.program()),
        user: users::name(sighting.uid),
        command_line: None,
        alive: true,
    })
}
