//! How a workload came to run: its owner, the wrappers between them, and what they imply.

use serde::{Deserialize, Serialize};

use crate::model::identity::ProcessId;
use crate::model::image::{Image, Traits};
use crate::model::role::Role;
use crate::model::table::Table;
use crate::report::redact::Text;
use crate::report::verdict::Party;

/// Beyond this many wrappers, the owner counts as unknown.
const MAX_WRAPPERS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub process: Party,
    pub is_wrapper: bool,
    /// It was a subshell or a shell running a command string when it started the next in line.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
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
    pub by_agent_browser: bool,
    /// Its driver gives it its own process group when asked to leave it running.
    pub driver_can_detach: bool,
    /// The trail crosses a process whose executable is not known.
    #[serde(skip)]
    pub incomplete: bool,
}

impl Launch {
    pub fn trace(table: &Table, root: ProcessId, traits: &Traits) -> Launch {
        let mut launch = Launch::default();
        let Some(main) = table.get(root) else { return launch };
        let mut below = main;
        let (mut torn, mut swept) = (false, false);
        let mut by_driver = false;
        loop {
            torn |= below.torn || below.spliced;
            swept |= !below.seen_born;
            launch.on_purpose = launch.on_purpose.take().or_else(|| below.detacher.as_deref().cloned());
            let Some((id, process)) = below.creator.and_then(|id| Some((id, table.get(id)?))) else { break };
            let party = table.party(id);
            let ran_command_string = below.forked_by_command_string
                || (!below.seen_born && process.image.as_ref().is_some_and(|image| image.runs_command_string));
            launch.incomplete |=
                process.role() == Role::Plain && process.image.as_deref().is_none_or(Image::is_unreadable);
            match process.role() {
                Role::Wrapper | Role::Detacher if launch.links.len() < MAX_WRAPPERS => {
                    if process.role() == Role::Detacher {
                        launch.on_purpose = Some(party.name.clone());
                    }
                    launch.links.push(Link { process: party, is_wrapper: true, ran_command_string });
                    below = process;
                    continue;
                }
                Role::Wrapper | Role::Detacher => {
                    torn = true;
                    break;
                }
                Role::Init if !main.seen_born => {
                    launch.adopted_by = Some(party.name);
                    break;
                }
                Role::Init | Role::Supervisor => launch.service = Some(party.name.clone()),
                Role::InteractiveShell => launch.on_purpose = Some(Text::new("an interactive shell")),
                Role::Plain => {
                    if let Some(driver) = process.image.as_ref().and_then(|image| image.traits.as_ref()) {
                        by_driver = true;
                        launch.by_agent_browser = driver.entry.agent_browser_daemon;
                        launch.driver_can_detach = driver.entry.detaches_by_process_group;
                    }
                }
            }
            launch.owner = Some(party.clone());
            launch.links.push(Link { process: party, is_wrapper: false, ran_command_string });
            break;
        }
        let has_wrapper = launch.links.first().is_some_and(|link| link.is_wrapper);
        // A library that makes temporary profiles, or a driver, does not start browsers through `nohup`.
        launch.unseen = (torn || (swept && has_wrapper)) && traits.removable_profile().is_none() && !by_driver;
        if launch.adopted_by.is_some() {
            if traits.unit_main_pid.is_some_and(|pid| launch.leads_with(root, pid)) {
                launch.service = launch.adopted_by.take();
            }
            launch.links.clear();
        }
        if traits.entry.agent_browser_daemon {
            launch = Launch { service: launch.service, incomplete: launch.incomplete, ..Launch::default() };
        }
        launch
    }

    /// Whether `pid` is the main process or a wrapper of it.
    pub fn leads_with(&self, root: ProcessId, pid: u32) -> bool {
        root.pid == pid || self.links.iter().any(|link| link.is_wrapper && link.process.pid == pid)
    }

    pub fn link_ids(&self) -> impl Iterator<Item = ProcessId> {
        self.links.iter().map(|link| link.process.id)
    }

    pub fn owner_id(&self) -> Option<ProcessId> {
        self.owner.as_ref().map(|owner| owner.id)
    }
}

/// Those on whose behalf a workload was started, nearest first: its wrappers and its owner and, where that is a driver
/// or a relay, that one's wrappers and owner too.
pub fn launchers(table: &Table, root: ProcessId) -> Vec<ProcessId> {
    let mut found = Vec::new();
    let mut below = table.get(root);
    for id in table.ancestors(root).take(2 * MAX_WRAPPERS) {
        let Some(process) = table.get(id) else { break };
        let may_have_adopted = process.role() == Role::Init && below.is_some_and(|child| !child.seen_born);
        if may_have_adopted {
            break;
        }
        found.push(id);
        let acts_for_another = process.role().wraps()
            || process.image.as_ref().is_some_and(|image| image.is_relay || image.traits.is_some());
        if !acts_for_another {
            break;
        }
        below = Some(process);
    }
    found
}
