//! Finds a log's earlier files, whether the daemon or another program rotated them.

use std::ffi::OsStr;
use std::fs::{self, DirEntry};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Longer runs of digits are dates.
const MOST_DIGITS: usize = 3;

#[derive(Clone, Debug)]
pub struct Rotated {
    pub path: PathBuf,
    pub inode: u64,
    modified: SystemTime,
    label: Label,
}

/// What rotation has added to the log's name, without `.gz`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Number(u32),
    /// logrotate requires a `dateformat` that sorts by time.
    Date(String),
}

pub fn is_gzip(path: &Path) -> bool {
    path.extension() == Some("gz".as_ref())
}

/// `LOG.1`, `LOG.2.gz`, `LOG-20260302`, `LOG.2026-03-01.gz` and their like, as far as names and times tell.
pub fn newest_first(log: &Path) -> Vec<Rotated> {
    let describe = |entry: DirEntry| {
        let label = label(log.file_name()?, &entry.file_name())?;
        let path = log.with_file_name(entry.file_name());
        let found = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?;
        Some(Rotated { path, inode: found.ino(), modified: found.modified().ok()?, label })
    };
    // A folder that cannot be listed may still hold a log that can be read.
    let found = fs::read_dir(log.with_file_name(".")).into_iter().flatten().flatten().filter_map(describe);
    let (mut numbered, mut dated): (Vec<_>, Vec<_>) = found.partition(|file| matches!(file.label, Label::Number(_)));
    numbered.sort_by(|a, b| (&b.label, &b.path).cmp(&(&a.label, &a.path)));
    dated.sort_by(|a, b| (&a.label, &b.path).cmp(&(&b.label, &a.path)));

    // Names give the order within each kind, whatever the clock did. Only times can tell how the two kinds interleave.
    let mut merged = Vec::new();
    loop {
        let is_newer = |file: &mut Rotated| dated.last().is_none_or(|other| file.modified >= other.modified);
        match numbered.pop_if(is_newer).or_else(|| dated.pop()) {
            Some(file) => merged.push(file),
            None => return merged,
        }
    }
}

fn label(log: &OsStr, sibling: &OsStr) -> Option<Label> {
    let added = str::from_utf8(sibling.as_encoded_bytes().strip_prefix(log.as_encoded_bytes())?).ok()?;
    let added = added.strip_suffix(".gz").unwrap_or(added);
    let rest = added.strip_prefix(['.', '-', '_']).filter(|rest| rest.starts_with(|it: char| it.is_ascii_digit()))?;
    if rest.len() <= MOST_DIGITS {
        return added.strip_prefix('.')?.parse().ok().map(Label::Number);
    }
    rest.chars().all(|it| it.is_ascii_digit() || "-_.:TZ".contains(it)).then(|| Label::Date(rest.to_owned()))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn listed(names_and_ages: &[(&str, u64)]) -> Vec<String> {
        let directory = tempfile::tempdir().unwrap();
        for (name, age) in names_and_ages {
            let file = fs::File::create(directory.path().join(name)).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1000 - age)).unwrap();
        }
        let files = newest_first(&directory.path().join("log"));
        files.iter().map(|file| file.path.file_name().unwrap().to_str().unwrap().to_owned()).collect()
    }

    #[test]
    fn names_order_each_kind_and_times_interleave_them() {
        let numbered = [("log.1", 9), ("log.2", 5), ("log.2.gz", 0), ("log.10.gz", 1)];
        let dated = [("log-20260302", 9), ("log-20260302.gz", 0), ("log-20260301.gz", 1)];
        let mixed = [("log.1", 1), ("log.2026-03-02T10:00", 2), ("log.2", 3), ("log.2026-03-01.gz", 4)];
        for files in [&numbered[..], &dated, &mixed] {
            assert_eq!(listed(files), files.iter().map(|(name, _)| *name).collect::<Vec<_>>());
        }
    }

    #[test]
    fn other_logs_copies_and_other_compressors_are_left_out() {
        let others = ["log", "log2", "log-2", "log.bak", "log.1.xz", "log-20260302.zst", "log.gz", "a.log.1"];
        assert_eq!(listed(&others.map(|name| (name, 0))), [""; 0]);
    }
}
