//! A place in the log that stays true through rotation, and its stored form.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use super::part::Part;
use crate::report::encode::MAX_LINE;
use crate::report::log::{rotated, whole_lines};

const VERSION: u32 = 1;
/// With envelopes, well under the 1 MB that is the smallest default limit of HEC and of nginx.
const BATCH_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Position {
    version: u32,
    /// See [`Part::first_line_fnv`].
    first_line_fnv: u64,
    offset: u64,
    /// The file's time of change when it was read. Once the file is gone, this tells which others came after it.
    modified_ns: i64,
    /// That of the event which should come next. Unknown in what the first release wrote.
    next_serial: Option<u64>,
}

/// What a cursor has found to be gone from the log, since it was loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Missed {
    pub gaps: u64,
    /// Without serials, the size of a gap is not known.
    pub events: u64,
}

/// The default stands before everything.
#[derive(Clone, Default)]
pub struct Cursor {
    position: Option<Position>,
    /// Kept open, so that it can be read to its end after it has been deleted.
    part: Option<Arc<Part>>,
    missed: Missed,
}

/// The file that a place is in, if it still has one of the log's names, and those after it, oldest first.
#[derive(Default)]
struct Files {
    own: Option<Part>,
    later: Vec<Part>,
}

impl Cursor {
    pub fn load(path: &Path) -> anyhow::Result<Cursor> {
        let stored = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Cursor::default()),
            outcome => outcome?,
        };
        let position: Position = serde_json::from_slice(&stored)?;
        ensure!(position.version == VERSION, "it has version {}, and this release reads {VERSION}", position.version);
        Ok(Cursor { position: Some(position), ..Cursor::default() })
    }

    pub fn store(&self, path: &Path) -> io::Result<()> {
        let Some(position) = &self.position else { return Ok(()) };
        let draft = path.with_extension("new");
        fs::write(&draft, serde_json::to_vec(position)?)?;
        fs::rename(draft, path)
    }

    pub fn missed(&self) -> Missed {
        self.missed
    }

    pub fn next_serial(&self) -> Option<u64> {
        self.position?.next_serial
    }

    /// No event before `serial` is still to come, so those that have not been seen are missed. A lower serial than was
    /// expected means that the count has begun anew.
    pub fn reach(&mut self, serial: u64) {
        let Some(position) = &mut self.position else { return };
        if let events @ 1.. = serial.saturating_sub(position.next_serial.unwrap_or(serial)) {
            self.missed = Missed { gaps: self.missed.gaps + 1, events: self.missed.events.saturating_add(events) };
        }
        position.next_serial = Some(serial);
    }

    /// The event with this serial has been read.
    pub fn pass(&mut self, serial: u64) {
        self.reach(serial);
        self.position = self.position.map(|position| Position { next_serial: Some(serial + 1), ..position });
    }

    /// Moves on to the first file that has unread lines, if there is one.
    pub fn settle(&mut self, log: &Path) -> io::Result<()> {
        if !self.is_intact()? {
            self.part = None;
        }
        if self.is_in_live_file(log)? || self.has_line()? {
            return Ok(());
        }
        let Files { own, later } = self.files(log)?;
        let is_lost = self.position.is_some() && own.is_none() && (self.part.is_none() || later.len() > 1);
        if let (None, Some(own), Some(position)) = (&self.part, own, &mut self.position) {
            // A power cut can take the end of a file away after it has been forwarded.
            if position.offset > 0 && own.read_at(position.offset - 1, 1)? != b"\n" {
                position.offset = 0;
            }
            self.part = Some(Arc::new(own));
        }
        let (next_serial, mut has_moved) = (self.next_serial(), false);
        for part in later {
            // Asked only now that a later file is known to have content: until then, the writer could still add here.
            if self.has_line()? {
                break;
            }
            let (first_line_fnv, modified_ns) = (part.first_line_fnv, modified_ns(&part.metadata()?));
            self.position = Some(Position { version: VERSION, first_line_fnv, offset: 0, modified_ns, next_serial });
            self.part = Some(Arc::new(part));
            has_moved = true;
        }
        self.missed.gaps += u64::from(is_lost && has_moved && next_serial.is_none());
        Ok(())
    }

    /// False if `copytruncate` has moved its file's lines away since it settled.
    pub fn is_intact(&self) -> io::Result<bool> {
        self.part.as_ref().map_or(Ok(true), |part| part.is_intact())
    }

    /// The next whole lines of the present file, or nothing.
    pub fn read(&mut self) -> io::Result<Vec<u8>> {
        let lines = self.peek(BATCH_BYTES)?;
        if let (Some(part), Some(position), false) = (&self.part, &mut self.position, lines.is_empty()) {
            position.modified_ns = modified_ns(&part.metadata()?);
            position.offset += lines.len() as u64;
        }
        Ok(lines)
    }

    /// The place `bytes` earlier, within what was last read.
    pub fn before(&self, bytes: usize) -> Cursor {
        let position = self.position.map(|position| Position { offset: position.offset - bytes as u64, ..position });
        Cursor { position, ..self.clone() }
    }

    /// How many bytes of the log come after this place.
    pub fn lag(&self, log: &Path) -> io::Result<u64> {
        let Files { own, later } = if self.is_in_live_file(log)? { Files::default() } else { self.files(log)? };
        let own_size = own.as_ref().or(self.part.as_deref()).map_or(Ok(0), Part::size)?;
        let offset = self.position.map_or(0, |position| position.offset);
        Ok(own_size.saturating_sub(offset) + later.iter().map(Part::size).sum::<io::Result<u64>>()?)
    }

    fn has_line(&self) -> io::Result<bool> {
        Ok(!self.peek(MAX_LINE as u64)?.is_empty())
    }

    /// `most` bytes without a line feed are no event, and are returned as they are so that they can be passed over.
    fn peek(&self, most: u64) -> io::Result<Vec<u8>> {
        let (Some(part), Some(position)) = (&self.part, &self.position) else { return Ok(Vec::new()) };
        let mut bytes = part.read_at(position.offset, most)?;
        let whole = whole_lines(&bytes);
        if whole > 0 || bytes.len() < MAX_LINE {
            bytes.truncate(whole);
        }
        // `copytruncate` may have come in between.
        if !bytes.is_empty() && !part.is_intact()? {
            bytes.clear();
        }
        Ok(bytes)
    }

    fn is_in_live_file(&self, log: &Path) -> io::Result<bool> {
        let (Some(part), Ok(live)) = (&self.part, fs::metadata(log)) else { return Ok(false) };
        let own = part.metadata()?;
        Ok((own.dev(), own.ino()) == (live.dev(), live.ino()))
    }

    /// A rotation while they are being opened could hide one, so the folder has to look the same before and after.
    fn files(&self, log: &Path) -> io::Result<Files> {
        let list =
            || -> Vec<_> { rotated::newest_first(log).into_iter().map(|file| (file.path, file.inode)).collect() };
        let mut before = list();
        loop {
            let files = self.open_files(log, before.iter().map(|(path, _)| path))?;
            let after = list();
            if after == before {
                return Ok(files);
            }
            before = after;
        }
    }

    fn open_files<'a>(&self, log: &'a Path, newest_first: impl Iterator<Item = &'a PathBuf>) -> io::Result<Files> {
        let (mut files, mut not_older) = (Files::default(), Vec::new());
        for path in [log].into_iter().chain(newest_first.map(PathBuf::as_path)) {
            let Some(part) = Part::open(path, path != log)? else { continue };
            if self.position.is_some_and(|position| position.first_line_fnv == part.first_line_fnv) {
                files.own = Some(part);
                break;
            }
            // While a file is copied or compressed, its lines are there twice.
            if files.later.iter().any(|seen| seen.first_line_fnv == part.first_line_fnv) {
                continue;
            }
            let modified_ns = modified_ns(&part.metadata()?);
            if path == log || self.position.is_none_or(|position| position.modified_ns <= modified_ns) {
                not_older.push(part.first_line_fnv);
            }
            files.later.push(part);
        }
        files.later.retain(|part| files.own.is_some() || not_older.contains(&part.first_line_fnv));
        files.later.reverse();
        Ok(files)
    }
}

fn modified_ns(found: &Metadata) -> i64 {
    found.mtime().saturating_mul(1_000_000_000).saturating_add(found.mtime_nsec())
}
