//! The hand-offs that show in procfs: a session of its own, an ignored SIGHUP, a CI runner's variable, another cgroup.

use crate::host::Host;
use crate::messages::ProcessState;
use crate::policy::Purpose;
use crate::prelude::*;

pub fn left_through(means: &str) -> Verdict {
    Verdict { rule: Rule::LeftOnPurpose, evidence: vec![Evidence::LeftThrough { means: Text::new(means) }] }
}

pub fn daemon() -> Verdict {
    left_through("a session of its own")
}

/// All but the session, whose meaning depends on the class.
pub fn since(host: &Host, id: ProcessId, state: &ProcessState, baseline: &Traces, unseen: bool) -> Option<Verdict> {
    let traces = &state.traces;
    let ran_nohup = (traces.ignores_hangup && !baseline.ignores_hangup)
        || (traces.names_nohup && !baseline.names_nohup)
        || (state.may_hide_nohup && host.mode.purpose.saw_nohup_start(id));
    let is_changed =
        |index: &usize| traces.cookies[*index].is_some() && traces.cookies[*index] != baseline.cookies[*index];
    if unseen && ran_nohup {
        Some(left_through("nohup"))
    } else if traces.cgroup != baseline.cgroup {
        Some(left_through("a cgroup of its own"))
    } else {
        (0..COOKIES.len()).find(is_changed).map(|index| left_through(COOKIES[index]))
    }
}

/// For the root of a tree, which has to be held against a starter that has ended.
pub fn of_root(host: &Host, id: ProcessId, state: &ProcessState, descent: &Descent) -> Option<Verdict> {
    let kept =
        descent.baseline.keep_mark.then(|| Verdict { rule: Rule::Protected, evidence: vec![Evidence::KeepMark] });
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
    match state.traces.session {
        session if session == job.descent.baseline.session => false,
        session if job.given_sessions.contains(&session) => state.has_dropped_streams && !job.through_shell,
        // `procwarden exec` does not see a harness's brief shells, and knows only that the leader has gone.
        session if matches!(&host.mode.purpose, Purpose::CleanUp(step) if step.ran_a_harness) => {
            host.tree.live_with_pid(session).is_some()
                || state.has_dropped_streams
                || state.has_unix_listener
                || is_second_fork(host, id, state)
        }
        _ => true,
    }
}

/// The survivor of a double fork has executed nothing. Neither has a subshell, which is no daemon.
pub fn is_second_fork(host: &Host, id: ProcessId, state: &ProcessState) -> bool {
    state.is_bare_fork && !host.tree.get(id).is_some_and(|it| it.role().wraps())
}
