//! Carries two counts from one run to the next: the events that were written, and those that were not.
//!
//! They are the name of an empty file in the state directory. That is often on the log's disk, and a full disk still
//! takes a new name when it takes no more content.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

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
        loop {
            let before = queue.counts_other_than(self.stored);
            let (after, is_final) = queue.counts_after(OVERDUE_AFTER);
            let overdue = before.unwritten.saturating_sub(after.serial - before.serial).min(after.unwritten);
            let counts = if is_final { after } else { Counts { unwritten: overdue, ..after } };
            if let Outcome::BeganToFail(error) = writes.attempt(&what, || self.store(counts)) {
                tracing::warn!("{error}; a restart would not know of events that the log has lost");
            }
            if is_final {
                return;
            }
        }
    }

    fn store(&mut self, counts: Counts) -> io::Result<()> {
        let path = self.directory.join(counts.file_name());
        match fs::rename(self.directory.join(self.stored.file_name()), &path) {
            Err(error) if error.kind() == ErrorKind::NotFound => drop(File::create_new(path)?),
            outcome => outcome?,
        }
        self.stored = counts;
        Ok(())
    }
}
