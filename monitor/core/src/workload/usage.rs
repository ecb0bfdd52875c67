//! When a workload was last used, and by whom.

use crate::messages::{Activity, CommandsRead, Connection, Measurement};
use crate::prelude::*;
use crate::workload::Workload;
use crate::workload::channels::MAX_PORTS;
use crate::workload::visits::Visits;

/// A daemon has this many of its own idle timeouts in which to leave by itself.
const OWN_TIMEOUTS: u32 = 20;
/// A WebSocket frame from a client has a 4-byte mask that the answer lacks. An empty ping is 6 bytes.
const MASK_BYTES: u64 = 4;
const EMPTY_PING_BYTES: u64 = 6;
const MAX_DIALLERS: usize = 256;
const UNKNOWN_AFTER_CHECKS: u32 = 6;
/// Measuring reads a file for each member, so where no rule waits for it only about every sixth check does.
const CHECKS_WITHOUT_MEMORY: u32 = 5;

#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// The latest of its start, its detachment, its last use and procwarden's own start.
    last_use: Moment,
    last_connection: Moment,
    /// What a check finds is no cause for a trial before this, because the last trial spared it.
    no_trial_before: Moment,
    /// The same for `max_idle` and `max_memory`, which another rule's spare must not hold up.
    no_trial_for_limit_before: Moment,
    /// When `max_idle` last found it in use without commands, as by a person at its window.
    last_exemption: Moment,
    last_check: Moment,
    /// In bytes, with when that was measured.
    memory: Option<(Moment, u64)>,
    over_max_memory: Streak,
    activity: Option<Activity>,
    executable_replaced: bool,
    pipe_closed: Streak,
    unreadable: Streak,
    /// Processes that connected by themselves, and so did not inherit their connection.
    diallers: BTreeSet<ProcessId>,
    pub(crate) visits: Visits,
}

/// What a check adds to the one before.
pub struct Change {
    pub previous: Option<Activity>,
    pub shows_use: bool,
    pub had_connection: bool,
    /// For long enough that a browser which is running would have left by itself.
    pub pipe_stays_closed: bool,
    /// Its activity has just been unknown for so many checks that no passing state explains it.
    pub has_become_unknown: bool,
}

impl Usage {
    pub(super) fn new(now: Moment) -> Usage {
        Usage { last_use: now, no_trial_before: now, ..Usage::default() }
    }

    pub fn idle_time(&self, now: Moment) -> Duration {
        now.since(self.last_use)
    }

    /// As of the last check. None if it could not be read.
    pub fn activity(&self) -> Option<&Activity> {
        self.activity.as_ref()
    }

    /// Resident and not backed by a file, as last measured.
    pub fn memory_bytes(&self) -> Option<u64> {
        self.memory.map(|(_, bytes)| bytes)
    }

    pub(crate) fn note_memory(&mut self, now: Moment, bytes: u64) {
        self.memory = Some((now, bytes));
    }

    pub(super) fn forget_checks_over_max_memory(&mut self) {
        self.over_max_memory = Streak::default();
    }

    pub fn executable_replaced(&self) -> bool {
        self.executable_replaced
    }

    /// To end a message with.
    pub fn replacement_note(&self) -> &'static str {
        if self.executable_replaced { "; its executable has been replaced on disk" } else { "" }
    }

    pub(crate) fn had_connection_since(&self, moment: Moment) -> bool {
        self.last_connection >= moment
    }

    pub(crate) fn has_dialled(&self, id: ProcessId) -> bool {
        self.diallers.contains(&id)
    }

    pub(crate) fn may_be_tried(&self, now: Moment) -> bool {
        self.no_trial_before <= now
    }

    pub(crate) fn allow_trial_from(&mut self, moment: Moment) {
        self.no_trial_before = moment;
    }

    pub(crate) fn may_be_tried_for_limit(&self, now: Moment) -> bool {
        self.no_trial_for_limit_before <= now
    }

    pub(crate) fn allow_trial_for_limit_from(&mut self, moment: Moment) {
        self.no_trial_for_limit_before = moment;
    }

    pub(crate) fn note_exemption(&mut self, at: Moment) {
        self.last_exemption = at;
    }

    pub(crate) fn time_since_exemption(&self, now: Moment) -> Duration {
        now.since(self.last_exemption)
    }

    /// Whether it has read anything from its clients that the last check did not see.
    pub(crate) fn has_read_since_check(&self, read: &CommandsRead) -> bool {
        self.activity.as_ref().is_none_or(|it| {
            let by_pipe = it.pipe.and_then(|pipe| pipe.read_bytes).unwrap_or(0);
            *read != CommandsRead::new(by_pipe, it.connections.iter().copied())
        })
    }

    /// False if a later use is known.
    pub(crate) fn note_use(&mut self, at: Moment) -> bool {
        let is_later = self.last_use < at;
        self.last_use = self.last_use.max(at);
        is_later
    }

    pub(crate) fn note_connection(&mut self, at: Moment) {
        self.last_connection = at;
    }

    pub(crate) fn note_dialler(&mut self, id: ProcessId, is_known: impl Fn(ProcessId) -> bool) {
        self.diallers.insert(id);
        if self.diallers.len() > MAX_DIALLERS {
            self.diallers.retain(|id| is_known(*id));
        }
    }
}

