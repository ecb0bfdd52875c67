//! Finds logs and their rotated files, and reads them line by line.

use std::collections::BTreeSet;
use std::fs::{self, DirEntry, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use flate2::read::MultiGzDecoder;
use monitor_core::domain::Text;

use crate::commands::report::record::Record;
use crate::commands::report::tally::Tally;

/// The daemon writes at most 16 KiB, and a tool that rewrites JSON may add escapes. The rest of a line is skipped.
const LONGEST_LINE: u64 = 128 * 1024;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct Log {
    name: Text,
    content: Box<dyn Read>,
}

impl Log {
    /// Each file once, oldest first. All are opened now, so that a rotation while they are read loses nothing.
    pub fn with_rotations(named: &[PathBuf]) -> Result<Vec<Log>> {
        let mut logs = Vec::new();
        let mut opened = BTreeSet::new();
        for live in named {
            if live == Path::new("-") {
                logs.push(Log { name: Text::new("standard input"), content: Box::new(io::stdin()) });
                continue;
            }
            for path in rotations(live).iter().chain([live]) {
                let name = Text::new(path.as_os_str().as_encoded_bytes());
                let file = File::open(path).map_err(|error| match error.kind() {
                    ErrorKind::PermissionDenied => anyhow!("you may not read {name}; try again with sudo"),
                    _ => anyhow!("cannot open {name}: {error}"),
                })?;
                let metadata = file.metadata()?;
                if opened.insert((metadata.dev(), metadata.ino())) {
                    let is_gzip = path.extension() == Some("gz".as_ref());
                    logs.push(Log {
                        name,
                        content: if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) },
                    });
                }
            }
        }
        Ok(logs)
    }

    pub fn read_into(self, tally: &mut Tally) -> Result<()> {
        let mut reader = BufReader::new(self.content);
        let mut line = Vec::new();
        let mut number: u64 = 0;
        tally.count_file();
        while next_line(&mut reader, &mut line).with_context(|| format!("cannot read {}", self.name))? {
            number += 1;
            let text = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line).trim_ascii();
            match Record::parse(text) {
                Some(record) => tally.add(&record),
                None if text.is_empty() => {}
                None => tally.count_unread(|| Text::new(format!("line {number} of {}", self.name))),
            }
        }
        Ok(())
    }
}

fn next_line(reader: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    if reader.take(LONGEST_LINE).read_until(b'\n', line)? as u64 == LONGEST_LINE && !line.ends_with(b"\n") {
        reader.skip_until(b'\n')?;
    }
    Ok(!line.is_empty())
}

/// `LOG.N` and `LOG.N.gz`, highest number first.
fn rotations(live: &Path) -> Vec<PathBuf> {
    let Some(name) = live.file_name() else { return Vec::new() };
    let numbered = |entry: DirEntry| {
        let sibling = entry.file_name();
        let suffix = sibling.as_encoded_bytes().strip_prefix(name.as_encoded_bytes())?.strip_prefix(b".")?;
        let number: u32 = str::from_utf8(suffix.strip_suffix(b".gz").unwrap_or(suffix)).ok()?.parse().ok()?;
        Some((number, live.with_file_name(sibling)))
    };
    // A folder that cannot be listed may still hold a log that can be read.
    let mut found: Vec<_> =
        fs::read_dir(live.with_file_name(".")).into_iter().flatten().flatten().filter_map(numbered).collect();
    found.sort();
    found.into_iter().rev().map(|(_, path)| path).collect()
}
