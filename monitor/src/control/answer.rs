//! Runs on the daemon's loop: decides what a peer may do, and does it. Nothing here waits or reads a file.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use monitor_core::domain::{Event, Moment, ProcessId, SavedWorkload, Source, State, Text, Verdict};
use monitor_core::{Finding, Input, Scope, Workload};

use crate::control::describe::{Describer, milliseconds};
use crate::control::history;
use crate::control::protocol::{Page, Reply, Request, Target};
use crate::control::server::Peer;
use crate::control::view::{FindingView, RecentVerdict, ScopeView, Status};
use crate::report::health::Health;
use crate::report::problems::Symptoms;
use crate::slow::Read;

const PAGE: usize = 128;
const MAX_FINDINGS: usize = 100;
const MAX_VERDICTS: usize = 20;

/// What the daemon knows of itself.
pub struct DaemonState {
    pub started: Moment,
    pub degraded_because: Option<Text>,
    pub log: Health,
    pub ledger_error: Option<Text>,
    pub hung_reads: BTreeSet<Read>,
}

/// For a request that changes something: the workload that it is about and the core's input, if the peer may ask for it.
pub fn authorize(describer: &Describer<'_>, request: Request) -> Result<Option<(ProcessId, Input)>> {
    let (Request::Keep { target, .. } | Request::Reap { target }) = request else { return Ok(None) };
    let workload = own_workload(describer, target)?;
    let id = workload.id();
    if let Request::Keep { keep, .. } = request {
        return Ok(Some((id, Input::Keep { workload: id, keep })));
    }
    ensure!(!workload.is_kept_by_operator(), "{} is kept; first run `procwarden keep --undo {id}`", workload.label());
    Ok(Some((id, Input::Reap { workload: id, uid: describer.peer.uid })))
}

/// The reply to such a request, once the core has taken it.
pub fn confirm(describer: &Describer<'_>, id: ProcessId) -> Result<Reply> {
    // A pool that a dry run had condemned falls apart when it is kept, and the worker that was named stands for it.
    let workload =
        describer.workload(describer.listed(id).or(describer.named.as_ref()).context("the workload has just ended")?);
    Ok(Reply::Order(Box::new(workload)))
}

/// The reply to any other request.
pub fn answer(describer: &Describer<'_>, request: Request, daemon: DaemonState) -> Result<Reply> {
    let peer = describer.peer;
    Ok(match request {
        Request::Status => Reply::Status(Box::new(status(describer, daemon))),
        Request::Workloads { after } => {
            let visible = describer.workloads().map(|workload| (workload.id(), workload));
            Reply::Workloads(page(visible, after, |_, it| describer.workload(it)))
        }
        Request::Processes { after } => {
            Reply::Processes(page(describer.processes(), after, |id, it| describer.process(id, it)))
        }
        Request::Marks { after } => {
            let visible = describer.host.saved_workloads().into_iter().filter(|it| peer.may_access(it.uid));
            Reply::Marks(page(visible.map(|it| (it.main.id, it)), after, |_, it| marks_only(it)))
        }
        Request::Explain { target } | Request::Keep { target, .. } | Request::Reap { target } => {
            Reply::Explanation(Box::new(describer.explain(target).with_context(|| unknown(peer, target))?))
        }
    })
}

/// An owner may be another user, whose command line is not the caller's to see. A sweep examines profiles for itself.
fn marks_only(mut saved: SavedWorkload) -> SavedWorkload {
    let links = saved.launch.links.iter_mut().map(|link| &mut link.process);
    for party in links.chain(&mut saved.launch.owner) {
        party.command_line = Text::default();
        party.program = Text::default();
    }
    let verdict = saved.verdict.map(|verdict| Verdict { evidence: Vec::new(), ..verdict });
    SavedWorkload { verdict, death: None, throwaway: None, ..saved }
}

/// The same words whether it is missing or another user's.
fn unknown(peer: Peer, target: Target) -> String {
    if peer.is_root() {
        format!("no process has {target}; `procwarden tree` lists the workloads")
    } else {
        format!("no process of yours has {target}; `procwarden tree` lists your workloads, and with sudo everyone's")
    }
}

