//! Finds a profile in its browser's mount namespace, following no link, and says whether it is a throwaway.

use std::io;
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, SystemTime};

use monitor_core::catalogue::{Catalogue, Naming};
use monitor_core::domain::{Directory, Moment, TemporaryPath, Throwaway};
use monitor_core::messages::ProfileQuery;
use rustix::fs::{
    AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, Statx, StatxFlags, StatxTimestamp, makedev, openat2,
    readlinkat, statx,
};
use rustix::io::Errno;

use crate::clock;
use crate::observe::mounts;
use crate::observe::process::ProcDir;

const MADE_AT_MOST_BEFORE: Duration = Duration::from_mins(1);
/// File times and the start times in procfs both move in ticks of up to 10 ms. No browser makes its profile this soon.
const CLOCK_TICK: Duration = Duration::from_millis(10);
/// A folder that is this much older than a browser is not that browser's work.
const CLEARLY_BEFORE: Duration = Duration::from_millis(50);
/// A launcher puts a few files in a new profile. One with more has been used.
const MAX_NEW_ENTRIES: usize = 256;
const SINGLETON_SUFFIX_CHARS: usize = 6;

/// Where paths start from: a process's root directory, or a temporary folder that has been reached another way.
pub struct Root {
    directory: OwnedFd,
    /// The path that it has in the browser's eyes. Empty for a root directory.
    stands_for: String,
}

impl Root {
    pub fn of(process: &ProcDir) -> io::Result<Root> {
        Ok(Root { directory: process.open("root", OFlags::PATH)?, stands_for: String::new() })
    }

    /// The folder at `path`, which the browser knew as `stands_for`.
    pub fn below(&self, path: &str, stands_for: &str) -> io::Result<Root> {
        Ok(Root { directory: self.open_folder(path)?, stands_for: stands_for.to_owned() })
    }

    pub fn try_clone(&self) -> io::Result<Root> {
        Ok(Root { directory: self.directory.try_clone()?, stands_for: self.stands_for.clone() })
    }

    fn open_folder(&self, path: &str) -> io::Result<OwnedFd> {
        let rest = Path::new(".").join(Path::new(path).strip_prefix(&self.stands_for).map_err(|_| Errno::NOENT)?);
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(openat2(&self.directory, rest, flags, Mode::empty(), ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS)?)
    }
}

/// A directory that is open, with its parent.
pub struct Opened {
    pub parent: OwnedFd,
    pub name: String,
    pub directory: OwnedFd,
    pub identity: Directory,
    pub uid: u32,
    pub mode: Mode,
}

/// Opens a directory below `parent`, on the same mount and through no link.
pub fn open_below(parent: impl AsFd, relative: impl rustix::path::Arg) -> io::Result<OwnedFd> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    Ok(openat2(parent, relative, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty(), resolve)?)
}

pub fn open(root: &Root, path: &TemporaryPath) -> io::Result<Opened> {
    let folder = root.open_folder(&path.folder)?;
    let (parent, name) = match path.relative.rsplit_once('/') {
        Some((above, name)) => (open_below(&folder, above)?, name),
        None => (folder, path.relative.as_str()),
    };
    let directory = open_below(&parent, name)?;
    let found = statx(&directory, "", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
    let born = birth(&found).map(|since_1970| since_1970.as_nanos() as u64);
    let device = makedev(found.stx_dev_major, found.stx_dev_minor);
    let identity = Directory { path: path.clone(), device, inode: found.stx_ino, born };
    let mode = Mode::from_raw_mode(found.stx_mode.into());
    Ok(Opened { parent, name: name.to_owned(), directory, identity, uid: found.stx_uid, mode })
}

/// Since 1970. None where the file system does not record it.
fn birth(found: &Statx) -> Option<Duration> {
    let is_known = found.stx_mask & StatxFlags::BTIME.bits() != 0;
    is_known.then(|| since_1970(found.stx_btime))
}

fn since_1970(time: StatxTimestamp) -> Duration {
    Duration::new(time.tv_sec.max(0) as u64, time.tv_nsec)
}

/// None if it is gone, or something else is at its path.
pub fn reopen(root: &Root, known: &Directory) -> io::Result<Option<Opened>> {
    match open(root, &known.path) {
        Err(error)
            if matches!(
                Errno::from_io_error(&error),
                Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV)
            ) =>
        {
            Ok(None)
        }
        other => Ok(Some(other?).filter(|opened| opened.identity == *known)),
    }
}