impl Workload {
    /// How long it may go unused before a rule of idleness applies.
    pub(crate) fn idle_limit(&self) -> Duration {
        let own_timeout = Duration::from_millis(self.traits.idle_timeout_ms.unwrap_or(0));
        self.policy.idle_after.max(own_timeout.saturating_mul(OWN_TIMEOUTS))
    }

    pub(crate) fn max_idle(&self) -> Option<Duration> {
        self.policy.max_idle.filter(|_| self.is_browser())
    }

    /// How long without a command before it is tried for `max_idle`. Only a trial sees who views a window, so for one
    /// with a window they begin early, and a viewer who has just dropped out still counts.
    pub(crate) fn max_idle_trials_from(&self) -> Option<Duration> {
        self.max_idle().map(|limit| if self.window().is_some() { limit / 2 } else { limit })
    }

    pub(crate) fn max_memory(&self) -> Option<u64> {
        self.policy.max_memory.filter(|_| self.is_browser())
    }

    /// What it holds, if that has been above `max_memory` at the last two checks.
    pub(crate) fn memory_over_limit(&self) -> Option<u64> {
        let limit = self.max_memory().filter(|_| self.usage.over_max_memory.checks >= 2)?;
        self.usage.memory_bytes().filter(|bytes| *bytes > limit)
    }

    pub(crate) fn wants_memory_measured(&self, now: Moment, check_every: Duration) -> bool {
        let may_be_flagged =
            self.usage.idle_time(now) >= self.idle_limit() && self.usage.may_be_tried(now + check_every);
        // A young browser grows quickly, so the pause is no longer than its age was at the last measurement.
        let pause_after = |at: Moment| at.since(self.started).min(check_every * CHECKS_WITHOUT_MEMORY);
        self.max_memory().is_some()
            || may_be_flagged
            || self.usage.memory.is_none_or(|(at, _)| now.since(at) > pause_after(at))
    }

    pub(crate) fn record_check(&mut self, now: Moment, measurement: &Measurement) -> Change {
        // Unknown activity counts as use.
        let shows_use = match (&self.usage.activity, &measurement.activity) {
            (Some(before), Some(after)) => shows_use(before, after) || (self.is_daemon() && after.has_client()),
            _ => true,
        };
        let is_over = measurement.memory_bytes.zip(self.max_memory()).is_some_and(|(bytes, limit)| bytes > limit);
        let usage = &mut self.usage;
        usage.over_max_memory.advance(is_over, now, 2, Duration::ZERO);
        usage.memory = measurement.memory_bytes.map(|bytes| (now, bytes)).or(usage.memory);
        let peer_gone = measurement.activity.as_ref().and_then(|it| it.pipe).is_some_and(|pipe| pipe.peer_gone);
        usage.executable_replaced = measurement.executable_replaced;
        let is_unknown = measurement.activity.as_ref().is_none_or(|it| it.ports.len() > MAX_PORTS);
        usage.unreadable.advance(is_unknown, now, UNKNOWN_AFTER_CHECKS, Duration::ZERO);
        Change {
            has_become_unknown: usage.unreadable.checks == UNKNOWN_AFTER_CHECKS,
            previous: mem::replace(&mut usage.activity, measurement.activity.clone()),
            shows_use,
            had_connection: usage.last_connection > mem::replace(&mut usage.last_check, now),
            pipe_stays_closed: usage.pipe_closed.advance(peer_gone, now, 2, Duration::from_secs(1)),
        }
    }
}

/// A client came or went or sent something that is not a ping, or a download is in progress.
fn shows_use(before: &Activity, after: &Activity) -> bool {
    let is_quiet =
        |now: &Connection| before.same_as(now).is_some_and(|then| then.open == now.open && only_pings(then, now));
    let pipe_is_quiet = match (before.pipe, after.pipe) {
        (Some(then), Some(now)) if then.peer_gone && now.peer_gone => true,
        (Some(then), Some(now)) => {
            now.read_bytes.is_some() && (then.read_bytes, then.peer_gone) == (now.read_bytes, now.peer_gone)
        }
        (then, now) => then == now,
    };
    after.is_downloading
        || before.unix_clients + after.unix_clients > 0
        || before.connections.len() != after.connections.len()
        || !after.connections.iter().all(is_quiet)
        || !pipe_is_quiet
}

/// A compressed command can be as small as a ping, but only a ping is answered with exactly its own bytes.
fn only_pings(then: &Connection, now: &Connection) -> bool {
    let sent = now.command_bytes.wrapping_sub(then.command_bytes);
    let frames = now.command_segments.wrapping_sub(then.command_segments);
    let answered = now.reply_bytes.wrapping_sub(then.reply_bytes);
    sent == 0
        || sent == frames.wrapping_mul(EMPTY_PING_BYTES)
        || sent.wrapping_sub(answered) == frames.wrapping_mul(MASK_BYTES)
}

/// Checks in a row at which something held.
#[derive(Clone, Copy, Debug, Default)]
pub struct Streak {
    pub checks: u32,
    pub since: Moment,
}

impl Streak {
    /// Records one check, and says whether the streak is now at least this long in both measures.
    pub fn advance(&mut self, holds: bool, now: Moment, checks: u32, span: Duration) -> bool {
        *self = match (holds, self.checks) {
            (false, _) => Streak::default(),
            (true, 0) => Streak { checks: 1, since: now },
            (true, so_far) => Streak { checks: so_far.saturating_add(1), since: self.since },
        };
        self.checks >= checks && now.since(self.since) >= span
    }
}
