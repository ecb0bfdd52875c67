//! Removes a throwaway profile and its singleton directory: with its user's rights, through open directories only.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::OwnedFd;
use std::thread;

use monitor_core::domain::{ProcessId, Throwaway};
use monitor_core::messages::{Removal, RemovalRequest};
use nix::unistd::{Gid, Uid, geteuid, setfsgid, setfsuid};
use rustix::fs::{AtFlags, Dir, FileType, Stat, fstat, statat, unlinkat};
use rustix::io::Errno;

use crate::act::in_use;
use crate::act::mentions::{self, MentionShare};
use crate::observe::directory::{self, Opened};
use crate::observe::roots::Roots;
use crate::slow::{Resource, with_deadline};

/// Each level holds a descriptor. A real profile is about ten deep.
const MAX_DEPTH: usize = 64;
const BLOCK_BYTES: u64 = 512;

#[derive(Clone, Copy, Debug, Default)]
struct Freed {
    bytes: u64,
    inodes: u64,
}

impl Freed {
    fn add(&mut self, file: &Stat) {
        self.bytes += file.st_blocks as u64 * BLOCK_BYTES;
        self.inodes += 1;
    }

    fn as_removal_of(self, first: &Opened) -> Removal {
        Removal::Done { path: first.identity.path.full(), bytes: self.bytes, inodes: self.inodes }
    }
}

pub fn remove(request: &RemovalRequest, share: &MentionShare) -> Removal {
    let Throwaway { uid, gid, .. } = request.throwaway;
    if_unused(request, &[], share, |profile, singleton| {
        as_user(uid, gid, || delete(profile, singleton, request.just_ended))
    })
}

/// What `remove` would come to once these processes had gone.
pub fn pretend_to_remove(request: &RemovalRequest, gone: &[ProcessId], share: &MentionShare) -> Removal {
    if_unused(request, gone, share, |profile, singleton| {
        let directories: Vec<_> = profile.into_iter().chain(singleton).collect();
        let mut freed = Freed::default();
        for opened in &directories {
            measure(&opened.directory, 0, &mut freed)?;
        }
        Ok(directories.first().map_or(Removal::Nothing, |it| freed.as_removal_of(it)))
    })
}

/// Calls `act` with the profile and the singleton directory, unless a process that is not `ignored` uses either.
fn if_unused(
    request: &RemovalRequest,
    ignored: &[ProcessId],
    share: &MentionShare,
    act: impl Fn(Option<&Opened>, Option<&Opened>) -> io::Result<Removal>,
) -> Removal {
    let throwaway = &request.throwaway;
    let as_removal = |work: &dyn Fn() -> io::Result<Removal>| {
        with_deadline(throwaway.uid, Resource::Removal(throwaway.profile.path.full()), work)
    };
    let attempt = || {
        let (profile, singleton) = Roots::default().read_folder_of(throwaway, |roots| open(roots, request))?;
        let directories: Vec<_> = profile.iter().chain(&singleton).map(|it| it.identity.clone()).collect();
        if directories.is_empty() {
            return Ok(Removal::Nothing);
        }
        if let Some(pid) = mentions::user_of(&directories, throwaway.uid, ignored, share)? {
            return Ok(Removal::TryAgain(format!("pid {pid} uses it")));
        }
        // The second deadline refuses a thread that was left behind during the search, whose findings are old by now.
        as_removal(&|| act(profile.as_ref(), singleton.as_ref()))
    };
    as_removal(&attempt).unwrap_or_else(|error| Removal::TryAgain(error.to_string()))
}

/// The profile and the singleton directory, each if it is still the same and still its user's.
fn open(roots: &mut Roots, request: &RemovalRequest) -> io::Result<(Option<Opened>, Option<Opened>)> {
    let RemovalRequest { throwaway, classifier, .. } = request;
    let Some(root) = &roots.leading_to(throwaway)? else { return Ok((None, None)) };
    let is_theirs = |opened: &Opened| opened.uid == throwaway.uid;
    let profile = directory::reopen(root, &throwaway.profile)?.filter(is_theirs);
    let singleton = match (&throwaway.singleton, &profile) {
        (Some(known), _) => directory::reopen(root, known)?.filter(is_theirs),
        (None, Some(profile)) => {
            directory::singleton(root, profile, &throwaway.singleton_folder, &classifier.catalogue)
        }
        (None, None) => None,
    };
    Ok((profile, singleton))
}

