//! A place in the log that stays true through rotation, and its stored form.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use super::part::Part;
use super::parts::Parts;
use crate::report::encode::MAX_LINE;
use crate::report::log::{Progress, whole_lines};

const VERSION: u32 = 1;
/// With envelopes, well under the 1 MB that is the smallest default limit of HEC and of nginx.
const BATCH_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Position {
    version: u32,
    /// See [`Part::first_line_fnv`].
    first_line_fnv: u64,
    offset: u64,
    /// The file's time of change when it was read. Once the file is gone, this tells which others came after it, if
    /// they have no serials.
    modified_ns: i64,
    /// That of the event which should come next. Unknown in what the first release wrote.
    next_serial: Option<u64>,
    /// Missed events that no `events-lost` before this place has told of.
    #[serde(default)]
    untold: u64,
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

    pub fn untold(&self) -> u64 {
        self.position.map_or(0, |position| position.untold)
    }

    /// After a power cut or a lost state, serials that were read before can be given out again.
    pub fn expect_at_most(&mut self, serial: u64) {
        if let Some(position) = &mut self.position {
            position.next_serial = position.next_serial.map(|next| next.min(serial));
        }
    }

    /// No event before `serial` is still to come, so those that have not been seen are missed.
    pub fn reach(&mut self, serial: u64) {
        let Some(position) = &mut self.position else { return };
        let next = position.next_serial.get_or_insert(serial);
        if serial > *next {
            let events = serial - std::mem::replace(next, serial);
            position.untold = position.untold.saturating_add(events);
            self.missed = Missed { gaps: self.missed.gaps + 1, events: self.missed.events + events };
        }
    }

    /// The event with this serial has been read, and it tells of `told` missed events. A repeat changes nothing.
    pub fn pass(&mut self, serial: u64, told: u64) {
        self.reach(serial);
        if let Some(position) = self.position.as_mut().filter(|position| position.next_serial == Some(serial)) {
            position.next_serial = Some(serial + 1);
            position.untold = position.untold.saturating_sub(told);
        }
    }

    /// Moves on to the first file that has unread lines, if there is one.
    pub fn settle(&mut self, log: &Path, progress: &Progress) -> io::Result<()> {
        if !self.is_intact()? {
            self.part = None;
        }
        if self.is_in_live_file(log)? || self.has_line()? {
            return Ok(());
        }
        let Files { own, later } = self.files(log, progress)?;
        let is_lost = self.position.is_some() && own.is_none() && (self.part.is_none() || later.len() > 1);
        if let (None, Some(own), Some(position)) = (&self.part, own, &mut self.position) {
            // A power cut can take the end of a file away after it has been forwarded.
            if position.offset > 0 && own.read_at(position.offset - 1, 1)? != b"\n" {
                position.offset = 0;
            }
            self.part = Some(Arc::new(own));
        }
        let (next_serial, untold, mut has_moved) = (self.next_serial(), self.untold(), false);
        for part in later {
            // Asked only now that a later file is known to have content: until then, the writer could still add here.
            if self.has_line()? {
                break;
            }
            let (first_line_fnv, modified_ns) = (part.first_line_fnv, modified_ns(&part.metadata()?));
            self.position =
                Some(Position { version: VERSION, first_line_fnv, offset: 0, modified_ns, next_serial, untold });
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
    pub fn lag(&self, log: &Path, progress: &Progress) -> io::Result<u64> {
        let Files { own, later } =
            if self.is_in_live_file(log)? { Files::default() } else { self.files(log, progress)? };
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

    fn files(&self, log: &Path, progress: &Progress) -> io::Result<Files> {
        let Parts { mut rotated, live } = Parts::open(log, progress)?;
        let is_own = |part: &Part| self.position.is_some_and(|position| position.first_line_fnv == part.first_line_fnv);
        if live.as_ref().is_some_and(is_own) {
            return Ok(Files { own: live, later: Vec::new() });
        }
        let mut files = Files::default();
        if let Some(index) = rotated.iter().position(is_own) {
            files.later = rotated.split_off(index + 1);
            files.own = rotated.pop();
        } else {
            for part in rotated {
                let is_later = match (self.next_serial(), part.first_serial) {
                    (Some(next), Some(first)) => (next..=progress.highest_serial()).contains(&first),
                    _ => self.position.map_or(i64::MIN, |it| it.modified_ns) <= modified_ns(&part.metadata()?),
                };
                files.later.extend(is_later.then_some(part));
            }
        }
        files.later.extend(live);
        Ok(files)
    }
}

fn modified_ns(found: &Metadata) -> i64 {
    found.mtime().saturating_mul(1_000_000_000).saturating_add(found.mtime_nsec())
}
