//! The log file: opening, repairing, rotating, and appending whole lines only.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, poll};
use serde::de::IgnoredAny;

use super::Mark;
use crate::report::encode::MAX_LINE;

const MODE: u32 = 0o640;

/// An open log. Standard output, a pipe or a device is a stream: it is neither repaired nor rotated.
pub struct LogFile {
    file: File,
    is_stream: bool,
}

impl LogFile {
    /// Standard output when there is no path.
    pub fn open(path: Option<&Path>) -> io::Result<LogFile> {
        let Some(path) = path else {
            return Ok(LogFile { file: io::stdout().as_fd().try_clone_to_owned()?.into(), is_stream: true });
        };
        let mut options = OpenOptions::new();
        options.read(true).append(true).mode(MODE);
        let file = match options.clone().create_new(true).open(path) {
            Ok(created) => {
                // The umask may have taken the group's right to read. Some file systems have no modes to set.
                let _ = created.set_permissions(Permissions::from_mode(MODE));
                created
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => options.create(true).open(path)?,
            Err(error) => return Err(error),
        };
        // `/dev/stdout` is a link that may lead to a regular file, and must not be renamed.
        let is_stream = !fs::symlink_metadata(path)?.is_file();
        Ok(LogFile { file, is_stream })
    }

    /// `None` for a stream.
    pub fn size(&self) -> io::Result<Option<u64>> {
        if self.is_stream { Ok(None) } else { self.file.metadata().map(|found| Some(found.len())) }
    }

    pub fn is_deleted(&self) -> bool {
        !self.is_stream && self.file.metadata().is_ok_and(|found| found.nlink() == 0)
    }

    /// Ends the file with a whole line. True if part of an event had to go; other text is never removed.
    pub fn repair(&mut self) -> io::Result<bool> {
        let size = self.size()?.unwrap_or(0);
        let tail = self.tail(size, MAX_LINE)?;
        let partial_line = &tail[whole_lines(&tail)..];
        // A power cut can leave zeros where the data was not yet on the disk.
        let is_part_of_an_event = matches!(partial_line.first(), Some(b'{' | 0))
            && partial_line.len() < MAX_LINE
            && serde_json::from_slice::<IgnoredAny>(partial_line).is_err();
        if is_part_of_an_event {
            self.file.set_len(size - partial_line.len() as u64)?;
        } else if !partial_line.is_empty() {
            self.file.write_all(b"\n")?;
        }
        Ok(is_part_of_an_event)
    }

    /// That of the last event in the file, if it has one.
    pub fn last_serial(&self) -> io::Result<Option<u64>> {
        // A pipe or a terminal has no size, so nothing is read from it.
        let tail = self.tail(self.file.metadata()?.len(), 2 * MAX_LINE)?;
        Ok(tail.rsplit(|byte| *byte == b'\n').find_map(Mark::of).map(|mark| mark.serial))
    }

    fn tail(&self, size: u64, most: usize) -> io::Result<Vec<u8>> {
        let mut tail = vec![0; size.min(most as u64) as usize];
        let start = size - tail.len() as u64;
        self.file.read_exact_at(&mut tail, start)?;
        Ok(tail)
    }

    /// Returns how much of `lines` is done with. When the disk fills mid-line, the part of a line is taken back.
    pub fn append(&mut self, lines: &[u8]) -> io::Result<usize> {
        let written = match self.file.write(lines) {
            // Whoever shares standard output can make it non-blocking, as Node.js does.
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                let _ = poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], None);
                return Ok(0);
            }
            outcome => outcome?,
        };
        let whole = whole_lines(&lines[..written]);
        if whole == written || self.is_stream {
            return Ok(written);
        }
        self.file.set_len(self.file.metadata()?.len().saturating_sub((written - whole) as u64))?;
        if whole == 0 { Err(ErrorKind::StorageFull.into()) } else { Ok(whole) }
    }
}

/// The length of `bytes` up to and with its last line feed.
pub fn whole_lines(bytes: &[u8]) -> usize {
    bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1)
}

/// The rotated file `path.NUMBER`, or the live one for 0.
pub fn numbered(path: &Path, number: u8) -> PathBuf {
    let mut name: OsString = path.into();
    if number > 0 {
        name.push(format!(".{number}"));
    }
    name.into()
}

/// `path` becomes `path.1`, that one `path.2`, and so on. Only the files before the first gap move, so a rotation
/// that failed halfway can be repeated without pushing more files off the end.
pub fn rotate(path: &Path, keep: u8) -> io::Result<()> {
    if !path.try_exists()? {
        return Ok(());
    }
    let gap = (1..keep).find(|number| !numbered(path, *number).exists()).unwrap_or(keep);
    for number in (1..gap).rev() {
        fs::rename(numbered(path, number), numbered(path, number + 1))?;
    }
    fs::rename(path, numbered(path, 1))
}
