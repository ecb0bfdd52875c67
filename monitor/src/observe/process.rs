//! One process's directory in procfs. Once it is open, reuse of the pid cannot redirect a read.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use monitor_core::domain::ProcessId;
use nix::time::{ClockId, clock_getcpuclockid};
use procfs::FromRead;
use procfs::process::{SmapsRollup, Stat, StatM};
use rustix::fs::{Dir, DirEntry, Mode, OFlags, ResolveFlags, open, openat, openat2, readlinkat};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::observe::{mounts, time_namespace};
use crate::slow::{Resource, with_deadline};

const DELETED: &[u8] = b" (deleted)";
/// Room for a `stat` file, so that one read takes it whole.
const FIRST_READ_BYTES: usize = 1024;
const SMALL_FILE_BYTES: usize = 64 * 1024;
/// The kernel allows a quarter of the stack's limit, which is 2 MiB unless that was raised.
const ENVIRONMENT_BYTES: usize = 6 << 20;

/// Whether the error says no more than that the process has ended.
pub fn is_gone(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound || error.raw_os_error() == Some(libc::ESRCH)
}

/// None for a process that has ended or is another user's. Any other failure, such as too few descriptors, stays one.
pub fn if_visible<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if is_gone(&error) || error.kind() == ErrorKind::PermissionDenied => Ok(None),
        other => other.map(Some),
    }
}

/// Ascending.
pub fn all_pids() -> io::Result<Vec<u32>> {
    each_pid()?.collect()
}

