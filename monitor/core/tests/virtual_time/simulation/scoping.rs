//! The truth about scopes and limits: whose policy applies to a process, and what each check and verdict had to see.

use monitor_core::Input;
use monitor_core::domain::{Detail, Event, ProcessId};
use monitor_core::messages::Request;

use super::programs::Fact;
use super::readings::Selectable;
use super::scopes::Settings;
use super::truth::{Trial, Truth, Unheard, Workload};
use crate::world::{DIRECTORY_UID, World};

impl Truth {
    /// A workload keeps its name until its main process is seen to have become something else.
    pub fn selectable<'w>(&self, world: &'w World, id: ProcessId) -> Selectable<'w> {
        let (own, process) = (world.selectable(id), &self.processes[&id]);
        let workload = self.workloads.get(&id).filter(|_| process.root == Some(id) || process.program_missed.is_some());
        Selectable { name: workload.map_or(own.name, |it| it.program.name()), ..own }
    }

    /// Such settings, if the daemon could know them to be its scope's, and whether those of its true scope are such too.
    pub fn may_be(&self, world: &World, id: ProcessId, such: impl Fn(&Settings) -> bool) -> Option<(&Settings, bool)> {
        let (scopes, it) = (&self.config.scopes, self.selectable(world, id));
        let believed = self.readings.believed(scopes, it).into_iter().flatten().find(|it| such(&it.settings))?;
        Some((&believed.settings, such(&it.true_scope(world, scopes).settings)))
    }

    /// By the host's `protect`, or by that of its own scope.
    pub fn protects(&self, world: &World, id: ProcessId) -> bool {
        let program = self.workloads.get(&id).filter(|_| !world.is_running(id)).map(|it| it.program);
        let program = program.unwrap_or(self.processes[&id].program);
        let is_in_protecting_scope = || {
            self.selectable(world, id).true_scope(world, &self.config.scopes).settings.protects_valued
                && self.may_be(world, id, |it| !it.protects_valued).is_none()
        };
        self.config.protects(program) || (program.is(Fact::Valued) && is_in_protecting_scope())
    }

    /// It and all that it has started are in enforced scopes wherever they have been, and that could always be read.
    pub fn is_surely_enforced(&self, world: &World, root: ProcessId) -> bool {
        let scopes = &self.config.scopes;
        if scopes.all().count() == 1 {
            return !scopes.has_a_dry_run();
        }
        let tree: Vec<_> = world.tasks.keys().copied().filter(|id| world.lineage(*id).any(|it| it == root)).collect();
        let is_enforced_for = |head: ProcessId, uid| {
            let (process, name) = (&self.processes[&head], self.selectable(world, head).name);
            let mut cgroups = process.former_cgroups.iter().chain([&world.tasks[&head].cgroup]);
            let is_named = uid != DIRECTORY_UID || !self.directory_has_failed;
            is_named && !process.has_hidden_cgroup && cgroups.all(|it| !scopes.of(uid, it, name).settings.dry_run)
        };
        tree.iter().filter(|id| self.workloads.contains_key(id)).all(|head| {
            let below = tree.iter().filter(|id| world.lineage(**id).any(|it| it == *head));
            below.map(|id| world.tasks[id].uid).all(|uid| is_enforced_for(*head, uid))
        })
    }

    pub fn read(&mut self, world: &World, request: &Request) {
        let is_owned = |(id, it): &(&ProcessId, &Workload)| {
            matches!(request, Request::Inspect(request) if request.workload == it.launchers[0])
                && it.owners_program.drives()
                && !it.launch_missed
                && it.started < self.last_rest
                && self.processes[id].root.is_some()
        };
        let owned: Vec<_> = self.workloads.iter().filter(is_owned).map(|(id, _)| *id).collect();
        self.readings.read(world, &self.config.scopes, request, &owned);
        let memory_of = |root| {
            let members = world.live.values().filter(|id| self.processes[id].root == Some(root));
            (root, members.map(|id| world.tasks[id].memory_bytes).sum())
        };
        let unheard = match request {
            Request::Check(it) => Unheard::Memory(it.workloads.iter().map(|it| memory_of(it.workload)).collect()),
            Request::Inspect(it) if it.trial.is_some() => Unheard::Trial(it.workload, world.now),
            _ => return,
        };
        self.unheard.push_back(unheard);
    }

    pub fn hear(&mut self, world: &World, input: &Input) {
        let is_still = |id, it: &Workload| self.processes[&id].root == Some(id) && !it.program.is(Fact::Custom);
        let stays = |id| world.is_running(id) && self.workloads.get(&id).is_none_or(|it| is_still(id, it));
        self.readings.hear(input, stays, |id| self.processes[&id].root);
        let is_awaited =
            matches!(input, Input::Checked(_)) || matches!(input, Input::Inspected(it) if it.serial.is_some());
        match self.unheard.pop_front_if(|_| is_awaited) {
            Some(Unheard::Memory(all)) => {
                for (root, bytes) in all {
                    if let Some(workload) = self.workloads.get_mut(&root) {
                        workload.memory_at_checks = [workload.memory_at_checks[1], bytes];
                    }
                }
            }
            Some(Unheard::Trial(root, read)) => {
                if let Some(workload) = self.workloads.get_mut(&root) {
                    workload.last_trial =
                        Some(Trial { read, heard: world.now, memory_at_checks: workload.memory_at_checks });
                }
            }
            None => {}
        }
    }

    pub fn check_event(&mut self, world: &World, event: &Event) {
        let Some(facts) = &event.workload else { return };
        let (id, own) = (facts.id, world.selectable(facts.id));
        let listed =
            self.workloads.get(&id).map(|it| it.program.name()).filter(|it| *it == facts.name.as_str().as_bytes());
        // These wait for a moment after its end, and tell of it as it was then.
        let is_late = matches!(event.detail, Detail::BrowserCrashed { .. } | Detail::GaveUp { .. });
        if is_late && world.tasks[&id].end.is_some_and(|end| end.at <= self.last_reload) {
            return self.count("exempt: an event on an end that came before a reload");
        }
        // The preset chooses anew at each check, and a reload can take a program out of the catalogue and put it back.
        let may_be_forgotten = is_late || self.processes[&id].history_missed || listed.is_none();
        let (scopes, it) = (&self.config.scopes, Selectable { name: listed.unwrap_or(own.name), ..own });
        let what = self.readings.check_event(world, scopes, event, it, may_be_forgotten);
        let is_for_another = event.dry_run && !it.true_scope(world, scopes).settings.dry_run;
        self.count(what);
        match event.detail {
            Detail::WorkloadReaped { .. } if is_for_another => self.count("logged: would reap for what goes with it"),
            Detail::WorkloadEnded { .. } if event.dry_run => self.note_pretended_removal(world, id),
            _ => {}
        }
    }

    /// The ledger holds no removal that is only pretended.
    pub fn check_pretence(&mut self, world: &World, request: &Request) {
        match request {
            Request::PretendRemoval(request, _) => {
                self.count("pretended removals");
                self.note_pretended_removal(world, request.workload);
            }
            Request::Save(contents) => {
                for id in contents.removals.iter().map(|it| it.main.id) {
                    let is_pretended = world.is_alive(id) || self.workloads[&id].removal_pretended.is_some();
                    assert!(!is_pretended, "the ledger holds the pretended removal for {id}");
                }
            }
            _ => {}
        }
    }

    /// One that lives can still be reaped once its scope is enforced, and its profile then goes.
    fn note_pretended_removal(&mut self, world: &World, root: ProcessId) {
        let has_ended = !world.live.values().any(|id| self.processes[id].root == Some(root));
        if let Some(workload) = self.workloads.get_mut(&root).filter(|_| has_ended) {
            workload.removal_pretended.get_or_insert(world.now);
        }
    }
}
