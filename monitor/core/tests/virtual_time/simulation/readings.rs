//! What the daemon could know of a scope: the cgroups and user names that the kernel had to show to its workers.
//!
//! Nothing reports a move to another cgroup, so a move is excused until the next reading, and no longer. While a scope
//! selects by cgroup, each check, examination and verdict counts as a reading, whether or not the core asked for one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use monitor_core::Input;
use monitor_core::domain::{Detail, Event, ProcessId};
use monitor_core::messages::Request;

use super::scopes::{Scope, Scopes};
use crate::world::{DIRECTORY_UID, World, user_name};

/// None stands for not knowing.
type Cgroups = BTreeSet<Option<&'static str>>;

/// What selectors are matched against, with the process whose cgroup counts.
#[derive(Clone, Copy)]
pub struct Selectable<'a> {
    pub id: ProcessId,
    pub uid: u32,
    pub name: &'a [u8],
    pub program: &'a [u8],
}

struct Reading {
    /// Whose cgroup it is taken for.
    id: ProcessId,
    cgroup: &'static str,
    /// The process itself or a helper.
    source: ProcessId,
    name: Vec<u8>,
}

struct Shown {
    /// The program that it ran at the last reading. One that it executes later is a workload that has yet to be read.
    name: Vec<u8>,
    last: Option<&'static str>,
    /// The last, and those before it that the daemon may still rightly go by.
    believed: Cgroups,
    /// What the ledger may hold.
    since_rest: Cgroups,
}

#[derive(Default)]
pub struct Readings {
    /// One for each answer that is on its way.
    unheard: VecDeque<Vec<Reading>>,
    shown: BTreeMap<ProcessId, Shown>,
    /// Whether the daemon has that one's name.
    directory_user: Known,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Known {
    #[default]
    No,
    Perhaps,
    Yes,
}

impl World {
    pub fn selectable(&self, id: ProcessId) -> Selectable<'_> {
        Selectable { id, uid: self.tasks[&id].uid, name: self.name(id), program: self.name(id) }
    }
}

impl Selectable<'_> {
    pub fn true_scope<'s>(self, world: &World, scopes: &'s Scopes) -> &'s Scope {
        scopes.of(self.uid, world.tasks[&self.id].cgroup, self.name)
    }
}

impl Readings {
    /// `owned` are the workloads that would go with one that is inspected for a verdict.
    pub fn read(&mut self, world: &World, scopes: &Scopes, request: &Request, owned: &[ProcessId]) {
        let read = |id: ProcessId, others: &[ProcessId], is_asked_for: bool| {
            // Chromium's helpers can be in another cgroup than its main process, so theirs is only a last resort.
            let is_unknown = self.shown.get(&id).is_none_or(|it| it.believed.contains(&None));
            let mut sources = [id].into_iter().chain(others.iter().copied().filter(|_| is_unknown));
            let (source, cgroup) = sources.find_map(|it| Some((it, world.readable_cgroup(it)?)))?;
            let name = world.name(id).to_vec();
            (is_asked_for || scopes.select_by_cgroup()).then_some(Reading { id, cgroup, source, name })
        };
        let readings = match request {
            Request::Inspect(it) if world.hung.contains(&it.workload) => Vec::new(),
            Request::Inspect(it) => {
                let asked_for = it.placed.iter().filter_map(|members| read(members[0], members, true));
                let due = owned.iter().chain([&it.workload]).filter(|_| it.trial.is_some());
                let others = due.filter(|id| it.placed.iter().all(|members| members[0] != **id));
                asked_for.chain(others.filter_map(|id| read(*id, &[], false))).collect()
            }
            Request::Check(it) => {
                it.workloads.iter().filter_map(|it| read(it.workload, &[], it.wants_placement)).collect()
            }
            Request::Examine(it) => it.processes.iter().filter_map(|id| read(*id, &[], true)).collect(),
            _ => return,
        };
        self.unheard.push_back(readings);
    }

