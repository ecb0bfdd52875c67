//! Pid 1 of a test's namespaces.

use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};
use nix::sys::stat::{Mode, umask};
use nix::sys::wait::{WaitStatus, wait};
use procwarden_tests::paths::{BIN, HOME, WORK};

const PRIVATE: [&str; 4] = ["/tmp", "/var/tmp", "/dev/shm", "/run"];

/// The paths before `--` stay reachable even if they lie under a folder that is made private.
pub fn furnish(args: &[&str]) -> Result<()> {
    ensure!(std::process::id() == 1, "furnish hides /tmp and /run, so it runs only as pid 1 of a new namespace");
    let (needed, command) = args.split_at(args.iter().position(|&word| word == "--").context("no command")?);
    let needed: Vec<(&Path, File)> =
        needed.iter().filter_map(|path| Some((Path::new(path), File::open(path).ok()?))).collect();
    let directory = std::env::current_dir()?;
    // Under `nohup` or as a background job, a test would pass ignored signals on to all that it starts.
    crate::sys::restore_signals(&[libc::SIGHUP, libc::SIGINT, libc::SIGQUIT]);
    umask(Mode::from_bits_truncate(0o022));
    for folder in PRIVATE {
        fs::create_dir_all(folder)?;
        mount(Some("tmpfs"), folder, Some("tmpfs"), MsFlags::empty(), Some("mode=1777")).context(folder)?;
    }
    for (path, file) in needed.iter().filter(|(path, _)| !path.exists()) {
        if file.metadata()?.is_dir() {
            fs::create_dir_all(path)?;
        } else {
            fs::create_dir_all(path.parent().context("a file has a parent")?)?;
            File::create(path)?;
        }
        let source = format!("/proc/self/fd/{}", file.as_raw_fd());
        mount(Some(source.as_str()), *path, None::<&str>, MsFlags::MS_BIND, None::<&str>)?;
    }
    for folder in [BIN, HOME, WORK] {
        fs::create_dir(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    crate::sys::raise_loopback().context("cannot bring loopback up")?;
    let tini = Path::new(BIN).join("tini");
    fs::copy("/proc/self/exe", &tini)?;
    let directory = if directory.exists() { directory.as_path() } else { Path::new("/") };
    Err(Command::new(tini).arg("init").args(&command[1..]).current_dir(directory).exec().into())
}

pub fn reap(command: &[&str]) -> Result<()> {
    let child = Command::new(command[0]).args(&command[1..]).spawn()?.id() as i32;
    loop {
        match wait() {
            Ok(WaitStatus::Exited(pid, code)) if pid.as_raw() == child => std::process::exit(code),
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid.as_raw() == child => {
                std::process::exit(128 + signal as i32)
            }
            _ => {}
        }
    }
}
