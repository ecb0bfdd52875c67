//! What must have been reaped or flagged by the end of a history, in each family that no fault has touched.

use monitor_core::domain::{LeakClass, ProcessId, State};

use super::rules::{Case, TO_NOTICE};
use super::truth::*;
use crate::conduct::Work;
use crate::runner::Runner;
use crate::world::{INIT, World};

const DUTIES: [&str; 3] = ["due: finding of a server", "due: finding of a worker", "due: finding of a job"];

pub fn check(runner: &mut Runner<Truth>) {
    let (truth, world, host) = (&runner.observer, &runner.world, runner.core().host());
    assert!(runner.core().is_settled(), "a reap never ends");
    assert!(host.tree.live().map(|(id, _)| id).eq(world.live.values().copied()), "the tree is wrong");

    let mut done = Vec::new();
    let survivors = truth.processes.keys().copied().filter(|id| *id != INIT && world.is_alive(*id));
    let was_seen_in_time = |family: &Family| family.is_undisturbed() && !family.may_have_waited;
    for id in survivors.filter(|id| was_seen_in_time(truth.family(world, *id)) && is_plain(truth, world, *id)) {
        for class in LeakClass::ALL.into_iter().filter(|class| is_in_sight(truth, world, *class, id)) {
            let holds =
                |is_only_flagged| Case { truth, world, excuses: &[], is_only_flagged }.judge(class, id, id).is_ok();
            let is_wanted = truth.is_surely_reaped_as(world, id, class);
            assert!(!(is_wanted && holds(false)), "{id} was not reaped as a {}", class.name());
            if holds(true) {
                let mut listed = host.workloads.iter().chain(host.orphans.listed());
                let is_flagged = listed.any(|it| it.members().contains(&id) && it.state() != State::Owned);
                assert!(is_flagged, "{id} was not flagged as a {}", class.name());
                done.push(DUTIES[class as usize]);
            }
        }
    }
    for duty in done {
        runner.observer.count(duty);
    }
}

/// Nothing in its tree is kept, handed off or connected, and so could spare the rest.
fn is_plain(truth: &Truth, world: &World, id: ProcessId) -> bool {
    let top = world.lineage(id).filter(|it| *it != INIT && world.is_running(*it)).last().unwrap();
    let is_near =
        |other: &ProcessId| world.lineage(*other).any(|it| it == top) || world.lineage(id).any(|it| it == *other);
    let is_special = |(id, process): (&ProcessId, &Process)| {
        matches!(process.part, Part::Precious | Part::Supervisor)
            || world.name(*id) == b"valued"
            || process.hand_off.is_some()
            || world.variable(*id, MARK).is_some()
            || world.tasks[id].conduct.has_window
            || world.channels.iter().any(|it| !it.holders.is_empty() && (it.server == *id || it.holders.contains(id)))
    };
    truth.part(id) != Part::Tracker
        && !truth.processes.iter().filter(|(it, _)| **it != INIT && is_near(it)).any(is_special)
}

/// It lived long enough beside its starters to be looked at, and has nothing that the rules read as a doubt.
fn is_in_sight(truth: &Truth, world: &World, class: LeakClass, id: ProcessId) -> bool {
    let (task, born) = (&world.tasks[&id], truth.processes[&id].born);
    let starters = if class == LeakClass::Job { truth.harnesses(world, id) } else { truth.starters(world, id) };
    let (Some(&nearest), Some(&furthest)) = (starters.first(), starters.last()) else { return false };
    let seen = born.max(truth.processes[&id].last_reload_while_condemned) + TO_NOTICE;
    let has_session_of = |other| world.tasks[&other].session == task.session;
    let has_no_doubt = match class {
        LeakClass::Server => {
            task.conduct.spells.first().is_none_or(|(at, _)| *at > seen)
                && !truth.processes[&furthest].closes.iter().any(|at| (born..seen).contains(at))
                && descendants(world, id).all(|it| is_at_rest(world, it) && peers(world, it).next().is_none())
                // A child that it starts after it was seen waiting is a task in hand.
                && descendants(world, id).all(|it| truth.processes[&it].born.since(born).as_secs() < 1)
                && (has_session_of(furthest) || !world.ports.contains_key(&id))
                && !task.conduct.has_dropped_streams
        }
        LeakClass::Worker => {
            let is_idle_worker = |it| {
                (truth.part(it), world.tasks[&it].creator) == (Part::Worker, task.creator)
                    && world.tasks[&nearest].end.is_some_and(|end| end.at > truth.processes[&it].born + TO_NOTICE)
                    && is_at_rest(world, it)
                    && descendants(world, it).next().is_none()
                    && is_plain(truth, world, it)
            };
            let is_of_pool = |it| truth.part(it) == Part::Tracker || is_idle_worker(it);
            is_idle_worker(id)
                && has_session_of(nearest)
                && peers(world, id).all(|it| is_of_pool(it) && peers(world, it).all(is_of_pool))
        }
        LeakClass::Job => {
            let child = world.lineage(id).take_while(|it| *it != nearest).last().unwrap();
            // A wrapper stays with a descendant that looks like a daemon, since it would pass a signal on.
            let wraps_a_daemon = truth.part(id) == Part::Wrapper && !descendants(world, id).all(has_session_of);
            (has_session_of(nearest) || task.session == child.pid)
                && !wraps_a_daemon
                && descendants(world, eldest(world, id)).all(|it| peers(world, it).next().is_none())
        }
    };
    has_no_doubt && starters.iter().all(|it| world.tasks[it].end.is_none_or(|end| end.at > seen))
}

fn is_at_rest(world: &World, id: ProcessId) -> bool {
    world.tasks[&id].conduct.work() == Work::Nothing && !world.ports.contains_key(&id)
}

/// Also those whose parents have ended.
fn descendants(world: &World, id: ProcessId) -> impl Iterator<Item = ProcessId> {
    world.live.values().copied().filter(move |it| world.lineage(*it).skip(1).any(|above| above == id))
}

fn peers(world: &World, id: ProcessId) -> impl Iterator<Item = ProcessId> {
    world.tasks[&id].conduct.pipe_ends.iter().flat_map(|end| world.across(*end))
}
