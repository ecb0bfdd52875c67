//! From the examination of a group to a verdict on each of its trees.

use crate::host::Host;
use crate::messages::End;
use crate::orphans::{GRACE, Group, Orphan, Outcome, Sample, Use, ended_starter};
use crate::prelude::*;
use crate::rules::orphans::forecast::as_workload;
use crate::rules::orphans::rulings::{Ruling, judge_group};
use crate::rules::orphans::{Case, Members, States};
use crate::workload::Workload;

/// One tree, or all the trees of a pool, with what is to be done about it.
pub struct Judged {
    pub workload: Workload,
    pub ruling: Ruling,
    pub memory_bytes: u64,
    /// To be spared from now on.
    pub waiting_shells: Vec<ProcessId>,
    /// Its outcome or its rule is not what it was.
    pub is_news: bool,
}

/// The ruling that some trees share, their roots, and whether it is news for any.
type Pool = (Ruling, Vec<ProcessId>, bool);

/// Gives each tree its new sample and its ruling, and joins the trees of each pool.
pub fn judge(host: &Host, group: &mut Group, states: &States, asked: Moment) -> Vec<Judged> {
    group.note_ends(host);
    let all: BTreeMap<_, _> =
        group.trees.keys().map(|root| (*root, Members::of(host, group, *root, states, asked))).collect();
    for (root, tree) in &mut group.trees {
        note_examination(host, *root, tree, &all[root], asked);
    }
    let unread = Default::default();
    let case = |(root, tree)| {
        let root_state =
            states.get(root).filter(|_| host.tree.get(*root).is_some_and(|it| it.running_since < asked))?;
        Some(Case::new(host, *root, tree, &all[root], root_state.as_ref().unwrap_or(&unread)))
    };
    let cases: Vec<_> = group.trees.iter().filter_map(case).collect();
    let rulings: Vec<_> = cases.iter().map(|it| (it.root, it.policy.scope.clone())).zip(judge_group(&cases)).collect();

    // One that finds no room in examination after examination must not bring the next each second.
    for (_, tree) in group.trees.iter_mut().filter(|(root, it)| !states.contains_key(root) && it.found + GRACE < asked)
    {
        tree.note_ruling(None);
    }

    let mut readers = BTreeMap::new();
    for queue in all.values().flat_map(|members| queues_of(host, members)) {
        *readers.entry(queue).or_default() += 1;
    }
    let mut pools: BTreeMap<_, Pool> = BTreeMap::new();
    for ((root, scope), ruling) in rulings {
        let Some(tree) = group.trees.get_mut(&root) else { continue };
        let is_news = tree.note_ruling(ruling.as_ref().map(|it| (it.outcome, it.verdict.rule, it.last_use)));
        tree.is_confirming = ruling.as_ref().is_some_and(|it| it.is_confirming);
        let Some(ruling) = ruling else { continue };
        let key = (
            pool_of(&ruling, &queues_of(host, &all[&root]), &readers).ok_or(root),
            ruling.outcome,
            ruling.verdict.rule,
            // Each tree was judged under its own policy, so a pool never spans two scopes.
            scope,
        );
        let last_use = ruling.last_use;
        let (shared, roots, has_news) = pools.entry(key).or_insert((ruling, Vec::new(), false));
        shared.last_use = shared.last_use.max(last_use);
        roots.push(root);
        *has_news |= is_news;
    }
    pools.into_values().filter_map(|pool| as_judged(host, group, &all, pool)).collect()
}