/// The same, for a search that can end early. The kernel lists no more of them than are asked for.
pub fn each_pid() -> io::Result<impl Iterator<Item = io::Result<u32>>> {
    each_number_in(open("/proc", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

pub fn numbers_in(directory: OwnedFd) -> io::Result<Vec<u32>> {
    each_number_in(directory)?.collect()
}

fn each_number_in(directory: OwnedFd) -> io::Result<impl Iterator<Item = io::Result<u32>>> {
    let number = |entry: DirEntry| entry.file_name().to_str().ok()?.parse().ok();
    Ok(Dir::new(directory)?.filter_map(move |entry| entry.map(number).map_err(io::Error::from).transpose()))
}

/// Fails unless this process would give others the ids that a daemon does. Whatever judges processes starts with it.
pub fn own_id() -> anyhow::Result<ProcessId> {
    let id = own_id_in_procfs()?;
    time_namespace::ensure_hosts_boot_clock()?;
    Ok(id)
}

/// Fails unless the pids in /proc are the ones that signals go to.
pub fn own_id_in_procfs() -> anyhow::Result<ProcessId> {
    let pid = std::process::id();
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let pids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    ensure!(
        pids.is_some_and(|pids| pids.trim() == pid.to_string()),
        "/proc is missing or belongs to another PID namespace; mount this one's, as `unshare --mount-proc` does"
    );
    ProcDir::of_pid(pid).and_then(|own| own.id()).context("cannot read /proc/self/stat")
}

/// Of all its threads, to the nanosecond.
pub fn cpu_time(pid: u32) -> io::Result<Duration> {
    // The clock of a process that has just ended is invalid.
    let time = clock_getcpuclockid(nix::unistd::Pid::from_raw(pid as i32)).and_then(ClockId::now);
    Ok(time.map_err(|_| Errno::SRCH)?.into())
}

pub struct ProcDir {
    pub pid: u32,
    directory: OwnedFd,
}

impl ProcDir {
    pub fn of_pid(pid: u32) -> io::Result<ProcDir> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(ProcDir { pid, directory: open(format!("/proc/{pid}"), flags, Mode::empty())? })
    }

    /// Fails as for an ended process if the pid is now another's.
    pub fn of(id: ProcessId) -> io::Result<(ProcDir, Stat)> {
        let process = ProcDir::of_pid(id.pid)?;
        let stat = process.stat()?;
        if stat.starttime == id.start_ticks { Ok((process, stat)) } else { Err(Errno::SRCH.into()) }
    }

    /// The pidfd is opened first. If the start time is right afterwards, it was this process's pid all along.
    pub fn with_pidfd(id: ProcessId) -> io::Result<(OwnedFd, ProcDir)> {
        let pid = i32::try_from(id.pid).ok().and_then(Pid::from_raw).ok_or(Errno::SRCH)?;
        // The pid of a thread that leads no group is refused as invalid.
        let pidfd = pidfd_open(pid, PidfdFlags::empty())
            .map_err(|error| if error == Errno::INVAL { Errno::SRCH } else { error })?;
        Ok((pidfd, ProcDir::of(id)?.0))
    }

    pub fn open(&self, name: &str, flags: OFlags) -> io::Result<OwnedFd> {
        Ok(openat(&self.directory, name, flags | OFlags::CLOEXEC, Mode::empty())?)
    }

    /// For a call that takes no directory. It leads to this process for as long as `self` is open.
    pub fn path_of(&self, name: &str) -> String {
        format!("/proc/self/fd/{}/{name}", self.directory.as_raw_fd())
    }

    /// Opens a directory as the process would find it, from its own root or working directory.
    pub fn open_path(&self, path: &str) -> io::Result<OwnedFd> {
        let start = self.open(if path.starts_with('/') { "root" } else { "cwd" }, OFlags::PATH)?;
        Ok(openat2(start, path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::IN_ROOT)?)
    }

    fn read(&self, name: &str, limit: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(FIRST_READ_BYTES);
        File::from(self.open(name, OFlags::RDONLY)?).take(limit as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn text(&self, name: &str) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.read(name, SMALL_FILE_BYTES)?).into_owned())
    }

    pub fn parse<T: FromRead>(&self, name: &str) -> io::Result<T> {
        T::from_read(self.read(name, SMALL_FILE_BYTES)?.as_slice()).map_err(io::Error::other)
    }

    pub fn link(&self, name: &str) -> io::Result<Vec<u8>> {
        Ok(readlinkat(&self.directory, name, Vec::new())?.into_bytes())
    }

    pub fn stat(&self) -> io::Result<Stat> {
        self.parse("stat")
    }

    pub fn id(&self) -> io::Result<ProcessId> {
        Ok(ProcessId { pid: self.pid, start_ticks: self.stat()?.starttime })
    }

    /// The effective uid and gid.
    pub fn user(&self) -> io::Result<(u32, u32)> {
        let found = rustix::fs::fstat(self.directory.as_fd())?;
        Ok((found.st_uid, found.st_gid))
    }

    pub fn is_namespace_init(&self) -> io::Result<bool> {
        Ok(self.text("status")?.lines().any(|line| line.starts_with("NSpid:") && line.ends_with("\t1")))
    }

    pub fn threads(&self) -> io::Result<Vec<u32>> {
        numbers_in(self.open("task", OFlags::DIRECTORY)?)
    }

    /// A leader that has left before its threads shows no executable, descriptors or namespaces. One of them does.
    pub fn living_thread(self) -> io::Result<ProcDir> {
        if !self.link("exe").is_err_and(|error| is_gone(&error)) {
            return Ok(self);
        }
        let lives = |thread: &u32| self.link(&format!("task/{thread}/exe")).is_ok();
        let thread = self.threads()?.into_iter().find(lives).ok_or(Errno::SRCH)?;
        Ok(ProcDir { pid: self.pid, directory: self.open(&format!("task/{thread}"), OFlags::PATH)? })
    }

    /// Its path, and whether that file has since been deleted or replaced.
    pub fn executable(&self) -> io::Result<(Vec<u8>, bool)> {
        let path = self.link("exe")?;
        Ok(path.strip_suffix(DELETED).map(<[u8]>::to_vec).map_or((path, false), |path| (path, true)))
    }

    pub fn environment(&self) -> io::Result<Vec<u8>> {
        self.read_memory("environ", ENVIRONMENT_BYTES)
    }

    /// Its memory may be paged from a dead mount.
    pub fn read_memory(&self, name: &str, limit: usize) -> io::Result<Vec<u8>> {
        with_deadline(self.user()?.0, Resource::Memory(self.pid), || self.read(name, limit))
    }

    pub fn read_at(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let read = || File::from(self.open("mem", OFlags::RDONLY)?).read_exact_at(&mut bytes, address);
        with_deadline(self.user()?.0, Resource::Memory(self.pid), read).map(|()| bytes)
    }

    /// Resident and not backed by a file.
    pub fn private_memory(&self) -> io::Result<u64> {
        let pages: StatM = self.parse("statm")?;
        Ok(pages.resident.saturating_sub(pages.shared) * procfs::page_size())
    }

    /// The same, with each page divided among those who share it.
    pub fn proportional_private_memory(&self) -> io::Result<u64> {
        let rollup: SmapsRollup =
            with_deadline(self.user()?.0, Resource::Memory(self.pid), || self.parse("smaps_rollup"))?;
        Ok(rollup.memory_map_rollup.iter().filter_map(|it| it.extension.map.get("Pss_Anon")).sum())
    }

    /// Calls `read`, which opens something in a folder of this process's, and that may be on a dead mount.
    pub fn read_folder<T>(&self, path: &str, read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let cwd = if path.starts_with('/') { Vec::new() } else { self.link("cwd")? };
        let folder = Path::new(OsStr::from_bytes(&cwd)).join(path);
        let path = mounts::place_of(&folder, &self.text("mounts").unwrap_or_default());
        with_deadline(self.user()?.0, Resource::Folder { mount_namespace: self.namespace("mnt")?, path }, read)
    }

    /// The inode of its `net`, `mnt` or `pid` namespace. The link reads `net:[4026531840]`, and following it would
    /// have the kernel make that inode.
    pub fn namespace(&self, kind: &str) -> io::Result<u64> {
        let link = self.link(&format!("ns/{kind}"))?;
        String::from_utf8_lossy(&link).trim_matches(|it: char| !it.is_ascii_digit()).parse().map_err(io::Error::other)
    }
}

/// By a signal or by a debugger.
pub fn is_stopped(stat: &Stat) -> bool {
    matches!(stat.state, 'T' | 't')
}
