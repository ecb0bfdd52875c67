//! How a workload came to run: its owner, the wrappers between them, and what they imply.

use crate::prelude::*;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub process: Party,
    pub is_wrapper: bool,
    /// It was a subshell or a shell running a command string when it started the next in line.
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    pub ran_command_string: bool,
    /// It was a wrapper, and has become the owner by executing an ordinary program.
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    pub was_wrapper: bool,
    /// A wrapper below it started unseen, and looks as if `setsid` or `nohup` could have started it.
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    pub may_have_handed_off: bool,
}

impl Link {
    pub fn to_owner(process: Party) -> Link {
        Link { process, is_wrapper: false, ran_command_string: false, was_wrapper: false, may_have_handed_off: false }
    }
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
    /// The only such means is the interactive shell that owns it.
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    pub from_prompt: bool,
    /// The init, or other pid 1 of a namespace, that was its parent when a sweep first saw it.
    pub adopted_by: Option<Text>,
    /// That one is an ordinary program, which may also have started it.
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    pub adopter_may_own: bool,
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
    /// It has more wrappers than are followed.
    #[serde(skip)]
    pub is_too_deep: bool,
}

impl Launch {
    /// Whether `pid` is the main process or a wrapper of it.
    pub fn leads_with(&self, main: ProcessId, pid: u32) -> bool {
        main.pid == pid || self.links.iter().any(|link| link.is_wrapper && link.process.pid == pid)
    }

    /// A supervisor or a prompt vouches for a workload only for as long as the wrappers in between are not killed.
    pub fn without_service_or_prompt(self) -> Launch {
        Launch { service: None, on_purpose: self.on_purpose.filter(|_| !self.from_prompt), from_prompt: false, ..self }
    }

    pub fn link_ids(&self) -> impl Iterator<Item = ProcessId> {
        self.links.iter().map(|link| link.process.id)
    }

    pub fn owner_id(&self) -> Option<ProcessId> {
        self.owner.as_ref().map(|owner| owner.id)
    }
}
