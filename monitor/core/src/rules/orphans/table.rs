//! One function for each class. None if the tree is not of that class, or has not lost those who count for it.

use crate::catalogue::Role;
use crate::messages::ProcessState;
use crate::orphans::{Effort, GRACE, Outcome, Use, adopter_of, ended_harness, ended_starter, hand_off_by};
use crate::prelude::*;
use crate::rules::orphans::case::Going;
use crate::rules::orphans::rulings::Ruling;
use crate::rules::orphans::{Case, hand_offs};

pub const RULES: &[fn(&Case<'_>, &Going) -> Option<Ruling>] =
    &[rule_16_server, rule_17_worker, rule_18_job, rule_18_orphaned_owner, rule_13_adopted];
/// A short burst of work could hide in the average over a longer time, so that is no ground for a signal.
const LONGEST_SAMPLE: Duration = Duration::from_secs(10);

pub fn ruled(outcome: Outcome, rule: Rule, evidence: impl Into<Vec<Evidence>>) -> (Outcome, Verdict) {
    (outcome, Verdict { rule, evidence: evidence.into() })
}

fn rule_16_server(case: &Case<'_>, going: &Going) -> Option<Ruling> {
    let origin = case.origin.filter(|it| !it.inputs.is_empty())?;
    let (death, state) = (ended_starter(&case.host.tree, origin)?, case.members.state_of(origin.id)?);
    let inputs = || state.channels.iter().filter(|it| origin.inputs.contains(&it.end.inode()));
    let has_own_session = state.traces.session != origin.descent.baseline.session;
    // One that has closed its input by itself may still be serving its owner in some other way.
    let is_held = inputs().any(|it| !it.peer_gone) || (inputs().next().is_none() && death.is_wrapper);
    let decision = if let Some(verdict) = hand_offs::of_root(case.host, origin.id, state, &origin.descent) {
        (Outcome::Spared, verdict)
    } else if has_own_session && (state.has_dropped_streams || state.listens) {
        (Outcome::Spared, hand_offs::daemon())
    } else if is_held {
        ruled(Outcome::Spared, Rule::ClientRemains, [Evidence::Client { pid: None, channel: Text::new("its input") }])
    } else if inputs().any(|it| it.unread_bytes > 0) || state.waits_for_a_child || case.has_a_task_in_hand(origin) {
        ruled(Outcome::Spared, Rule::Server, [Evidence::AtWork])
    } else if case.tree.input_ended.is_none_or(|at| case.host.now < at + GRACE) {
        ruled(Outcome::Pending, Rule::Server, [Evidence::InputEnded])
    } else {
        when_idle(case, going, LeakClass::Server, Evidence::InputEnded)
    };
    Some(Ruling::on(LeakClass::Server, death, origin.descent.starters.last(), decision))
}

fn rule_17_worker(case: &Case<'_>, going: &Going) -> Option<Ruling> {
    let origin = case.origin.filter(|it| it.may_be_worker)?;
    let (death, state) = (ended_starter(&case.host.tree, origin)?, case.members.state_of(origin.id)?);
    let peers: Option<Vec<_>> = case.members.states().map(|it| it.peers.as_deref()).collect();
    // A peer that a dry run has only pretended to reap is no ground for a signal, but does not hide a finding either.
    let would_signal = !case.policy.dry_run && case.policy.reaps(LeakClass::Worker);
    let stays = |id: &&ProcessId| {
        let is_reaped =
            case.host.workload_of(**id).is_some_and(|it| it.is_reaped() && !(would_signal && it.is_condemned()));
        !case.host.is_cleaner(**id)
            && !is_reaped
            && !going.processes.contains(id)
            && case.members.state_of(**id).is_none()
    };
    let peer = peers.iter().flatten().copied().flatten().find(stays);
    // Its main thread may only be waiting for the one with the timer. A GPU's driver always has such threads.
    let is_scheduler = |it: &ProcessState| it.has_timer && !it.waits_for_other_processes && it.gpus.is_empty();
    let decision = if let Some(verdict) = hand_offs::of_root(case.host, origin.id, state, &origin.descent) {
        (Outcome::Spared, verdict)
    } else if state.traces.session != origin.descent.baseline.session {
        (Outcome::Spared, hand_offs::daemon())
    } else if case.tree.waiting_since.is_none() || case.members.states().any(is_scheduler) {
        ruled(Outcome::Spared, Rule::Worker, [Evidence::AtWork])
    } else if peer.is_some() || case.members.states().any(|it| it.has_connection) {
        let client = Evidence::Client { pid: peer.map(|id| id.pid), channel: Text::new("a connection with it") };
        ruled(Outcome::Spared, Rule::ClientRemains, [client])
    } else if peers.is_none() {
        ruled(Outcome::Pending, Rule::Worker, [Evidence::WaitsForEver])
    } else {
        when_idle(case, going, LeakClass::Worker, Evidence::WaitsForEver)
    };
    Some(Ruling::on(LeakClass::Worker, death, origin.descent.starters.last(), decision))
}

/// What servers and workers have in common, once `proof` says that no more work can reach them that way.
fn when_idle(case: &Case<'_>, going: &Going, class: LeakClass, proof: Evidence) -> (Outcome, Verdict) {
    let (rule, clients) = (class.rule(), case.clients(going));
    let (span, effort) = match case.tree.meter.effort {
        _ if !clients.is_empty() => return ruled(Outcome::Spared, Rule::ClientRemains, clients),
        _ if case.members.is_incomplete || case.is_piped_to_a_survivor(going) => {
            return ruled(Outcome::Spared, rule, [Evidence::AtWork]);
        }
        Effort::Unknown => return ruled(Outcome::Pending, rule, [proof]),
        Effort::Idle(span) => (span, Evidence::DidNothingFor { seconds: span.as_secs() }),
        Effort::Spinning(span) if class == LeakClass::Server => (span, Evidence::Spins),
        Effort::AtWork | Effort::Spinning(_) => return ruled(Outcome::Spared, rule, [Evidence::AtWork]),
    };
    if case.listens() {
        return ruled(Outcome::FlaggedAtMost, rule, [proof, effort, Evidence::Listens]);
    }
    let must_confirm = span > LONGEST_SAMPLE && case.policy.reaps(class);
    ruled(if must_confirm { Outcome::Pending } else { Outcome::Abandoned }, rule, [proof, effort])
}

fn rule_18_job(case: &Case<'_>, going: &Going) -> Option<Ruling> {
    let (host, now) = (case.host, case.host.now);
    let job = host.orphans.origin(case.root)?.job.as_ref()?;
    let death = ended_harness(&host.tree, job)?;
    let started_by = Evidence::StartedByHarness { name: death.process.known_as().clone() };
    let mut clients = case.clients(going);
    let mut last_use = if clients.is_empty() { case.past_use(&job.descent.starters, going) } else { Some(Use::Open) };
    let unused_for = last_use.map(|it| now.since(it.until(now)));
    let decision = if let Some(verdict) = hand_offs::of_root(host, case.root, case.root_state, &job.descent) {
        (Outcome::Spared, verdict)
    } else if hand_offs::is_daemon_job(host, case.root, case.root_state, job) {
        (Outcome::Spared, hand_offs::daemon())
    } else if now < case.tree.found + GRACE {
        // A client that is going with the harness has the grace to do so.
        last_use = last_use.filter(|it| *it == Use::Open && case.was_called_from_outside());
        ruled(Outcome::Pending, Rule::Job, [started_by])
    } else if let Some(span) = unused_for.filter(|span| *span < case.policy.idle_after) {
        clients.extend(clients.is_empty().then_some(Evidence::LastUsed { seconds: span.as_secs() }));
        ruled(Outcome::Detached, Rule::ClientRemains, clients)
    } else if case.is_piped_to_a_survivor(going) {
        (Outcome::Spared, hand_offs::piped())
    } else {
        let unused = unused_for.map_or(Evidence::NoClient, |span| Evidence::IdleFor { seconds: span.as_secs() });
        ruled(Outcome::Abandoned, Rule::Job, [started_by, unused])
    };
    Some(Ruling { last_use, ..Ruling::on(LeakClass::Job, death, job.descent.starters.first(), decision) })
}

/// A CI runner sets its variable anew for each job, so here only an emptied one means anything.
fn rule_18_orphaned_owner(case: &Case<'_>, _: &Going) -> Option<Ruling> {
    let origin = case.origin.filter(|it| it.owns_a_workload)?;
    let (death, state) = (ended_starter(&case.host.tree, origin)?, case.members.state_of(origin.id)?);
    let owns = Evidence::OwnsWorkload { pid: case.owned_workload()?.pid };
    // As for a browser, a killed script is not excused by the init or the prompt that ran it.
    let spared_by = origin.descent.spared_by.clone().filter(|_| !matches!(death.ending, Ending::Signalled { .. }));
    let descent = Descent { baseline: like(state, origin.descent.baseline), spared_by, ..origin.descent.clone() };
    let decision = match hand_offs::of_root(case.host, origin.id, state, &descent) {
        Some(verdict) => (Outcome::Spared, verdict),
        None if state.traces.session == origin.id.pid || hand_offs::is_second_fork(case.host, origin.id, state) => {
            (Outcome::Spared, hand_offs::daemon())
        }
        None if case.host.now < case.tree.found + GRACE => ruled(Outcome::Pending, Rule::Job, [owns]),
        None => ruled(Outcome::FlaggedAtMost, Rule::Job, [owns]),
    };
    Some(Ruling::on(LeakClass::Job, death, origin.descent.starters.last(), decision))
}

/// A guess, from procfs alone. An init gives each service a session, and a daemon makes one and drops its streams.
fn rule_13_adopted(case: &Case<'_>, going: &Going) -> Option<Ruling> {
    let (host, root, state) = (case.host, case.root, case.root_state);
    let adopter = adopter_of(host, root)?;
    let (session, is_broken) = (state.traces.session, state.has_broken_stream());
    let is_in_pool =
        state.is_bare_fork && state.waits_for_ever && !state.listens && state.own_channels().next().is_some();
    let may_be_its_own_child = host.tree.get(adopter).is_some_and(|it| it.role() != Role::Init)
        || host.tree.children(adopter).min_by_key(|id| (id.start_ticks, id.pid)) == Some(root);
    let is_service_or_daemon = match host.tree.live_with_pid(session) {
        Some(leader) if leader == root => !is_broken || state.listens,
        _ if is_broken && !state.has_unix_listener => false,
        None if session != 0 => {
            state.is_in_unit_session || (hand_offs::is_second_fork(host, root, state) && !is_in_pool)
        }
        _ => may_be_its_own_child && !is_in_pool,
    };
    let descent = &host.orphans.origin(root)?.descent;
    let descent = Descent {
        baseline: like(state, descent.baseline),
        spared_by: hand_off_by(&host.tree, root),
        ..descent.clone()
    };
    let (outcome, verdict) = match hand_offs::of_root(host, root, state, &descent) {
        Some(verdict) => (Outcome::Spared, verdict),
        None if is_service_or_daemon => (Outcome::Spared, hand_offs::daemon()),
        None if case.is_piped_to_a_survivor(going) => (Outcome::Spared, hand_offs::piped()),
        None => {
            let adopted = Evidence::AdoptedBy { name: host.tree.party(adopter).name };
            ruled(
                Outcome::FlaggedAtMost,
                Rule::Suspected,
                [adopted].into_iter().chain(is_broken.then_some(Evidence::BrokenStream)).collect::<Vec<_>>(),
            )
        }
    };
    Some(Ruling { outcome, verdict, class: None, death: None, owner: None, last_use: None, is_confirming: false })
}

/// A baseline that is not the real starter's says nothing about cgroups, or about variables that have a value.
fn like(state: &ProcessState, baseline: Traces) -> Traces {
    Traces {
        cgroup: state.traces.cgroup,
        cookies: state.traces.cookies.map(|it| it.filter(|hash| *hash != 0)),
        ..baseline
    }
}
