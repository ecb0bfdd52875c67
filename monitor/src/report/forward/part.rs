//! One file of the log, plain or compressed, read at any offset.

use std::fs::{File, Metadata};
use std::hash::Hasher;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;

use flate2::read::MultiGzDecoder;
use fnv::FnvHasher;

use crate::report::encode::MAX_LINE;
use crate::report::log::{Mark, rotated};
use crate::sync::lock;

/// It has at least one line.
pub struct Part {
    file: File,
    /// Names the file. Names change, inodes are reused, and `copytruncate` and gzip move the content to another file,
    /// but a first line holds an event's id.
    pub first_line_fnv: u64,
    pub first_serial: Option<u64>,
    pub is_gzip: bool,
    /// Made at the first read, since most compressed files are only listed.
    window: Mutex<Option<Window>>,
}

/// The part of a gzip stream that was last asked for. Reads repeat or go forward, so it is seldom unpacked twice.
struct Window {
    rest: Unpacker<File>,
    start: u64,
    bytes: Vec<u8>,
}

/// Ends where the stream is cut short or damaged. The events' serials then tell how many are missing.
struct Unpacker<R>(Option<MultiGzDecoder<R>>);

impl<R: Read> Read for Unpacker<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.as_mut().map_or(Ok(0), |decoder| decoder.read(buffer)) {
            Err(error) if error.raw_os_error().is_none() => {
                self.0 = None;
                Ok(0)
            }
            outcome => outcome,
        }
    }
}

impl Part {
    /// `None` if there is no such regular file, or it has no whole line yet.
    pub fn open(path: &Path, is_rotated: bool) -> io::Result<Option<Part>> {
        let file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            outcome => outcome.map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?,
        };
        let is_gzip = is_rotated && rotated::is_gzip(path);
        let line = match (file.metadata()?.is_file(), is_gzip) {
            (false, _) => None,
            (true, false) => first_line(&file)?,
            (true, true) => first_line(Unpacker(Some(MultiGzDecoder::new(&file))))?,
        };
        let Some(line) = line else { return Ok(None) };
        let first_serial = Mark::of(&line).map(|mark| mark.serial);
        Ok(Some(Part { file, first_line_fnv: fnv(&line), first_serial, is_gzip, window: Mutex::default() }))
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.file.metadata()
    }

    /// False once `copytruncate` has emptied it.
    pub fn is_intact(&self) -> io::Result<bool> {
        if self.is_gzip {
            return Ok(true);
        }
        (&self.file).rewind()?;
        Ok(first_line(&self.file)?.is_some_and(|line| fnv(&line) == self.first_line_fnv))
    }

    /// Of its lines. gzip ends with that figure, modulo 4 GiB.
    pub fn size(&self) -> io::Result<u64> {
        let (size, mut trailer) = (self.metadata()?.len(), [0; 4]);
        if !self.is_gzip {
            return Ok(size);
        }
        self.file.read_exact_at(&mut trailer, size.saturating_sub(4))?;
        Ok(u32::from_le_bytes(trailer).into())
    }

    /// Fewer than `most` bytes only at the end.
    pub fn read_at(&self, offset: u64, most: u64) -> io::Result<Vec<u8>> {
        if self.is_gzip {
            return self.unpack_at(offset, most);
        }
        let mut bytes = vec![0; self.size()?.saturating_sub(offset).min(most) as usize];
        let length = self.file.read_at(&mut bytes, offset)?;
        bytes.truncate(length);
        Ok(bytes)
    }

    fn unpack_at(&self, offset: u64, most: u64) -> io::Result<Vec<u8>> {
        let mut kept = lock(&self.window);
        let mut window = match kept.take().filter(|window| window.start <= offset) {
            Some(window) => window,
            None => {
                (&self.file).rewind()?;
                let rest = Unpacker(Some(MultiGzDecoder::new(self.file.try_clone()?)));
                Window { rest, start: 0, bytes: Vec::new() }
            }
        };
        let (passed, held) = (offset - window.start, window.bytes.len() as u64);
        window.bytes.drain(..passed.min(held) as usize);
        io::copy(&mut window.rest.by_ref().take(passed.saturating_sub(held)), &mut io::sink())?;
        window.start = offset;
        window.rest.by_ref().take(most.saturating_sub(window.bytes.len() as u64)).read_to_end(&mut window.bytes)?;
        let bytes = window.bytes[..window.bytes.len().min(most as usize)].to_vec();
        *kept = Some(window);
        Ok(bytes)
    }
}

/// `None` until there is a whole line.
fn first_line(content: impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    let mut reader = BufReader::new(content.take(MAX_LINE as u64));
    // Blank lines would make two files look alike.
    while line.trim_ascii().is_empty() && reader.read_until(b'\n', &mut line)? > 0 {}
    let is_whole = line.ends_with(b"\n") && !line.trim_ascii().is_empty();
    Ok((is_whole || line.len() == MAX_LINE).then_some(line))
}

fn fnv(line: &[u8]) -> u64 {
    let mut hasher = FnvHasher::default();
    hasher.write(line);
    hasher.finish()
}