fn note_examination(host: &Host, root: ProcessId, tree: &mut Orphan, members: &Members<'_>, asked: Moment) {
    // The wrappers above it only wait, whatever npm writes to its log meanwhile.
    let starters = host.orphans.origin(tree.main).map_or(&[][..], |it| &it.descent.starters);
    let counted = members.own.iter().filter(|(id, _)| starters.iter().all(|it| it.id != *id));
    let counters = counted.map(|(id, it)| (*id, it.counters)).collect();
    tree.take_sample(Sample { asked, answered: host.now, counters }, members.states().all(|it| it.waits_for_ever));
    let inputs = host.orphans.origin(tree.main).map_or(&[][..], |it| &it.inputs);
    let mut channels = members.state_of(tree.main).into_iter().flat_map(|it| &it.channels);
    let is_held = channels.any(|it| inputs.contains(&it.end.inode()) && !it.peer_gone);
    let is_left = host.orphans.origin(tree.main).is_some_and(|it| ended_starter(&host.tree, it).is_some());
    tree.input_ended = tree.input_ended.or(Some(host.now)).filter(|_| is_left && !is_held);
    let closed: BTreeSet<_> = members.states().flat_map(|it| &it.closed_connections).copied().collect();
    let was_used = host.orphans.origin(root).is_some_and(|it| it.job.as_ref().is_some_and(|job| job.was_used));
    if tree.closed_connections.as_ref().map_or(was_used, |earlier| !closed.is_subset(earlier)) {
        tree.last_use = Some(Use::Ended(host.now));
    }
    tree.closed_connections = Some(closed);
}

fn as_judged(
    host: &Host,
    group: &Group,
    all: &BTreeMap<ProcessId, Members<'_>>,
    (ruling, roots, is_news): Pool,
) -> Option<Judged> {
    // An ordinary user's order reaches only that user's processes.
    let may_touch = |id: &ProcessId| match ruling.verdict.evidence[..] {
        [Evidence::RequestedBy { uid: uid @ 1.. }] => host.tree.get(*id).is_some_and(|it| it.context.uid == uid),
        _ => true,
    };
    let own: Vec<_> = roots.iter().flat_map(|root| &all[root].own).filter(|(id, _)| may_touch(id)).collect();
    let main = roots.iter().map(|root| group.trees[root].main).min_by_key(|id| (id.start_ticks, id.pid))?;
    let main = own.iter().find(|(id, _)| *id == main).or(own.first()).copied();
    let id = main.map(|(id, _)| *id).or(roots.first().copied().filter(|_| ruling.outcome == Outcome::Spared))?;
    let facts = OrphanFacts {
        class: ruling.class,
        ports: own.iter().flat_map(|(_, it)| &it.ports).map(|port| port.number).collect(),
        gpus: own.iter().flat_map(|(_, it)| &it.gpus).cloned().collect(),
    };
    let mut workload =
        as_workload(host, id, facts, ruling.owner.clone(), main.and_then(|(_, it)| it.placement.clone()))?;
    workload.add_members(own.iter().map(|(id, _)| *id).chain([id]));
    let memory_bytes = own.iter().map(|(_, it)| it.memory_bytes).sum();
    workload.usage_mut().note_memory(host.now, memory_bytes);
    if let Some(death) = &ruling.death {
        workload.note_death(death.clone());
    }
    let waiting_shells = roots.iter().flat_map(|root| &all[root].waiting_shells).copied().collect();
    Some(Judged { workload, ruling, waiting_shells, memory_bytes, is_news })
}

/// What the trees of one pool have in common: their owner or, where that is not known, the queue that most of them read.
fn pool_of(
    ruling: &Ruling,
    queues: &[End],
    readers: &BTreeMap<End, usize>,
) -> Option<(Option<ProcessId>, Option<End>)> {
    match ruling.class {
        Some(LeakClass::Worker) => Some((Some(ruling.owner.as_ref()?.id), None)),
        None | Some(LeakClass::Job) => Some((None, Some(*queues.iter().max_by_key(|it| (readers.get(it), **it))?))),
        Some(LeakClass::Server) => None,
    }
}

/// The pipes that the root could take work from, if it is a runtime.
fn queues_of(host: &Host, members: &Members<'_>) -> Vec<End> {
    let is_runtime = |id| {
        host.tree.get(id).is_some_and(|it| it.runs(|image| host.policy.catalogue().runtimes.matches(image.name())))
    };
    let root = members.own.first().filter(|(id, state)| state.waits_for_ever && is_runtime(*id));
    let ends = root.into_iter().flat_map(|(_, state)| state.own_channels()).map(|it| it.end);
    ends.filter(|end| matches!(end, End::Pipe { writes: false, .. })).collect()
}