fn delete(profile: Option<&Opened>, singleton: Option<&Opened>, just_ended: bool) -> io::Result<Removal> {
    let mut to_remove = Vec::from_iter(profile);
    if let Some(singleton) = singleton {
        let is_singleton_file = |name: &CString| name.as_bytes().starts_with(b"Singleton");
        match in_use::has_listener(singleton)? {
            true if just_ended => return Ok(Removal::TryAgain("its singleton socket is still open".to_owned())),
            false if names_in(&singleton.directory)?.iter().all(is_singleton_file) => to_remove.push(singleton),
            _ => {}
        }
    }
    let Some(&first) = to_remove.first() else {
        return Ok(Removal::Nothing);
    };
    let mut freed = Freed::default();
    // The profile goes last, since it holds the link by which a second attempt would find the other.
    for opened in to_remove.into_iter().rev() {
        remove_directory(&opened.parent, &CString::new(opened.name.as_str())?, &opened.directory, 0, &mut freed)?;
    }
    Ok(freed.as_removal_of(first))
}

/// Only the file system ids change, and on a thread that ends afterwards. With more, the user could signal the daemon.
fn as_user(uid: u32, gid: u32, work: impl FnOnce() -> io::Result<Removal> + Send) -> io::Result<Removal> {
    let become_and_work = || -> io::Result<Removal> {
        let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
        if uid != geteuid() {
            rustix::thread::set_thread_groups(&[])?;
            // Neither call reports failure. Each returns the id that was in force before it.
            let _ = (setfsgid(gid), setfsuid(uid));
            if (setfsgid(gid), setfsuid(uid)) != (gid, uid) {
                return Err(io::Error::other("acting as its user needs CAP_SETUID and CAP_SETGID"));
            }
        }
        work()
    };
    thread::scope(|scope| {
        thread::Builder::new()
            .spawn_scoped(scope, become_and_work)?
            .join()
            .map_err(|_| io::Error::other("the removal panicked"))?
    })
}

fn names_in(directory: &OwnedFd) -> io::Result<Vec<CString>> {
    let names = Dir::read_from(directory)?.map(|entry| Ok(entry?.file_name().to_owned()));
    names.filter(|name| !matches!(name.as_ref().map(CString::as_bytes), Ok(b"." | b".."))).collect()
}

/// Removes all that it can, and then fails with the first thing that it could not.
fn remove_directory(
    parent: &OwnedFd,
    name: &CStr,
    directory: &OwnedFd,
    depth: usize,
    freed: &mut Freed,
) -> io::Result<()> {
    let own = fstat(directory)?;
    let mut outcome = Ok(());
    for entry in names_in(directory)? {
        // It may have been moved out of the profile to be saved.
        let there = statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if (there.st_dev, there.st_ino) != (own.st_dev, own.st_ino) {
            return Err(Errno::STALE.into());
        }
        outcome = outcome.and(remove_entry(directory, &entry, own.st_uid, depth, freed));
    }
    outcome?;
    unlinkat(parent, name, AtFlags::REMOVEDIR)?;
    freed.add(&own);
    Ok(())
}

fn remove_entry(parent: &OwnedFd, name: &CStr, uid: u32, depth: usize, freed: &mut Freed) -> io::Result<()> {
    let found = statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
    if FileType::from_raw_mode(found.st_mode) != FileType::Directory {
        unlinkat(parent, name, AtFlags::empty())?;
        if found.st_nlink == 1 {
            freed.add(&found);
        }
        return Ok(());
    }
    let directory = directory::open_below(parent, name)?;
    if fstat(&directory)?.st_uid != uid || depth >= MAX_DEPTH {
        return Err(io::Error::other("it holds another user's directory, or is nested too deeply"));
    }
    remove_directory(parent, name, &directory, depth + 1, freed)
}

/// Counts as a removal does. Its browser may still run, so an entry can go at any moment.
fn measure(directory: &OwnedFd, depth: usize, freed: &mut Freed) -> io::Result<()> {
    freed.add(&fstat(directory)?);
    for name in names_in(directory)? {
        let Ok(found) = statat(directory, &name, AtFlags::SYMLINK_NOFOLLOW) else { continue };
        if FileType::from_raw_mode(found.st_mode) != FileType::Directory {
            if found.st_nlink == 1 {
                freed.add(&found);
            }
        } else if depth < MAX_DEPTH {
            let _ = directory::open_below(directory, &name).and_then(|below| measure(&below, depth + 1, freed));
        }
    }
    Ok(())
}
