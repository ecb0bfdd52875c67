//! Finds logs and their rotated files, and reads their events.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use encoding_rs_io::DecodeReaderBytes;
use flate2::read::MultiGzDecoder;
use monitor_core::domain::Text;

use crate::commands::report::record::Record;
use crate::commands::report::split::Splitter;
use crate::commands::report::tally::Tally;
use crate::report::rotated;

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
            let rotated = rotated::newest_first(live);
            // logrotate may have made no new file yet.
            let is_wanted = rotated.is_empty() || live.exists();
            for path in rotated.iter().rev().map(|file| &file.path).chain(is_wanted.then_some(live)) {
                let name = Text::new(path.as_os_str().as_encoded_bytes());
                let file = File::open(path).map_err(|error| match error.kind() {
                    ErrorKind::PermissionDenied => anyhow!("you may not read {name}; try again with sudo"),
                    _ => anyhow!("cannot open {name}: {error}"),
                })?;
                let metadata = file.metadata()?;
                if opened.insert((metadata.dev(), metadata.ino())) {
                    logs.push(Log {
                        name,
                        content: if rotated::is_gzip(path) {
                            Box::new(MultiGzDecoder::new(file))
                        } else {
                            Box::new(file)
                        },
                    });
                }
            }
        }
        Ok(logs)
    }

    pub fn read_into(self, tally: &mut Tally) -> Result<()> {
        let mut splitter = Splitter::new(BufReader::new(DecodeReaderBytes::new(self.content)));
        let mut last_unread = None;
        tally.count_file();
        while let Some(piece) = splitter.next_piece().with_context(|| format!("cannot read {}", self.name))? {
            match piece.json.and_then(|json| Record::parse(&json)) {
                Ok(Some(record)) => tally.add(&record),
                Ok(None) => {}
                // Text such as "[INFO] ready" comes in several pieces, and is still one line.
                Err(_) if piece.place.element.is_none() && last_unread == Some(piece.place.line) => {}
                Err(cause) => {
                    last_unread = Some(piece.place.line);
                    tally.count_unread(piece.place, &self.name, &cause);
                }
            }
        }
        Ok(())
    }
}
