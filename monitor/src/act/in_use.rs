//! Whether a live process uses a directory that is about to be removed.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Mutex;

use rustix::fs::{FileType, Mode, OFlags, Stat, fstat, openat};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};

use crate::model::inspection::Directory;
use crate::observe::descriptors::Descriptors;
use crate::observe::directory::{self, Opened};
use crate::observe::patience;
use crate::observe::process::ProcDir;
use crate::report::sync::lock;

const ARGS_BYTES: usize = 256 * 1024;
const PATH_BYTES: usize = 4096;

/// A process that names one of the directories in its arguments, is inside it, has a file of it open, or has it mounted.
pub fn user_of(directories: Vec<Directory>) -> io::Result<Option<u32>> {
    let namespaces: Mutex<HashSet<u64>> = Mutex::default();
    let users: Vec<u32> = patience::look_at_all(move |pid: u32| {
        let process: ProcDir = ProcDir::of_pid(pid)?.living_thread()?;
        let namespace: u64 = process.namespace("mnt")?;
        let is_new: bool = !lock(&namespaces).contains(&namespace);
        let is_user: bool =
            (is_new && mounts(&process, &directories)?) || (pid != std::process::id() && uses(&process, &directories)?);
        lock(&namespaces).insert(namespace);
        Ok(is_user.then_some(pid))
    })?;
    Ok(users.first().copied())
}

/// The fourth field of a mount is the path, within its file system, of what was bound.
fn mounts(process: &ProcDir, directories: &[Directory]) -> io::Result<bool> {
    // The file cannot be opened once the process has left its namespace, on its way out.
    let file: OwnedFd = process
        .open("mountinfo", OFlags::RDONLY)
        .map_err(|error: io::Error| if error.kind() == ErrorKind::InvalidInput { Errno::SRCH.into() } else { error })?;
    for line in BufReader::new(File::from(file)).split(b'\n') {
        let line: Vec<u8> = line?;
        let source: &[u8] = line.split(|byte: &u8| *byte == b' ').nth(3).unwrap_or_default();
        if directories.iter().any(|it: &Directory| mentions(source, it.path.relative.as_bytes())) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The name alone is matched, since the rest of the path differs between mount namespaces.
fn uses(process: &ProcDir, directories: &[Directory]) -> io::Result<bool> {
    let names_one = |text: &[u8], is_namesake: &dyn Fn(&Directory) -> bool| -> bool {
        directories.iter().any(|it: &Directory| mentions(text, it.path.relative.as_bytes()) && !is_namesake(it))
    };
    // A container can have a directory of its own at the same path.
    let sees_another = |ours: &Directory| -> bool {
        let theirs: io::Result<Opened> =
            process.open("root", OFlags::PATH).and_then(|root: OwnedFd| directory::open(&root, &ours.path));
        theirs.is_ok_and(|theirs: Opened| theirs.identity != *ours)
    };
    let leads_elsewhere = |link: &str, ours: &Directory| -> bool {
        let target = || -> io::Result<Stat> { Ok(fstat(process.open(link, OFlags::PATH)?)?) };
        sees_another(ours) && target().is_ok_and(|target: Stat| target.st_dev != ours.device)
    };
    let args: Vec<u8> = match process.read_memory("cmdline", ARGS_BYTES) {
        Err(error) if error.kind() == ErrorKind::TimedOut => Vec::new(),
        other => other?,
    };
    if names_one(&args, &sees_another)
        || names_one(&process.link("cwd").unwrap_or_default(), &|ours: &Directory| leads_elsewhere("cwd", ours))
    {
        return Ok(true);
    }
    let (descriptors, mut buffer): (Descriptors, [u8; PATH_BYTES]) = (Descriptors::of(process)?, [0; PATH_BYTES]);
    for number in descriptors.numbers()? {
        let is_namesake = |ours: &Directory| -> bool { leads_elsewhere(&format!("fd/{number}"), ours) };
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
