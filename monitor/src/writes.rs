//! Whether a file that a thread of its own writes is being written.

use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use monitor_core::domain::Text;

use crate::sync::lock;

/// A write that takes this long is reported as blocked.
const BLOCKED_AFTER: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct Writes {
    /// Why the last one failed, until one succeeds.
    error: Mutex<Option<Text>>,
    under_way_since: Mutex<Option<Instant>>,
}

/// How a write went, compared with the one before, so that trouble is told once.
pub enum Outcome {
    Written,
    Recovered,
    BeganToFail(Text),
    StillFails,
}

impl Writes {
    /// `what` names the file in an error.
    pub fn attempt(&self, what: &str, write: impl FnOnce() -> io::Result<()>) -> Outcome {
        *lock(&self.under_way_since) = Some(Instant::now());
        let error = write().err().map(|error| Text::new(format!("cannot write {what}: {error}")));
        let previous = std::mem::replace(&mut *lock(&self.error), error.clone());
        *lock(&self.under_way_since) = None;
        match (previous, error) {
            (None, None) => Outcome::Written,
            (Some(_), None) => Outcome::Recovered,
            (None, Some(error)) => Outcome::BeganToFail(error),
            (Some(_), Some(_)) => Outcome::StillFails,
        }
    }

    /// Why `what` is not being written.
    pub fn trouble(&self, what: &str) -> Option<Text> {
        match lock(&self.under_way_since).map(|start| start.elapsed()) {
            Some(span) if span >= BLOCKED_AFTER => {
                Some(Text::new(format!("a write to {what} has been blocked for {} s", span.as_secs())))
            }
            _ => lock(&self.error).clone(),
        }
    }
}

impl Outcome {
    pub fn is_written(&self) -> bool {
        matches!(self, Outcome::Written | Outcome::Recovered)
    }
}
