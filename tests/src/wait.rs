//! Waiting for conditions.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

/// How long any one wait may take: `PROCWARDEN_PATIENCE` seconds, or enough for an emulated machine.
pub fn patience() -> Duration {
    let seconds = std::env::var("PROCWARDEN_PATIENCE").map_or(90, |text| text.parse().expect("a number of seconds"));
    Duration::from_secs(seconds)
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + patience();
    let mut pause = Duration::from_millis(1);
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up after {:?} waiting for {what}", patience());
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(40));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Does `chore`, then runs `body` while another thread repeats it every `period`. The first comes before `body`, so
/// the time that a test took to set up never adds to the gap between two.
pub fn meanwhile<T>(period: Duration, mut chore: impl FnMut() + Send, body: impl FnOnce() -> T) -> T {
    chore();
    std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                chore();
            }
        });
        body()
    })
}
