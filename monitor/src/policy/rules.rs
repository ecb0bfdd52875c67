//! The table of docs/rules.md. The first rule that matches decides.

use crate::model::inspection::{Channels, Client, Window};
use crate::model::survey::Activity;
use crate::model::workload::{Cause, State, Workload};
use crate::report::event::WorkloadKind;
use crate::report::redact::Text;
use crate::report::verdict::{Ending, Evidence, Rule, Verdict};

const MAX_CLIENTS_NAMED: usize = 8;

pub struct Case<'a> {
    pub workload: &'a Workload,
    pub cause: &'a Cause,
    pub channels: &'a Result<Channels, Text>,
    /// Why it may never be signalled.
    pub shield: Option<Evidence>,
    /// Those who opened a connection in the minute before a death.
    pub recent_clients: Vec<Evidence>,
    /// For a driver: the pid of a browser with a window that would close if the driver went.
    pub dependent_window: Option<u32>,
    pub owns_a_browser: bool,
    /// One of its browsers has a profile worth keeping.
    pub owns_something_of_value: bool,
    pub reap_suspected: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sentence {
    Spare,
    Reap,
}

type Ruling = (Sentence, Verdict);

const RULES: [fn(&Case<'_>) -> Option<Ruling>; 14] = [
    protected,
    operator,
    max_age,
    persons_browser,
    service,
    client_remains,
    unfinished,
    leftovers,
    left_on_purpose,
    owner_died,
    dead_daemon,
    clean_exit,
    idle,
    suspected,
];

pub fn judge(case: &Case<'_>) -> Ruling {
    let ruling = RULES.iter().find_map(|rule| rule(case));
    ruling.unwrap_or((Sentence::Spare, Verdict { rule: Rule::ClientRemains, evidence: Vec::new() }))
}

fn spare(rule: Rule, evidence: impl Into<Vec<Evidence>>) -> Option<Ruling> {
    Some((Sentence::Spare, Verdict { rule, evidence: evidence.into() }))
}

fn reap(rule: Rule, evidence: impl Into<Vec<Evidence>>) -> Option<Ruling> {
    Some((Sentence::Reap, Verdict { rule, evidence: evidence.into() }))
}

fn protected(case: &Case<'_>) -> Option<Ruling> {
    let unread = (!case.workload.inspected).then(|| Evidence::Unreadable { what: Text::new("its environment") });
    spare(Rule::Protected, [case.shield.clone().or(unread)?])
}

fn operator(case: &Case<'_>) -> Option<Ruling> {
    let Cause::Requested { uid } = *case.cause else { return None };
    reap(Rule::Operator, [Evidence::RequestedBy { uid }])
}

fn max_age(case: &Case<'_>) -> Option<Ruling> {
    let Cause::Aged(age) = case.cause else { return None };
    // A crash handler that still serves a program goes when that program does.
    let is_crash_handler = case.workload.traits.entry.is_ad_hoc() && !case.workload.traits.control_fds.is_empty();
    client_remains(case)
        .filter(|_| is_crash_handler)
        .or_else(|| reap(Rule::MaxAge, [Evidence::Age { seconds: age.as_secs() }]))
}

fn persons_browser(case: &Case<'_>) -> Option<Ruling> {
    let workload = case.workload;
    if let Some(pid) = case.dependent_window {
        let is_idle_daemon = workload.is_daemon() && matches!(case.cause, Cause::Idle(_));
        let rule = if is_idle_daemon { Rule::DaemonIdle } else { Rule::PersonsBrowser };
        return spare(rule, [Evidence::BrowserHasWindow { pid }]);
    }
    if workload.kind() != WorkloadKind::Browser || workload.traits.headless {
        return None;
    }
    let evidence = match workload.window {
        _ if workload.has_profile_worth_keeping() && !workload.has_bare_profile => Evidence::HeadedWithKeptProfile,
        Window::OnScreen if workload.has_window() => Evidence::WindowOnScreen,
        Window::Shared(pid) if workload.has_window() => Evidence::DisplayShared { pid },
        _ => return None,
    };
    spare(Rule::PersonsBrowser, [evidence])
}

fn service(case: &Case<'_>) -> Option<Ruling> {
    spare(Rule::Service, [Evidence::RunByService { name: case.workload.launch.service.clone()? }])
}

fn client_remains(case: &Case<'_>) -> Option<Ruling> {
    let evidence = match case.channels {
        Err(what) => vec![Evidence::Unreadable { what: what.clone() }],
        Ok(channels) => {
            let clients = channels.clients.iter().map(Client::evidence).chain(case.recent_clients.iter().cloned());
            clients.take(MAX_CLIENTS_NAMED).chain(channels.is_downloading.then_some(Evidence::Downloading)).collect()
        }
    };
    match case.cause {
        Cause::Idle(idle) => {
            let had_client = case.workload.pulse.activity.as_ref().is_some_and(Activity::has_client);
            (had_client || !evidence.is_empty()).then_some(())?;
            spare(Rule::Idle, [vec![Evidence::IdleFor { seconds: idle.as_secs() }], evidence].concat())
        }
        _ if evidence.is_empty() => None,
        _ => spare(Rule::ClientRemains, evidence),
    }
}

fn unfinished(case: &Case<'_>) -> Option<Ruling> {
    let Cause::Unfinished(verdict) = case.cause else { return None };
    Some((Sentence::Reap, verdict.clone()))
}

fn leftovers(case: &Case<'_>) -> Option<Ruling> {
    let Cause::MainEnded(ending) = case.cause else { return None };
    let evidence = Evidence::MainProcessEnded { ending: ending.clone() };
    // A main process that leaves its port to a fork of itself has only changed its pid.
    let lives_on = !matches!(ending, Ending::Signalled { .. })
        && case.channels.as_ref().is_ok_and(|channels| !channels.ports.is_empty());
    if lives_on { spare(Rule::CleanExit, [evidence]) } else { reap(Rule::Leftovers, [evidence, Evidence::NoClient]) }
}

fn left_on_purpose(case: &Case<'_>) -> Option<Ruling> {
    match (&case.workload.launch.on_purpose, case.cause) {
        (Some(means), _) => spare(Rule::LeftOnPurpose, [Evidence::LeftThrough { means: means.clone() }]),
        (None, Cause::LauncherEnded { abandons: true, .. } | Cause::Idle(_)) if case.workload.launch.unseen => {
            spare(Rule::LeftOnPurpose, [Evidence::LaunchUnseen])
        }
        _ => None,
    }
}

fn owner_died(case: &Case<'_>) -> Option<Ruling> {
    let mut evidence = Vec::new();
    if let Cause::LauncherEnded { death, abandons } = case.cause
        && (*abandons || (case.workload.launch.by_agent_browser && !death.is_wrapper))
    {
        evidence.push(Evidence::LauncherEnded { pid: death.process.pid, ending: death.ending.clone() });
    }
    if case.workload.is_piped_browser()
        && case.channels.as_ref().is_ok_and(|it| it.pipe_peer_gone && it.ports.is_empty())
    {
        evidence.push(Evidence::PipePeerGone);
    }
    (!evidence.is_empty()).then_some(())?;
    reap(Rule::OwnerDied, [evidence, vec![Evidence::NoClient]].concat())
}

fn dead_daemon(case: &Case<'_>) -> Option<Ruling> {
    let Cause::Swept { dead_session: Some(session) } = *case.cause else { return None };
    reap(Rule::DeadDaemon, [Evidence::BoundToDeadDaemon { session }, Evidence::NoClient])
}

fn clean_exit(case: &Case<'_>) -> Option<Ruling> {
    let Cause::LauncherEnded { death, .. } = case.cause else { return None };
    spare(Rule::CleanExit, [Evidence::LauncherEnded { pid: death.process.pid, ending: death.ending.clone() }])
}

fn idle(case: &Case<'_>) -> Option<Ruling> {
    let Cause::Idle(idle) = case.cause else { return None };
    let workload = case.workload;
    let idle_for = Evidence::IdleFor { seconds: idle.as_secs() };
    let drives = |activity: &Activity| activity.connections.iter().any(|it| it.outbound);
    match workload.state {
        State::Detached if workload.has_profile_worth_keeping() || case.owns_something_of_value => {
            spare(Rule::DetachedIdle, [idle_for, Evidence::ProfileWorthKeeping])
        }
        State::Detached => reap(Rule::DetachedIdle, [idle_for, Evidence::NoClient]),
        _ if !workload.is_daemon() => spare(Rule::Idle, [idle_for]),
        _ if workload.traits.idle_timeout_ms == Some(0) => {
            spare(Rule::DaemonIdle, [idle_for, Evidence::IdleTimeoutDisabled])
        }
        _ if workload.traits.saves_on_close => spare(Rule::DaemonIdle, [idle_for, Evidence::SavesOnClose]),
        _ if case.owns_a_browser => reap(Rule::DaemonIdle, [idle_for, Evidence::NoClient]),
        _ if workload.pulse.activity.as_ref().is_some_and(drives) => {
            spare(Rule::DaemonIdle, [idle_for, Evidence::AttachedToBrowser])
        }
        // A daemon's commands come over connections too brief to see. They show in what it then tells a browser.
        _ => spare(Rule::DaemonIdle, [idle_for, Evidence::ActivityUnknown]),
    }
}

fn suspected(case: &Case<'_>) -> Option<Ruling> {
    let Cause::Swept { .. } = case.cause else { return None };
    let evidence = [Evidence::AdoptedBy { name: case.workload.launch.adopted_by.clone()? }, Evidence::NoClient];
    if case.reap_suspected { reap(Rule::Suspected, evidence) } else { spare(Rule::Suspected, evidence) }
}
