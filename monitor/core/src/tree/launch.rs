//! Reads from the tree who started a workload, and through which wrappers.

use crate::catalogue::{Image, Role, Traits};
use crate::prelude::*;
use crate::tree::{Process, Tree};

/// Beyond this many wrappers, the owner counts as unknown.
const MAX_WRAPPERS: usize = 16;

impl Tree {
    /// Climbs from a main process through its wrappers to its owner. On the way it notes each hand-off, and each step
    /// that the probes did not see and that could have been one.
    pub(crate) fn trace_launch(&self, id: ProcessId, traits: &Traits) -> Launch {
        let mut launch = Launch::default();
        let Some(main) = self.get(id) else { return launch };
        let mut below = main;
        let (mut has_gap, mut by_library, mut may_have_handed_off) = (false, false, false);
        loop {
            has_gap |= below.may_lack_an_exec || below.skips_generations;
            launch.on_purpose = launch.on_purpose.take().or_else(|| below.detacher.as_deref().cloned());
            let Some((creator, process)) = below.creator.and_then(|id| Some((id, self.get(id)?))) else { break };
            let (party, role) = (self.party(creator), process.role());
            let ran_command_string =
                below.forked_by_command_string || (!below.seen_born && process.runs(|it| it.runs_command_string));
            launch.incomplete |= role == Role::Plain && process.image.as_deref().is_none_or(Image::is_unreadable);
            if role.wraps() && launch.links.len() >= MAX_WRAPPERS {
                launch.is_too_deep = true;
                break;
            }
            if !main.seen_born && self.looks_adopted(below) {
                launch.adopted_by = Some(party.name);
                launch.adopter_may_own = false;
                break;
            }
            if !main.seen_born && process.is_namespace_init && role != Role::Init {
                launch.adopted_by = Some(party.name.clone());
                launch.adopter_may_own = true;
            }
            let link = Link::to_owner(party.clone());
            launch.links.push(Link { is_wrapper: role.wraps(), ran_command_string, may_have_handed_off, ..link });
            if role == Role::Detacher {
                launch.on_purpose = Some(party.name.clone());
            }
            if role.wraps() {
                by_library |= process.runs(|it| it.is_relay);
                has_gap |= !process.seen_born && self.may_run_under_nohup(process);
                may_have_handed_off |= !process.seen_born && (process.session == creator.pid || process.ignores_hangup);
                below = process;
                continue;
            }
            if let Some(driver) = process.traits().filter(|_| role == Role::Plain) {
                by_library = true;
                launch.by_daemon = driver.entry.daemon.is_some();
                launch.driver_can_detach = driver.entry.detaches_by_process_group;
            }
            note_owner_role(&mut launch, &party, role);
            launch.owner = Some(party);
            break;
        }
        has_gap |= launch.is_too_deep || (!main.seen_born && launch.links.first().is_some_and(|link| link.is_wrapper));
        // A library that makes temporary profiles, a relay or a driver does not start browsers through `nohup`.
        let may_be_handed_off = traits.removable_profile().is_none() && !by_library;
        launch.unseen = has_gap && may_be_handed_off;
        for link in &mut launch.links {
            link.may_have_handed_off &= may_be_handed_off;
        }
        if launch.adopted_by.is_some() && !launch.adopter_may_own {
            if traits.unit_main_pid.is_some_and(|pid| launch.leads_with(id, pid)) {
                launch.service = launch.adopted_by.take();
            }
            launch.links.clear();
        }
        if traits.entry.daemon.is_some() {
            launch = Launch { service: launch.service, incomplete: launch.incomplete, ..Launch::default() };
        }
        launch
    }

    /// Whether its parent is an init, and nothing shows that the init started it.
    fn looks_adopted(&self, child: &Process) -> bool {
        let Some((id, parent)) = child.creator.and_then(|id| Some((id, self.get(id)?))) else { return false };
        if parent.role() != Role::Init {
            // In `chromium & exec sleep infinity` the two share a session. What `docker exec` starts has another.
            return parent.is_namespace_init && parent.runs(|it| it.is_placeholder) && parent.session != child.session;
        }
        // A container's init starts one command, and ends with it.
        let as_old = self.children(id).filter_map(|id| self.get_live(id)).filter(|it| it.born <= child.born);
        !(parent.is_namespace_init && child.role().wraps() && as_old.count() == 1)
    }

    /// Its creator, if that is one which adopts orphans.
    pub(crate) fn adopter_of(&self, id: ProcessId) -> Option<ProcessId> {
        let parent = self.get(id)?.creator?;
        self.get(parent).filter(|it| it.role() == Role::Init || it.is_namespace_init).map(|_| parent)
    }

    /// The one trace that `nohup` leaves in procfs. A process that only inherited it was not handed off itself.
    pub(crate) fn may_run_under_nohup(&self, process: &Process) -> bool {
        process.ignores_hangup && !process.creator.and_then(|id| self.get(id)).is_some_and(|it| it.ignores_hangup)
    }

    /// Whether the line of its creators breaks off at a process whose parent is in scope. That parent ended while a
    /// sweep was reading, and the next sweep will show who has adopted its child.
    pub(crate) fn lost_a_parent(&self, id: ProcessId) -> bool {
        self.get(self.ancestors(id).last().unwrap_or(id)).is_some_and(|eldest| eldest.context.parent_pid != 0)
    }

    /// Those on whose behalf a workload was started, nearest first: its wrappers and its owner and, where that is a
    /// driver, that one's wrappers and owner too.
    pub(crate) fn launchers(&self, main: ProcessId) -> Vec<ProcessId> {
        let mut found = Vec::new();
        let mut below = self.get(main);
        for id in self.ancestors(main).take(2 * MAX_WRAPPERS) {
            let Some(process) = self.get(id) else { break };
            if below.is_some_and(|child| !child.seen_born && self.looks_adopted(child)) {
                break;
            }
            found.push(id);
            let acts_for_another = process.runs(|it| it.role.wraps() || it.traits.is_some());
            if !acts_for_another {
                break;
            }
            below = Some(process);
        }
        found
    }
}

/// What an init or a supervisor starts is a service, and what a person's shell starts is left on purpose.
pub fn note_owner_role(launch: &mut Launch, owner: &Party, role: Role) {
    match role {
        Role::Init | Role::Supervisor => launch.service = Some(owner.known_as().clone()),
        Role::InteractiveShell if launch.on_purpose.is_none() => {
            launch.on_purpose = Some(Text::new("an interactive shell"));
            launch.from_prompt = true;
        }
        Role::InteractiveShell | Role::Plain | Role::Wrapper | Role::Detacher => {}
    }
}
