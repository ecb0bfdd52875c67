//! Opens all the files of the log, in the order in which they were written.

use std::io;
use std::path::{Path, PathBuf};

use super::part::Part;
use crate::report::log::{Progress, rotated};

pub struct Parts {
    /// Oldest first.
    pub rotated: Vec<Part>,
    pub live: Option<Part>,
}

impl Parts {
    pub fn open(log: &Path, progress: &Progress) -> io::Result<Parts> {
        let list =
            || -> Vec<_> { rotated::newest_first(log).into_iter().map(|file| (file.path, file.inode)).collect() };
        let mut before = list();
        // A rotation while they are being opened could hide one, so the folder has to look the same afterwards.
        loop {
            let mut parts = Parts::open_each(log, before.iter().map(|(path, _)| path))?;
            let after = list();
            if after == before {
                // Names mislead when two programs rotate the log. They order only what has no serial of this count.
                let highest = progress.highest_serial();
                parts.rotated.reverse();
                parts.rotated.sort_by_key(|part| part.first_serial.filter(|serial| *serial <= highest));
                return Ok(parts);
            }
            before = after;
        }
    }

    /// While a file is copied or compressed, its lines are there twice. Only the original is sure to be whole.
    fn open_each<'a>(log: &Path, paths: impl Iterator<Item = &'a PathBuf>) -> io::Result<Parts> {
        let mut parts = Parts { rotated: Vec::new(), live: Part::open(log, false)? };
        for path in paths {
            let Some(part) = Part::open(path, true)? else { continue };
            let is_twin = |other: &Part| other.first_line_fnv == part.first_line_fnv;
            parts.rotated.retain(|other| !(is_twin(other) && other.is_gzip && !part.is_gzip));
            if !parts.live.iter().chain(&parts.rotated).any(is_twin) {
                parts.rotated.push(part);
            }
        }
        Ok(parts)
    }
}
