//! Whether a live process uses a directory that is about to be removed.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{FileType, Mode, OFlags, fstat, openat};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};

use crate::observe::descriptors::Descriptors;
use crate::observe::directory::Opened;
use crate::observe::process::{ProcDir, all_pids, if_visible};

const ARGS_BYTES: usize = 256 * 1024;
const PATH_BYTES: usize = 4096;

/// A process that names the directory in its arguments, is inside it, or has a file of it open. Launchers make these
/// names unique, so the name alone is matched: the rest of the path differs between mount namespaces.
pub fn user_of(directories: &[&Opened]) -> io::Result<Option<u32>> {
    let is_named_in = |text: &[u8]| -> bool {
        directories.iter().any(|it: &&Opened| mentions(text, it.identity.path.relative.as_bytes()))
    };
    let uses = |pid: u32| -> io::Result<bool> {
        let process: ProcDir = ProcDir::of_pid(pid)?.living_thread()?;
        if is_named_in(&process.read("cmdline", ARGS_BYTES)?) || is_named_in(&process.link("cwd").unwrap_or_default()) {
            return Ok(true);
        }
        let (descriptors, mut buffer): (Descriptors, [u8; PATH_BYTES]) = (Descriptors::of(&process)?, [0; PATH_BYTES]);
        for number in descriptors.numbers()? {
            if is_named_in(descriptors.target(number, &mut buffer)?) {
                return Ok(true);
            }
        }
        Ok(false)
    };
    for pid in all_pids()?.into_iter().filter(|pid: &u32| *pid != std::process::id()) {
        if if_visible(uses(pid))? == Some(true) {
            return Ok(Some(pid));
        }
    }
    Ok(None)
}

fn mentions(text: &[u8], name: &[u8]) -> bool {
    let ends_there = |at: usize| -> bool { !text.get(at + name.len()).is_some_and(u8::is_ascii_alphanumeric) };
    text.windows(name.len()).enumerate().any(|(at, window): (usize, &[u8])| window == name && ends_there(at))
}

/// A browser holds its singleton socket by no path. Only an attempt to connect shows whether one is listening.
pub fn has_listener(singleton: &Opened) -> io::Result<bool> {
    let file: OwnedFd = match openat(
        &singleton.directory,
        "SingletonSocket",
        OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    ) {
        Err(Errno::NOENT) => return Ok(false),
        other => other?,
    };
    if FileType::from_raw_mode(fstat(&file)?.st_mode) != FileType::Socket {
        return Ok(false);
    }
    let caller: OwnedFd =
        socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC, None)?;
    Ok(connect(caller, &SocketAddrUnix::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?) != Err(Errno::CONNREFUSED))
}
