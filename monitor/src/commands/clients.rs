//! Who holds a workload's control channel at this moment. The command finds out, with its own user's rights, because
//! that reads every process's descriptors.

use monitor_core::catalogue::base_name;
use monitor_core::domain::{ProcessId, Text};
use monitor_core::messages::{ChannelPlan, Client, ClientQuery, InspectionRequest};

use crate::control::view::{ChannelHint, ClientView, PartyView, WorkloadView};
use crate::observe::inspector;
use crate::observe::process::ProcDir;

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
        wants_placement: false,
    };
    let view = |client: Client| ClientView { holder: client.holder.and_then(party), channel: client.channel };
    Some(inspector::inspect(&request).channels.ok()?.clients.into_iter().map(view).collect())
}

fn party(id: ProcessId) -> Option<PartyView> {
    let executable = ProcDir::of(id).and_then(|(process, _)| process.executable());
    Some(PartyView {
        id,
        pid: id.pid,
        name: Text::new(base_name(&executable.ok()?.0)),
        command_line: None,
        alive: true,
    })
}
