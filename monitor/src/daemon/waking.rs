//! The descriptors that the loop sleeps on.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Ends a wait each time that a descriptor becomes readable.
pub struct Readable(AsyncFd<OwnedFd>);

impl Readable {
    #[expect(unsafe_code, reason = "tokio has no safe way to wait on a descriptor of another kind than its own")]
    pub fn on(descriptor: OwnedFd) -> io::Result<Readable> {
        // SAFETY: the descriptor is owned, and is neither replaced nor closed while it is registered.
        Ok(Readable(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?))
    }

    pub async fn wait(&self) {
        if let Ok(mut guard) = self.0.readable().await {
            guard.clear_ready();
        }
    }
}

/// tokio's own timer wakes twice for a sleep of over 64 ms, and waking is most of what an idle loop costs.
pub struct Alarm(Readable);

impl Alarm {
    pub fn new() -> io::Result<Alarm> {
        Readable::on(timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?)
            .map(Alarm)
    }

    /// Replaces the earlier time.
    pub fn set(&self, delay: Duration) {
        // A zero would turn the timer off.
        let delay = delay.max(Duration::from_nanos(1));
        let it_value = Timespec::try_from(delay).expect("the loop never sleeps for long");
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(self.0.0.get_ref(), TimerfdTimerFlags::empty(), &once).expect("the timer and time are valid");
    }

    pub async fn wait(&self) {
        self.0.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alarm_rings_each_time_that_it_is_set_and_also_for_no_delay() {
        crate::daemon::runtime().unwrap().block_on(async {
            let alarm = Alarm::new().unwrap();
            for delay in [0, 1, 0, 0, 1].map(Duration::from_millis) {
                alarm.set(Duration::from_hours(1));
                alarm.set(delay);
                tokio::time::timeout(Duration::from_mins(1), alarm.wait()).await.unwrap();
            }
        });
    }
}
