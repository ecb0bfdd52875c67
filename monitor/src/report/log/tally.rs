//! Carries two counts from one run to the next: the events that were written, and those that were not.
//!
//! They are the name of an empty file in the state directory. That is often on the log's disk, and a full disk still
//! takes a new name when it takes no more content.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use super::queue::Queue;
use crate::writes::{Outcome, Writes};

/// An event counts as unwritten once it has waited this long. Sooner, a kill would have the next run report events
/// as lost that were written a moment later.
const OVERDUE_AFTER: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Counts {
    /// That of the last event in the log.
    pub serial: u64,
    /// Events that wait, and drops that the log does not tell of yet.
    pub unwritten: u64,
}

impl Counts {
    pub fn offered(self) -> u64 {
        self.serial + self.unwritten
    }

    fn file_name(self) -> String {
        format!("log-{}-written-{}-unwritten", self.serial, self.unwritten)
    }

    fn from_file_name(name: &str) -> Option<Counts> {
        let (serial, unwritten) = name.strip_prefix("log-")?.strip_suffix("-unwritten")?.split_once("-written-")?;
        // Neither can overflow from here.
        let number = |digits: &str| u64::try_from(digits.parse::<i64>().ok()?).ok();
        Some(Counts { serial: number(serial)?, unwritten: number(unwritten)? })
    }
}

pub struct Tally {
    directory: PathBuf,
    pub stored: Counts,
}

impl Tally {
    /// Of several, as a restored backup leaves them, the latest stays.
    pub fn load(directory: &Path) -> io::Result<Tally> {
        let mut found = Vec::new();
        for entry in fs::read_dir(directory)? {
            found.extend(entry?.file_name().to_str().and_then(Counts::from_file_name));
        }
        found.sort();
        let stored = found.pop().unwrap_or_default();
        for older in found {
            let _ = fs::remove_file(directory.join(older.file_name()));
        }
        Ok(Tally { directory: directory.to_owned(), stored })
    }

    /// Runs on a thread of its own, since either this directory or the log may be what is stuck.
    pub fn follow(mut self, queue: &Queue) {
        let writes = Writes::default();
        let what = format!("the log's counts in {}", self.directory.display());
        // How many events had been offered at each of the last two samples.
        let (mut overdue, mut sample, mut sampled_at) =
            (self.stored.offered(), queue.counts().offered(), Instant::now());
        loop {
            queue.wait_for_other_counts(self.stored);
            // A new serial is stored at once. If the next run gave it out again, a forwarder could not see a gap there.
            let pause = OVERDUE_AFTER.saturating_sub(sampled_at.elapsed());
            let (mut counts, is_final) = queue.counts_after(self.stored.serial, pause);
            if sampled_at.elapsed() >= OVERDUE_AFTER {
                overdue = std::mem::replace(&mut sample, counts.offered());
                sampled_at = Instant::now();
            }
            if !is_final {
                // Drops end up as one line, which lowers the count.
                overdue = overdue.min(counts.offered());
                sample = sample.min(counts.offered());
                counts.unwritten = overdue.saturating_sub(counts.serial);
            }
            let outcome = writes.attempt(&what, || self.store(counts));
            if let Outcome::BeganToFail(error) = &outcome {
                tracing::warn!("{error}; a restart would not know of events that the log has lost");
            }
            if is_final {
                return;
            }
            if !outcome.is_written() {
                thread::sleep(OVERDUE_AFTER);
            }
        }
    }

    fn store(&mut self, counts: Counts) -> io::Result<()> {
        if counts == self.stored {
            return Ok(());
        }
        let path = self.directory.join(counts.file_name());
        match fs::rename(self.directory.join(self.stored.file_name()), &path) {
            Err(error) if error.kind() == ErrorKind::NotFound => drop(File::create_new(path)?),
            outcome => outcome?,
        }
        self.stored = counts;
        Ok(())
    }
}
