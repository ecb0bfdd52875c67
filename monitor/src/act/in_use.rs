//! Whether a live process uses a directory that is about to be removed.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{FileType, Mode, OFlags, Stat, fstat, openat};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};

use crate::observe::descriptors::Descriptors;
use crate::observe::directory::{self, Opened};
use crate::observe::process::{ProcDir, all_pids, if_visible};

const ARGS_BYTES: usize = 256 * 1024;
const PATH_BYTES: usize = 4096;

/// A process that names one of the directories in its arguments, is inside it, or has a file of it open.
pub fn user_of(directories: &[&Opened]) -> io::Result<Option<u32>> {
    for pid in all_pids()?.into_iter().filter(|pid: &u32| *pid != std::process::id()) {
        if if_visible(uses(pid, directories))? == Some(true) {
            return Ok(Some(pid));
        }
    }
    Ok(None)
}

/// The name alone is matched, since the rest of the path differs between mount namespaces.
fn uses(pid: u32, directories: &[&Opened]) -> io::Result<bool> {
    let process: ProcDir = ProcDir::of_pid(pid)?.living_thread()?;
    let names_one = |text: &[u8], is_namesake: &dyn Fn(&Opened) -> bool| -> bool {
        directories.iter().any(|it: &&Opened| mentions(text, it.identity.path.relative.as_bytes()) && !is_namesake(it))
    };
    // A container can have a directory of its own at the same path.
    let sees_another = |ours: &Opened| -> bool {
        let theirs: io::Result<Opened> =
            process.open("root", OFlags::PATH).and_then(|root: OwnedFd| directory::open(&root, &ours.identity.path));
        theirs.is_ok_and(|theirs: Opened| theirs.identity != ours.identity)
    };
    let leads_elsewhere = |link: &str, ours: &Opened| -> bool {
        let target: io::Result<Stat> = process.open(link, OFlags::PATH).and_then(|file: OwnedFd| Ok(fstat(file)?));
        sees_another(ours) && target.is_ok_and(|target: Stat| target.st_dev != ours.identity.device)
    };
    if names_one(&process.read("cmdline", ARGS_BYTES)?, &sees_another)
        || names_one(&process.link("cwd").unwrap_or_default(), &|ours: &Opened| leads_elsewhere("cwd", ours))
    {
        return Ok(true);
    }
    let (descriptors, mut buffer): (Descriptors, [u8; PATH_BYTES]) = (Descriptors::of(&process)?, [0; PATH_BYTES]);
    for number in descriptors.numbers()? {
        let is_namesake = |ours: &Opened| -> bool { leads_elsewhere(&format!("fd/{number}"), ours) };
        if names_one(descriptors.target(number, &mut buffer)?, &is_namesake) {
            return Ok(true);
        }
    }
    Ok(false)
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
