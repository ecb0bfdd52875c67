//! What a run of periodic checks adds up to.

use std::time::Duration;

use crate::model::identity::Moment;
use crate::model::survey::Activity;

const BURN_CHECKS: u32 = 12;
const BURN_SPAN: Duration = Duration::from_secs(10);
/// A page with a timer takes a twentieth of a core. Several that spin on a small host get well under half each.
const BURN_SHARE_OF_A_CORE: u32 = 4;

/// What the periodic checks have seen so far.
#[derive(Clone, Debug, Default)]
pub struct Pulse {
    pub activity: Option<Activity>,
    pub taken: Moment,
    pub executable_replaced: bool,
    pub stopped: Streak,
    pub unread: Streak,
    pub burn: Burn,
    pub pipe_closed: Streak,
}

/// Checks in a row at which something held.
#[derive(Clone, Copy, Debug, Default)]
pub struct Streak {
    checks: u32,
    since: Moment,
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

/// CPU time spent with no command, averaged over a stretch of checks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Burn {
    stretch: Streak,
    cpu_at_start: Duration,
    is_high: bool,
}

impl Burn {
    /// Records one check, and says whether the last whole stretch since a command was spent spinning.
    pub fn advance(&mut self, in_use: bool, now: Moment, cpu: Duration) -> bool {
        let is_over = self.stretch.advance(!in_use, now, BURN_CHECKS, BURN_SPAN);
        if in_use || is_over {
            let is_high =
                is_over && cpu.saturating_sub(self.cpu_at_start) > now.since(self.stretch.since) / BURN_SHARE_OF_A_CORE;
            *self = Burn { stretch: Streak { checks: 1, since: now }, cpu_at_start: cpu, is_high };
        }
        self.is_high
    }
}
