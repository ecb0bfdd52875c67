//! The hand-offs that show in procfs: a session of its own, an ignored SIGHUP, a CI runner's variable, another cgroup.

use crate::host::Host;
use crate::messages::ProcessState;
use crate::policy::{Detacher, Purpose};
use crate::prelude::*;

pub fn daemon() -> Verdict {
    Verdict::left_through("a session of its own")
}

pub fn by_its_command() -> Verdict {
    Verdict::left_through("the command that it waits for")
}

pub fn piped() -> Verdict {
    Verdict::left_through("a pipe with a process that stays")
}

/// All but the session, whose meaning depends on the class.
pub fn since(host: &Host, id: ProcessId, state: &ProcessState, baseline: &Traces, unseen: bool) -> Option<Verdict> {
    let traces = &state.traces;
    let may_hide_nohup = state.handles_hangup || baseline.ignores_hangup || resets_signals(host, id);
    let ran_nohup = (traces.ignores_hangup && !baseline.ignores_hangup)
        || (traces.names_nohup && !baseline.names_nohup)
        || (may_hide_nohup
            && matches!(&host.mode.purpose, Purpose::CleanUp(step) if step.could_be(Detacher::Nohup, id)));
    let is_changed =
        |index: &usize| traces.cookies[*index].is_some() && traces.cookies[*index] != baseline.cookies[*index];
    if unseen && ran_nohup {
        Some(Verdict::left_through("nohup"))
    } else if traces.cgroup != baseline.cgroup {
        Some(Verdict::left_through("a cgroup of its own"))
    } else {
        (0..COOKIES.len()).find(is_changed).map(|index| Verdict::left_through(COOKIES[index]))
    }
}

fn resets_signals(host: &Host, id: ProcessId) -> bool {
    host.tree.get(id).is_some_and(|it| it.runs(|image| host.policy.catalogue().signal_resetters.matches(image.name())))
}

/// For the root of a tree, which has to be held against a starter that has ended.
pub fn of_root(host: &Host, id: ProcessId, state: &ProcessState, descent: &Descent) -> Option<Verdict> {
    let kept = descent.baseline.keep_mark.then(|| Verdict::of(Rule::Protected, Evidence::KeepMark));
    kept.or_else(|| descent.spared_by.clone()).or_else(|| since(host, id, state, &descent.baseline, descent.unseen))
}

pub fn of_descendant(host: &Host, id: ProcessId, state: &ProcessState, parent: &ProcessState) -> bool {
    let job = host.orphans.origin(id).and_then(|it| it.job.as_ref());
    let has_own_session = state.traces.session != parent.traces.session
        && job.is_none_or(|job| {
            !job.given_sessions.contains(&state.traces.session) || is_daemon_job(host, id, state, job)
        });
    has_own_session
        || since(host, id, state, &parent.traces, host.tree.get(id).is_none_or(|it| !it.seen_born)).is_some()
}

/// Any session that the harness did not make is a daemon's. So is one that it made for a program with no streams.
pub fn is_daemon_job(host: &Host, id: ProcessId, state: &ProcessState, job: &JobOrigin) -> bool {
    let session = state.traces.session;
    // Without history, all that shows of a harness's brief shell is a session whose leader has gone.
    let may_be_shells =
        host.tree.live_with_pid(session).is_none() && !state.has_unix_listener && !is_second_fork(host, id, state);
    match &host.mode.purpose {
        // git's credential cache is a daemon in all but the session.
        _ if state.is_set_up_as_daemon && state.has_unix_listener => true,
        _ if session == job.descent.baseline.session => false,
        _ if job.given_sessions.contains(&session) && job.is_presumed => !may_be_shells,
        _ if job.given_sessions.contains(&session) => state.has_dropped_streams && !job.through_shell,
        Purpose::CleanUp(step) if step.ran_a_harness && !step.could_be(Detacher::Setsid, id) => {
            !may_be_shells || (state.has_dropped_streams && !state.ignores_quit && !resets_signals(host, id))
        }
        _ => true,
    }
}

/// The survivor of a double fork has mostly executed nothing. Neither has a subshell, which is no daemon.
pub fn is_second_fork(host: &Host, id: ProcessId, state: &ProcessState) -> bool {
    state.is_set_up_as_daemon || (state.is_bare_fork && !host.tree.get(id).is_some_and(|it| it.role().wraps()))
}

/// `procwarden exec` has no probes, and a browser leaves no trace of `nohup`.
pub fn hand_off_of_workload(host: &Host, id: ProcessId, session: u32) -> Option<Text> {
    let Purpose::CleanUp(step) = &host.mode.purpose else { return None };
    let may_be_shells =
        step.ran_a_harness && host.tree.live_with_pid(session).is_none() && !step.could_be(Detacher::Setsid, id);
    match session == step.job.descent.baseline.session || step.job.given_sessions.contains(&session) || may_be_shells {
        _ if step.job.descent.spared_by.is_some() => Some(Text::new("an interactive shell")),
        true => step.could_be(Detacher::Nohup, id).then(|| Text::new("nohup")),
        false => Some(Text::new("a session of its own")),
    }
}
