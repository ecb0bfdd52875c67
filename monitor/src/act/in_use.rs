//! Whether a live process uses a directory that is about to be removed.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::fd::AsRawFd;

use monitor_core::domain::{Directory, ProcessId};
use rustix::fs::{FileType, Mode, OFlags, fstat, openat};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};

use crate::observe::descriptors::Descriptors;
use crate::observe::directory::{self, Opened, Root};
use crate::observe::newcomers::every_pid;
use crate::observe::process::{ProcDir, if_visible};

const ARGS_BYTES: usize = 256 * 1024;
const PATH_BYTES: usize = 4096;

/// Where a process has a text that can name a directory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Arguments,
    WorkingDirectory,
    Descriptor(u32),
    Mount,
}

/// Those whose mounts have been read. What `mountinfo` shows depends on the namespace and on the root directory.
#[derive(Default)]
pub struct MountViews(HashSet<(u64, Vec<u8>)>);

/// A process that names one of the directories in its arguments, is inside it, has a file of it open, or has it mounted.
pub fn user_of(directories: &[Directory], owner_uid: u32, ignored: &[ProcessId]) -> io::Result<Option<u32>> {
    user_among(every_pid()?, directories, owner_uid, ignored)
}

pub fn user_among(
    pids: impl IntoIterator<Item = io::Result<u32>>,
    directories: &[Directory],
    owner_uid: u32,
    ignored: &[ProcessId],
) -> io::Result<Option<u32>> {
    let mut views = MountViews::default();
    let mut is_user = |pid| -> io::Result<bool> {
        let process = ProcDir::of_pid(pid)?.living_thread()?;
        any_text_of(&process, Some(owner_uid), &mut views, |text, place| names_one(&process, text, place, directories))
    };
    for pid in pids {
        let pid = pid?;
        if ignored.iter().all(|it| it.pid != pid) && if_visible(is_user(pid))? == Some(true) {
            return Ok(Some(pid));
        }
    }
    Ok(None)
}

/// Arguments that hang are an error, unless the search is for one owner and they are another user's. Otherwise one
/// user's hung process would keep everyone's profiles.
pub fn any_text_of(
    process: &ProcDir,
    owner_uid: Option<u32>,
    views: &mut MountViews,
    mut is_match: impl FnMut(&[u8], Place) -> bool,
) -> io::Result<bool> {
    if process.pid != std::process::id() {
        let uid = process.user()?.0;
        let args = match process.read_memory("cmdline", ARGS_BYTES) {
            Err(error) if error.kind() == ErrorKind::TimedOut && owner_uid.is_some_and(|it| it != uid) => Vec::new(),
            other => other?,
        };
        if is_match(&args, Place::Arguments)
            || is_match(&process.link("cwd").unwrap_or_default(), Place::WorkingDirectory)
        {
            return Ok(true);
        }
        let (descriptors, mut buffer) = (Descriptors::of(process)?, [0; PATH_BYTES]);
        for number in descriptors.numbers()? {
            if is_match(descriptors.target(number, &mut buffer)?, Place::Descriptor(number)) {
                return Ok(true);
            }
        }
    }
    let view = (process.namespace("mnt")?, process.link("root").unwrap_or_default());
    let is_mounted = !views.0.contains(&view) && any_mount_of(process, |source| is_match(source, Place::Mount))?;
    views.0.insert(view);
    Ok(is_mounted)
}

/// The fourth field of a mount is the path, within its file system, of what was bound.
fn any_mount_of(process: &ProcDir, mut is_match: impl FnMut(&[u8]) -> bool) -> io::Result<bool> {
    // The file cannot be opened once the process has left its namespace, on its way out.
    let file = process
        .open("mountinfo", OFlags::RDONLY)
        .map_err(|error| if error.kind() == ErrorKind::InvalidInput { Errno::SRCH.into() } else { error })?;
    for line in BufReader::new(File::from(file)).split(b'\n') {
        if is_match(line?.split(|byte| *byte == b' ').nth(3).unwrap_or_default()) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The name alone is matched, since the rest of the path differs between mount namespaces.
fn names_one(process: &ProcDir, text: &[u8], place: Place, directories: &[Directory]) -> bool {
    directories.iter().filter(|it| mentions(text, it.path.relative.as_bytes())).any(|ours| {
        let link = match place {
            Place::Mount => return true,
            Place::Arguments => None,
            Place::WorkingDirectory => Some("cwd".to_owned()),
            Place::Descriptor(number) => Some(format!("fd/{number}")),
        };
        !process.read_folder(&ours.path.folder, || means_a_namesake(process, ours, link.as_deref())).unwrap_or(false)
    })
}

/// A container can have a directory of its own at the same path. An open `link` must also lead to another device.
fn means_a_namesake(process: &ProcDir, ours: &Directory, link: Option<&str>) -> io::Result<bool> {
    let theirs = directory::open(&Root::of(process)?, &ours.path)?;
    let target = link.map(|link| io::Result::Ok(fstat(process.open(link, OFlags::PATH)?)?)).transpose()?;
    Ok(theirs.identity != *ours && target.is_none_or(|target| target.st_dev != ours.device))
}

fn mentions(text: &[u8], name: &[u8]) -> bool {
    let ends_there = |at: usize| !text.get(at + name.len()).is_some_and(u8::is_ascii_alphanumeric);
    text.windows(name.len()).enumerate().any(|(at, window)| window == name && ends_there(at))
}

/// A browser holds its singleton socket by no path. Only an attempt to connect shows whether one is listening.
pub fn has_listener(singleton: &Opened) -> io::Result<bool> {
    let file = match openat(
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
    let caller =
        socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC, None)?;
    Ok(connect(caller, &SocketAddrUnix::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?) != Err(Errno::CONNREFUSED))
}
