//! Which sockets, pipes and files processes hold open.

use std::io;
use std::os::fd::OwnedFd;

use monitor_core::messages::End;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, StatxFlags, readlinkat_raw, statat, statx};

use crate::observe::process::{ProcDir, if_visible, numbers_in};

pub struct Descriptors {
    directory: OwnedFd,
}

impl Descriptors {
    pub fn of(process: &ProcDir) -> io::Result<Descriptors> {
        Ok(Descriptors { directory: process.open("fd", OFlags::DIRECTORY)? })
    }

    pub fn numbers(&self) -> io::Result<Vec<u32>> {
        numbers_in(rustix::fs::openat(&self.directory, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
    }

    /// What the descriptor's link says, as far as fits. Empty if it has been closed.
    pub fn target<'a>(&self, number: u32, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        match readlinkat_raw(&self.directory, rustix::path::DecInt::new(number), &mut *buffer) {
            Ok(length) => Ok(&buffer[..length]),
            Err(rustix::io::Errno::NOENT | rustix::io::Errno::NAMETOOLONG) => Ok(&[]),
            Err(error) => Err(error.into()),
        }
    }

    pub fn end(&self, number: u32) -> io::Result<Option<End>> {
        let mut buffer = [0; 32];
        let target = std::str::from_utf8(self.target(number, &mut buffer)?).unwrap_or_default();
        let inode_after = |prefix: &str| target.strip_prefix(prefix)?.strip_suffix(']')?.parse().ok();
        let Some(inode) = inode_after("pipe:[") else { return Ok(inode_after("socket:[").map(End::Socket)) };
        Ok(self.is_writable(number).map(|writes| End::Pipe { inode, writes }))
    }

    /// For a descriptor that is no `end`. Its file system is not asked, since that may not answer.
    pub fn named_pipe(&self, number: u32) -> Option<End> {
        let file =
            statx(&self.directory, number.to_string(), AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE | StatxFlags::INO)
                .ok()?;
        (FileType::from_raw_mode(file.stx_mode.into()) == FileType::Fifo).then_some(())?;
        Some(End::Pipe { inode: file.stx_ino, writes: self.is_writable(number)? })
    }

    /// None if it is closed. The link's own permissions are the descriptor's.
    pub fn is_writable(&self, number: u32) -> Option<bool> {
        let link = statat(&self.directory, number.to_string(), AtFlags::SYMLINK_NOFOLLOW).ok()?;
        Some(Mode::from_raw_mode(link.st_mode).contains(Mode::WUSR))
    }

    pub fn ends(&self) -> io::Result<Vec<(u32, End)>> {
        let mut ends = Vec::new();
        for number in self.numbers()? {
            ends.extend(self.end(number)?.map(|end| (number, end)));
        }
        Ok(ends)
    }
}

/// What the process with this pid holds, also while it is dying. Nothing, if it has ended or is another user's.
pub fn ends_held_by(pid: u32) -> io::Result<Vec<End>> {
    let read = || -> io::Result<Vec<(u32, End)>> {
        let process = ProcDir::of_pid(pid)?;
        let mut ends = Descriptors::of(&process)?.ends()?;
        // The leader may have left before its threads.
        for thread in if ends.is_empty() { process.threads()? } else { Vec::new() } {
            if ends.is_empty() && thread != pid {
                let directory = if_visible(process.open(&format!("task/{thread}/fd"), OFlags::DIRECTORY))?;
                ends = if_visible(directory.map_or(Ok(Vec::new()), |directory| Descriptors { directory }.ends()))?
                    .unwrap_or_default();
            }
        }
        Ok(ends)
    };
    Ok(if_visible(read())?.unwrap_or_default().into_iter().map(|(_, end)| end).collect())
}
