//! Runs on the daemon's loop: decides what a peer may do, and does it. Nothing here waits or reads a file.

use anyhow::{Context, Result, bail, ensure};

use crate::control::describe::{Describer, milliseconds};
use crate::control::history::{self, History};
use crate::control::protocol::{Page, Reply, Request, Target};
use crate::control::server::Peer;
use crate::control::view::{FindingView, Order, RecentVerdict, Status};
use crate::ledger::format::SavedWorkload;
use crate::model::identity::{Moment, ProcessId};
use crate::model::table::Process;
use crate::model::workload::{State, Workload};
use crate::policy::{Finding, Warden};
use crate::report::event::{Event, Source};
use crate::report::health::{ForwarderHealth, ForwarderState, Health};
use crate::report::redact::Text;
use crate::report::verdict::Verdict;

const PAGE: usize = 128;
const MAX_FINDINGS: usize = 100;
const MAX_VERDICTS: usize = 20;

/// What the daemon knows of itself.
pub struct Vitals {
    pub started: Moment,
    pub degraded_because: Option<Text>,
    pub dry_run: bool,
    pub log: Health,
}

pub fn answer(
    peer: Peer,
    request: Request,
    warden: &mut Warden,
    history: &History,
    vitals: Vitals,
    now: Moment,
) -> Result<Reply> {
    if !matches!(request, Request::Status | Request::Processes { .. } | Request::Marks { .. }) {
        warden.list_upcoming();
    }
    let describer = Describer { warden, history, peer, now };
    let changed = match request {
        Request::Status => return Ok(Reply::Status(Box::new(status(&describer, vitals)))),
        Request::Workloads { after } => {
            let visible = describer.workloads().map(|workload| (workload.id(), workload));
            return Ok(Reply::Workloads(page(visible, after, |_, it| describer.workload(it))));
        }
        Request::Processes { after } => {
            let view = |id: ProcessId, process: &Process| describer.process(id, process);
            return Ok(Reply::Processes(page(describer.processes(), after, view)));
        }
        Request::Marks { after } => {
            let visible = warden.saved_workloads().into_iter().filter(|it| peer.may_access(it.uid));
            return Ok(Reply::Marks(page(visible.map(|it| (it.main.id, it)), after, |_, it| marks_only(it))));
        }
        Request::Explain { target } => {
            return Ok(Reply::Explanation(Box::new(describer.explain(target).with_context(|| unknown(peer, target))?)));
        }
        Request::Keep { target, keep } => {
            let id = authorize(&describer, target)?;
            warden.keep(id, keep).map(|()| id)?
        }
        Request::Reap { target } => {
            let id = authorize(&describer, target)?;
            let workload = warden.listed(id).context("the workload has just ended")?;
            ensure!(!workload.kept, "{} is kept; first run `procwarden keep --undo {id}`", workload.label());
            warden.reap(id, peer.uid, now).map(|()| id)?
        }
    };
    let workload = warden.listed(changed).context("the workload has just ended")?;
    let view = Describer { warden, history, peer, now }.workload(workload);
    Ok(Reply::Order(Box::new(Order { dry_run: vitals.dry_run, workload: view })))
}

/// An owner may be another user, whose command line is not the caller's to see. A sweep examines profiles for itself.
fn marks_only(mut saved: SavedWorkload) -> SavedWorkload {
    let links = saved.launch.links.iter_mut().map(|link| &mut link.process);
    for party in links.chain(&mut saved.launch.owner) {
        party.command_line = Text::default();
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
fn authorize(describer: &Describer<'_>, target: Target) -> Result<ProcessId> {
    let (warden, peer) = (describer.warden, describer.peer);
    let workload = match describer.live_workload(target) {
        Some(workload) => workload,
        None if describer.live_process(target).is_some() => {
            bail!("{target} is in no workload; `procwarden tree` lists them")
        }
        None if describer.ended_workload(target).is_some() => bail!("the workload with {target} has ended"),
        None => bail!(unknown(peer, target)),
    };
    let is_affected = |other: &&Workload| {
        other.id() == workload.id() || other.launch.link_ids().any(|link| workload.members.contains(&link))
    };
    let is_theirs =
        |member: &ProcessId| warden.table().get(*member).is_some_and(|process| process.context.uid == peer.uid);
    ensure!(
        peer.is_root()
            || warden
                .workloads()
                .values()
                .chain(warden.upcoming().values())
                .filter(is_affected)
                .flat_map(|it| &it.members)
                .all(is_theirs),
        "{} has or owns processes of another user; try again with sudo",
        workload.label()
    );
    Ok(workload.id())
}

/// `sorted` is in order of id.
fn page<T, V>(
    sorted: impl Iterator<Item = (ProcessId, T)>,
    after: Option<ProcessId>,
    view: impl Fn(ProcessId, T) -> V,
) -> Page<V> {
    let part: Vec<(ProcessId, T)> = sorted.skip_while(|(id, _)| Some(*id) <= after).take(PAGE).collect();
    Page {
        next: part.get(PAGE - 1).map(|(id, _)| *id),
        items: part.into_iter().map(|(id, item)| view(id, item)).collect(),
    }
}

fn status(describer: &Describer<'_>, vitals: Vitals) -> Status {
    let (peer, now) = (describer.peer, describer.now);
    let is_visible = |event: &Event| event.subject.as_ref().is_some_and(|it| peer.may_access(it.uid));
    let findings = || describer.warden.findings().filter(|finding| is_visible(&finding.event));
    let finding = |Finding { since, event }: &Finding| {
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
        let workloads = describer.warden.workloads().values();
        (
            Text::new(state.name()),
            workloads.filter(|it| it.state == state && peer.may_access(it.main.uid)).count() as u64,
        )
    };
    let is_delivering = |forwarder: &ForwarderHealth| forwarder.state == ForwarderState::Delivering;
    Status {
        version: Text::new(env!("CARGO_PKG_VERSION")),
        pid: std::process::id(),
        uptime_ms: milliseconds(now.since(vitals.started)),
        healthy: vitals.log.write_error.is_none() && vitals.log.forwarders.iter().all(is_delivering),
        source: if vitals.degraded_because.is_some() { Source::Procfs } else { Source::Ebpf },
        degraded_because: vitals.degraded_because,
        dry_run: vitals.dry_run,
        caught_up: describer.warden.has_caught_up(),
        log: peer.is_root().then_some(vitals.log),
        processes: describer.processes().count() as u64,
        workloads: State::ALL.map(in_state).into(),
        open_findings: findings().count() as u64,
        findings: findings().filter_map(finding).take(MAX_FINDINGS).collect(),
        recent_verdicts: describer.history.newest_first().filter_map(verdict).take(MAX_VERDICTS).collect(),
    }
}