/// The profile and when it was made, if it was made for a browser of this user that ran during `life`. The path is taken
/// as `viewer` sees it, which is the browser itself for as long as that lives.
pub fn throwaway(
    viewer: &ProcDir,
    (uid, gid): (u32, u32),
    query: &ProfileQuery,
    life: RangeInclusive<Moment>,
) -> Option<(Throwaway, Option<Moment>)> {
    let root = Root::of(viewer).ok()?;
    let profile = open(&root, &query.path).ok().filter(|profile| profile.uid == uid)?;
    let started = clock::wall_time(*life.start());
    let born = profile.identity.born.map(|born| SystemTime::UNIX_EPOCH + Duration::from_nanos(born));
    // One from the future is older than a step of the clock.
    let recent = started.checked_sub(MADE_AT_MOST_BEFORE)?..=clock::wall_time(*life.end());
    let is_recent = match born {
        Some(born) => recent.contains(&born),
        None => !shows_age(&profile, *recent.start()).ok()?,
    };
    if !is_recent {
        return None;
    }
    if let Naming::Ambiguous { private } = query.naming {
        let is_as_generated = born.is_some_and(|born| born <= started + CLOCK_TICK)
            && (!private || profile.mode & (Mode::RWXG | Mode::RWXO) == Mode::empty())
            && !was_used_before(&profile, query.driver_started.map_or(started, clock::wall_time)).ok()?;
        if !is_as_generated {
            return None;
        }
    }
    let throwaway = Throwaway {
        singleton: singleton(&root, &profile, &query.singleton_folder, &query.classifier.catalogue)
            .map(|found| found.identity),
        profile: profile.identity,
        singleton_folder: query.singleton_folder.clone(),
        mount_namespace: viewer.namespace("mnt").ok()?,
        outer_folder: outer_folder(viewer, &query.path.folder),
        uid,
        gid,
    };
    Some((throwaway, born.map(clock::moment_at)))
}

/// For a file system that records no births, as tmpfs before Linux 5.18. A directory is at least as old as the last
/// time that it was listed, and as the last change to any of its entries. A profile in use has some that never change.
/// `chown -R` renews all those times, and leaves the times of modification.
fn shows_age(profile: &Opened, earliest: SystemTime) -> io::Result<bool> {
    let is_old =
        |time: StatxTimestamp| !(earliest..=SystemTime::now()).contains(&(SystemTime::UNIX_EPOCH + since_1970(time)));
    if is_old(statx(&profile.directory, "", AtFlags::EMPTY_PATH, StatxFlags::ATIME)?.stx_atime) {
        return Ok(true);
    }
    for entry in Dir::read_from(&profile.directory)?.take(MAX_NEW_ENTRIES) {
        let entry = entry?;
        let found = statx(
            &profile.directory,
            entry.file_name(),
            AtFlags::SYMLINK_NOFOLLOW,
            StatxFlags::CTIME | StatxFlags::MTIME,
        );
        if entry.file_name() != c".." && found.is_ok_and(|it| is_old(it.stx_ctime) || is_old(it.stx_mtime)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Where pid 1 sees the folder, if that is under another path.
fn outer_folder(viewer: &ProcDir, folder: &str) -> Option<String> {
    let init = ProcDir::of_pid(1).ok()?;
    if init.namespace("mnt").ok() == viewer.namespace("mnt").ok() {
        return None;
    }
    mounts::same_folder(folder, &viewer.text("mountinfo").ok()?, &init.text("mountinfo").ok()?)
        .filter(|it| it != folder)
}

/// Every browser makes folders in its profile, and the launchers with ambiguous names make none.
fn was_used_before(profile: &Opened, started: SystemTime) -> io::Result<bool> {
    for (count, entry) in Dir::read_from(&profile.directory)?.enumerate() {
        let entry = entry?;
        let flags = StatxFlags::TYPE | StatxFlags::BTIME;
        let Ok(found) = statx(&profile.directory, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW, flags) else {
            continue;
        };
        let is_folder = FileType::from_raw_mode(found.stx_mode.into()) == FileType::Directory
            && !matches!(entry.file_name().to_bytes(), b"." | b"..");
        let is_older = birth(&found).is_none_or(|born| SystemTime::UNIX_EPOCH + born + CLEARLY_BEFORE < started);
        if count >= MAX_NEW_ENTRIES || (is_folder && is_older) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The profile's `SingletonSocket` link points into it. A browser could point it anywhere, so the name, user and age must fit.
pub fn singleton(root: &Root, profile: &Opened, folder: &str, catalogue: &Catalogue) -> Option<Opened> {
    let target = readlinkat(&profile.directory, "SingletonSocket", Vec::new()).ok()?.into_string().ok()?;
    let name = target.strip_prefix(folder)?.strip_suffix("/SingletonSocket")?.trim_start_matches('/');
    let is_random =
        |suffix: &str| suffix.len() == SINGLETON_SUFFIX_CHARS && suffix.chars().all(|it| it.is_ascii_alphanumeric());
    let bare = name.strip_prefix('.').unwrap_or(name);
    catalogue.singleton_prefixes.texts().find(|prefix| bare.strip_prefix(*prefix).is_some_and(is_random))?;
    let found = open(root, &TemporaryPath { folder: folder.to_owned(), relative: name.to_owned() }).ok()?;
    (found.uid == profile.uid && found.identity.born >= profile.identity.born).then_some(found)
}
