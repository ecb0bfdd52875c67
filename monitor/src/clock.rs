//! The clock that the core and the log go by, and its relation to the wall clock.

use std::time::{Duration, SystemTime};

use monitor_core::domain::Moment;
use rustix::time::{ClockId, clock_gettime};

pub fn now() -> Moment {
    let time = clock_gettime(ClockId::Boottime);
    Moment(0) + Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// What the wall clock, as it is set now, showed at `moment`.
pub fn wall_time(moment: Moment) -> SystemTime {
    SystemTime::now().checked_sub(now().since(moment)).unwrap_or(SystemTime::UNIX_EPOCH)
}

/// The reverse of [`wall_time`]. A time in the future counts as now, and one before the boot as the boot.
pub fn moment_at(time: SystemTime) -> Moment {
    let age = time.elapsed().unwrap_or_default();
    Moment(now().0.saturating_sub(age.as_nanos().try_into().unwrap_or(u64::MAX)))
}