    /// `stays` is false for a workload that may have ended, or become something else, since it was read.
    pub fn hear(
        &mut self,
        input: &Input,
        stays: impl Fn(ProcessId) -> bool,
        root_of: impl Fn(ProcessId) -> Option<ProcessId>,
    ) {
        // An answer that comes after the end of its workload, or a check that comes after a verdict, may be dropped.
        let (user_names, is_taken_in) = match input {
            Input::Inspected(it) => (&it.user_names[..], stays(it.workload)),
            Input::Examined(it) => (&it.user_names[..], true),
            Input::Checked(_) => (&[][..], false),
            _ => return,
        };
        if user_names.iter().any(|(uid, _)| *uid == DIRECTORY_UID) {
            self.directory_user =
                if is_taken_in || self.directory_user == Known::Yes { Known::Yes } else { Known::Perhaps };
        }
        for Reading { id, cgroup, source, name } in self.unheard.pop_front().unwrap() {
            let unknown = || Shown { name: Vec::new(), last: None, believed: [None].into(), since_rest: [None].into() };
            let shown = self.shown.entry(id).or_insert_with(unknown);
            let is_repeated = shown.last.replace(cgroup) == Some(cgroup);
            if std::mem::replace(&mut shown.name, name) != shown.name {
                shown.believed.insert(None);
            }
            // A helper's cgroup replaces none that is known, as from the ledger. One that has left gives none at all.
            let is_its_own = source == id;
            if stays(id) && (is_its_own || root_of(source) == Some(id)) && (is_taken_in || is_repeated) {
                shown.believed.retain(|known| !is_its_own && known.is_some());
            }
            shown.believed.insert(Some(cgroup));
            shown.since_rest.insert(Some(cgroup));
        }
    }

    pub fn rested(&mut self) {
        for shown in self.shown.values_mut() {
            shown.since_rest.clone_from(&shown.believed);
        }
    }

    pub fn restarted(&mut self) {
        self.unheard.clear();
        self.directory_user = Known::No;
        for shown in self.shown.values_mut() {
            shown.last = None;
            shown.believed.extend(shown.since_rest.iter().chain([&None]));
        }
    }

    /// Each scope that the daemon could take it to be in. None is for not being able to tell.
    pub fn believed<'s>(&self, scopes: &'s Scopes, it: Selectable<'_>) -> Vec<Option<&'s Scope>> {
        let known = if it.uid == DIRECTORY_UID { self.directory_user } else { Known::Yes };
        let users = [(known != Known::No).then(|| user_name(it.uid)), (known == Known::Yes).then(|| user_name(it.uid))];
        let shown = self.shown.get(&it.id);
        let mut cgroups = shown.map_or_else(Cgroups::new, |shown| shown.believed.clone());
        cgroups.extend(shown.is_none_or(|shown| shown.name != it.program).then_some(None));
        cgroups.into_iter().flat_map(|cgroup| users.map(|user| scopes.as_far_as_known(user, cgroup, it.name))).collect()
    }

    /// Panics unless the event names the scope of its workload. Returns what to count it as.
    pub fn check_event(
        &self,
        world: &World,
        scopes: &Scopes,
        event: &Event,
        it: Selectable<'_>,
        may_be_forgotten: bool,
    ) -> &'static str {
        let (named, mut believed) = (event.scope.as_ref().map(|it| it.as_str()), self.believed(scopes, it));
        if may_be_forgotten {
            believed.push(scopes.as_far_as_known(None, None, it.name));
        }
        let fits = |scope: &Scope| scope.name == named && (event.dry_run || !scope.settings.dry_run);
        let is_believed = believed.iter().flatten().any(|it| fits(it));
        match named {
            _ if matches!(event.detail, Detail::FindingCleared { .. }) => "events: as the finding that it clears",
            Some(_) if is_believed && fits(it.true_scope(world, scopes)) => "events: in the true scope",
            None if is_believed && fits(it.true_scope(world, scopes)) => "events: truly in no scope",
            _ if is_believed => "exempt: an event, moved since its cgroup was read",
            None if believed.iter().any(Option::is_none) => "events: scope not known yet",
            _ => panic!("scope {named:?} and dry_run {} are wrong in: {}", event.dry_run, event.message),
        }
    }
}
