//! How a workload came to run: its owner, the wrappers between them, and what they imply.

use crate::prelude::*;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub process: Party,
    pub is_wrapper: bool,
    /// It was a subshell or a shell running a command string when it started the next in line.
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    pub ran_command_string: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// Those whose end calls for a verdict: the wrappers, nearest first, then the owner. Empty once detached.
    pub links: Vec<Link>,
    /// The last owner that it had, living or not.
    pub owner: Option<Party>,
    /// The supervisor that runs it.
    pub service: Option<Text>,
    /// The means by which it was left on purpose.
    pub on_purpose: Option<Text>,
    /// The init that was its parent when a sweep first saw it.
    pub adopted_by: Option<Text>,
    /// Part of the launch was not seen, and could have been a `nohup`.
    pub unseen: bool,
    /// Its owner is a daemon, whose end in any way abandons it.
    #[serde(rename = "by_agent_browser")]
    pub by_daemon: bool,
    /// Its driver gives it its own process group when asked to leave it running.
    pub driver_can_detach: bool,
    /// The executable of one of its creators is not known.
    #[serde(skip)]
    pub incomplete: bool,
}

impl Launch {
    /// Whether `pid` is the main process or a wrapper of it.
    pub fn leads_with(&self, main: ProcessId, pid: u32) -> bool {
        main.pid == pid || self.links.iter().any(|link| link.is_wrapper && link.process.pid == pid)
    }

    pub fn link_ids(&self) -> impl Iterator<Item = ProcessId> {
        self.links.iter().map(|link| link.process.id)
    }

    pub fn owner_id(&self) -> Option<ProcessId> {
        self.owner.as_ref().map(|owner| owner.id)
    }
}
