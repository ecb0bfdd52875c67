//! Which processes have lost their starters, and so head a tree that has to be judged.

use crate::catalogue::{Image, Role};
use crate::host::Host;
use crate::orphans::{Tracer, hand_off_by};
use crate::policy::Purpose;
use crate::prelude::*;
use crate::tree::Tree;

/// How far above a workload's owner an orphan is looked for.
const MAX_GENERATIONS: usize = 32;

/// By whoever has left them: each tree's root, and the process that it goes by.
pub fn find_roots(host: &Host) -> BTreeMap<ProcessId, BTreeMap<ProcessId, ProcessId>> {
    let tree = &host.tree;
    let mut found: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    for (&id, origin) in &host.orphans.origins {
        if !tree.get_live(id).is_some_and(|it| it.is_traced && it.end.is_none() && it.workload.is_none()) {
            continue;
        }
        let job = origin.job.as_ref().filter(|job| ended_harness(tree, job).is_some());
        let harness = job.and_then(|job| job.descent.starters.last()).map(|it| it.id);
        let may_be_reaped = (!origin.inputs.is_empty() || origin.may_be_worker) && origin.descent.spared_by.is_none();
        if (may_be_reaped || origin.owns_a_workload) && ended_starter(tree, origin).is_some() {
            let owner = origin.descent.starters.last().map_or(id, |it| it.id);
            found.entry(harness.unwrap_or(owner)).or_default().insert(top_of_chain(tree, origin), id);
        } else if let Some(key) = harness.filter(|_| !is_below_same_job(host, origin)).or_else(|| adopter_of(host, id))
        {
            found.entry(key).or_default().entry(id).or_insert_with(|| end_of_chain(host, id));
        }
    }
    found
}

/// The end of its owner or, while that lives, of a wrapper.
pub fn ended_starter(tree: &Tree, origin: &Origin) -> Option<Death> {
    let mut starters = origin.descent.starters.iter().rev().enumerate();
    starters.find_map(|(from_top, party)| death_of(tree, party, from_top > 0))
}

/// The end of its own harness, once every one above that has ended too.
pub fn ended_harness(tree: &Tree, job: &JobOrigin) -> Option<Death> {
    let harnesses = &job.descent.starters;
    harnesses.iter().all(|it| !tree.is_running(it.id)).then(|| death_of(tree, harnesses.first()?, false))?
}

fn death_of(tree: &Tree, party: &Party, is_wrapper: bool) -> Option<Death> {
    let ending = tree.get(party.id).map_or(Some(Ending::Unseen), |it| Some(it.end.as_deref()?.1.clone()))?;
    Some(Death { process: party.clone(), is_wrapper, ending })
}

/// Only `procwarden leaks` asks: the parent, if that is one which adopts orphans.
pub fn adopter_of(host: &Host, id: ProcessId) -> Option<ProcessId> {
    host.tree.adopter_of(id).filter(|_| matches!(host.mode.purpose, Purpose::List))
}

/// The processes that have lost their starter, and own a workload or stand above its owner. Every long-lived program
/// has an ancestor that exited, so above the owner only a killed starter counts. So it is under a living harness, whose
/// shells exit all the time.
pub fn orphaned_owners(host: &Host) -> BTreeSet<ProcessId> {
    let tree = &host.tree;
    let orphan_above = |owner: ProcessId| {
        let line = || [owner].into_iter().chain(tree.ancestors(owner)).take(MAX_GENERATIONS);
        let (_, ending) = line().find_map(|id| tree.get(id)?.end.as_deref())?;
        let living = || line().take_while(|id| tree.is_running(*id));
        let has_role = |id, test: fn(Role) -> bool| tree.get(id).is_some_and(|it| test(it.role()));
        let top = living().filter(|id| !has_role(*id, Role::wraps)).last()?;
        let counts = matches!(ending, Ending::Signalled { .. })
            || (top == owner && !Tracer { host, traces: &BTreeMap::new() }.is_job(owner));
        let vouches = |id| {
            host.is_harness(id) || has_role(id, |it| it == Role::InteractiveShell) || hand_off_by(tree, id).is_some()
        };
        (counts && !living().any(vouches)).then_some(top)
    };
    let in_service = host.workloads.iter().filter(|it| it.is_in_service() && !it.is_kept());
    let owners: BTreeSet<_> = in_service.filter_map(|it| it.launch().link_ids().last()).collect();
    owners.into_iter().filter(|id| host.workload_of(*id).is_none()).filter_map(orphan_above).collect()
}

/// The highest of the live wrappers that run nothing else.
fn top_of_chain(tree: &Tree, origin: &Origin) -> ProcessId {
    let runs_nothing_else = |id: &ProcessId| {
        tree.get_live(*id).is_some_and(|it| it.end.is_none() && it.role().wraps()) && only_child(tree, *id).is_some()
    };
    origin.descent.starters.iter().map(|it| it.id).take_while(runs_nothing_else).last().unwrap_or(origin.id)
}

/// What a line of wrappers waits for, as `vite` is for `npm run dev`. A script goes by its own name.
fn end_of_chain(host: &Host, root: ProcessId) -> ProcessId {
    let below = |id: &ProcessId| {
        let is_script = |it: &Image| host.policy.catalogue().shells.matches(it.name()) && !it.runs_command_string;
        host.tree.get(*id).filter(|it| it.role().wraps() && !it.runs(is_script))?;
        only_child(&host.tree, *id)
            .filter(|child| host.tree.get(*child).is_some_and(|it| it.is_traced && it.workload.is_none()))
    };
    core::iter::successors(Some(root), below).last().unwrap_or(root)
}

fn only_child(tree: &Tree, id: ProcessId) -> Option<ProcessId> {
    let mut children = tree.children(id);
    children.next().filter(|_| children.next().is_none())
}

/// Whether a live ancestor is a job of the same harness, and so has it in its own tree.
fn is_below_same_job(host: &Host, origin: &Origin) -> bool {
    let harness_of = |origin: &Origin| Some(origin.job.as_ref()?.descent.starters.first()?.id);
    let is_free = |id: &ProcessId| host.tree.get(*id).is_some_and(|it| it.end.is_none() && it.workload.is_none());
    let mut above = host.tree.ancestors(origin.id).filter(is_free).filter_map(|id| host.orphans.origin(id));
    above.any(|it| harness_of(it) == harness_of(origin))
}