/// The workload that `target` is in, if an order about it would touch no process that the peer could not signal.
fn own_workload<'a>(describer: &'a Describer<'_>, target: Target) -> Result<&'a Workload> {
    let peer = describer.peer;
    let workload = match describer.live_workload(target) {
        Some(workload) => workload,
        None if describer.live_process(target).is_some() => {
            bail!("{target} is in no workload; `procwarden tree` lists them")
        }
        None if describer.ended_workload(target).is_some() => bail!("the workload with {target} has ended"),
        None => bail!(unknown(peer, target)),
    };
    let is_affected = |other: &&Workload| {
        other.id() == workload.id() || other.launch().link_ids().any(|link| workload.members().contains(&link))
    };
    let is_theirs =
        |member: &ProcessId| describer.host.tree.get(*member).is_some_and(|process| process.context.uid == peer.uid);
    ensure!(
        peer.is_root() || describer.all_workloads().filter(is_affected).flat_map(Workload::members).all(is_theirs),
        "{} has or owns processes of another user; try again with sudo",
        workload.label()
    );
    Ok(workload)
}

/// `sorted` is in order of id.
fn page<T, V>(
    sorted: impl Iterator<Item = (ProcessId, T)>,
    after: Option<ProcessId>,
    view: impl Fn(ProcessId, T) -> V,
) -> Page<V> {
    let part: Vec<_> = sorted.skip_while(|(id, _)| Some(*id) <= after).take(PAGE).collect();
    Page {
        next: part.get(PAGE - 1).map(|(id, _)| *id),
        items: part.into_iter().map(|(id, item)| view(id, item)).collect(),
    }
}

fn status(describer: &Describer<'_>, daemon: DaemonState) -> Status {
    let (peer, now) = (describer.peer, describer.now);
    let is_visible = |event: &Event| event.subject.as_ref().is_some_and(|it| peer.may_access(it.uid));
    let findings = || describer.core.findings().filter(|finding| is_visible(&finding.event));
    let finding = |Finding { since, event, .. }: &Finding| {
        Some(FindingView {
            action: Text::new(event.detail.action()),
            subject: event.subject.as_ref()?.id,
            age_ms: milliseconds(now.since(*since)),
            message: event.message.clone(),
        })
    };
    let verdict = |event: &Event| {
        let (outcome, workload) = (history::outcome(event)?, event.workload.as_ref()?);
        is_visible(event).then_some(())?;
        Some(RecentVerdict {
            workload: workload.id,
            name: workload.name.clone(),
            outcome: Text::new(outcome),
            age_ms: milliseconds(now.since(event.at)),
            verdict: super::describe::verdict(event.verdict.as_ref()?, workload.death.as_ref()),
        })
    };
    let in_state = |state: State| {
        let workloads = describer.all_workloads();
        (
            Text::new(state.name()),
            workloads.filter(|it| it.state() == state && peer.may_access(it.main().uid)).count() as u64,
        )
    };
    let scope = |Scope { selectors, policy }: &Scope| {
        Some(ScopeView { name: policy.scope.clone()?, dry_run: policy.dry_run, selectors: selectors.clone() })
    };
    let symptoms = Symptoms {
        has_probes: daemon.degraded_because.is_none(),
        ledger_fails: daemon.ledger_error.is_some(),
        has_hung_reads: !daemon.hung_reads.is_empty(),
        log: &daemon.log,
    };
    let problems = symptoms.problems();
    let may_see_files = peer.may_access(nix::unistd::geteuid().as_raw());
    Status {
        version: Text::new(env!("CARGO_PKG_VERSION")),
        pid: std::process::id(),
        uptime_ms: milliseconds(now.since(daemon.started)),
        healthy: problems.is_empty(),
        problems,
        source: if daemon.degraded_because.is_some() { Source::Procfs } else { Source::Ebpf },
        degraded_because: daemon.degraded_because,
        dry_run: describer.host.policy.default.dry_run,
        scopes: describer.host.policy.scopes.iter().filter_map(scope).collect(),
        caught_up: describer.core.has_caught_up(),
        log: may_see_files.then_some(daemon.log),
        ledger_error: daemon.ledger_error.filter(|_| may_see_files),
        hung_reads: daemon
            .hung_reads
            .iter()
            .filter(|it| peer.may_access(it.uid))
            .map(|it| it.resource.describe())
            .collect(),
        given_up: describer.history.given_up.iter().map(|(reason, count)| (Text::new(reason), *count)).collect(),
        processes: describer.processes().count() as u64,
        workloads: State::ALL.map(in_state).into(),
        open_findings: findings().count() as u64,
        findings: findings().filter_map(finding).take(MAX_FINDINGS).collect(),
        recent_verdicts: describer.history.newest_first().filter_map(verdict).take(MAX_VERDICTS).collect(),
    }
}
