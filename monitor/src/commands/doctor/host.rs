//! The checks that only look.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use monitor_core::Policy;
use netlink_packet_sock_diag::inet::StateFlags;
use nix::unistd::geteuid;
use procfs::KernelVersion;
use rustix::fs::{Access, AtFlags, CWD, accessat, fstat};
use rustix::thread::{CapabilitySet, capabilities};

use super::Found;
use crate::commands::wording;
use crate::config::Config;
use crate::observe::probes::BTF;
use crate::observe::process::{ProcDir, own_id_in_procfs};
use crate::observe::refusal::{OLDEST_KERNEL, kernel_needed};
use crate::observe::sock_diag::SockDiag;
use crate::observe::time_namespace::ensure_hosts_boot_clock;

/// `PROC_PID_INIT_INO` in the kernel.
const HOSTS_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
/// packaging/procwarden.service says what each is for.
const NEEDED: [(CapabilitySet, &str); 6] = [
    (CapabilitySet::SYS_ADMIN, "CAP_SYS_ADMIN"),
    (CapabilitySet::SYS_PTRACE, "CAP_SYS_PTRACE"),
    (CapabilitySet::DAC_READ_SEARCH, "CAP_DAC_READ_SEARCH"),
    (CapabilitySet::KILL, "CAP_KILL"),
    (CapabilitySet::SETUID, "CAP_SETUID"),
    (CapabilitySet::SETGID, "CAP_SETGID"),
];

pub fn kernel() -> Result<Found> {
    let version = KernelVersion::current().context("cannot read the kernel's version: mount /proc")?;
    let name = format!("Linux {}.{}", version.major, version.minor);
    ensure!(
        version >= OLDEST_KERNEL,
        "{name} is older than any that procwarden is tested on: boot {}",
        kernel_needed()
    );
    Ok(Found::Fine(name))
}

pub fn btf() -> Result<Found> {
    File::open(BTF).with_context(|| {
        format!("cannot read {BTF}: boot a kernel built with CONFIG_DEBUG_INFO_BTF=y, or mount /sys in a container")
    })?;
    Ok(Found::Fine(BTF.to_owned()))
}

pub fn privileges() -> Result<Found> {
    const CURE: &str = "use sudo, or grant the container the DaemonSet's capabilities";
    let held = capabilities(None)?.effective;
    let missing: Vec<_> =
        (NEEDED.into_iter()).filter_map(|(needed, name)| (!held.contains(needed)).then_some(name)).collect();
    if !missing.is_empty() && !geteuid().is_root() {
        let own = "as an ordinary user it reaps only your own processes, outside containers: for everyone's, use sudo";
        return Ok(Found::Caveat(own.to_owned()));
    }
    ensure!(missing.is_empty(), "it lacks {}: {CURE}", missing.join(", "));
    Ok(if held.contains(CapabilitySet::SYS_NICE) {
        Found::Fine("every capability that it needs".to_owned())
    } else {
        Found::Caveat(format!("without CAP_SYS_NICE, a busy host can delay a kill: {CURE}"))
    })
}

pub fn scope() -> Result<Found> {
    own_id_in_procfs()?;
    Ok(if fs::metadata("/proc/self/ns/pid")?.ino() == HOSTS_PID_NAMESPACE {
        Found::Fine("the whole host".to_owned())
    } else {
        Found::Caveat("only this PID namespace: to watch the whole host, use hostPID or --pid=host".to_owned())
    })
}

pub fn clock() -> Result<Found> {
    ensure_hosts_boot_clock()?;
    Ok(Found::Fine("no time namespace shifts the boot clock".to_owned()))
}

pub fn socket_tables() -> Result<Found> {
    let are_readable = || -> io::Result<bool> {
        let tables = SockDiag::beside(&ProcDir::of_pid(std::process::id())?)?;
        tables.tcp_sockets(&StateFlags::LISTEN, 0, |_| false)?;
        let pair = UnixStream::pair()?;
        Ok(tables.unix_socket(fstat(&pair.0)?.st_ino)?.is_some())
    };
    const PROBLEM: &str =
        "cannot read the socket tables, so every browser would be spared: run `modprobe -a tcp_diag unix_diag`";
    ensure!(are_readable().context(PROBLEM)?, PROBLEM);
    Ok(Found::Fine("the TCP and Unix socket tables can be read".to_owned()))
}

pub fn configuration(config: &Config, warnings: usize) -> Found {
    let source = match config.files.as_slice() {
        [] => "no file, so the defaults".to_owned(),
        [only] => only.display().to_string(),
        [first, others @ ..] => format!("{} and {}", first.display(), wording::count(others.len() as u64, "drop-in")),
    };
    let warned = format!("`procwarden check-config` has {}", wording::count(warnings as u64, "warning"));
    let caveats: Vec<_> = dry_run_note(&config.policy).into_iter().chain((warnings > 0).then_some(warned)).collect();
    if caveats.is_empty() { Found::Fine(source) } else { Found::Caveat(format!("{source}, {}", caveats.join("; "))) }
}

fn dry_run_note(policy: &Policy) -> Option<String> {
    if policy.all().all(|it| it.dry_run) {
        return Some("in a dry run: nothing is killed until that is turned off".to_owned());
    }
    let scopes = policy.all().filter_map(|it| Some((it.scope.as_ref()?, it.dry_run)));
    let modes = wording::list(wording::modes(scopes, policy.default.dry_run), ". ");
    policy.all().any(|it| it.dry_run).then(|| format!("partly in a dry run. {modes}"))
}

pub fn state_directory(directory: &Path) -> Result<Found> {
    can_make_and_fill(directory).context("choose another directory with --state-dir")?;
    Ok(Found::Fine(directory.display().to_string()))
}

pub fn log(file: Option<&Path>) -> Result<Found> {
    const CURE: &str = "choose another file with --log";
    let Some(file) = file else { return Ok(Found::Fine("standard output".to_owned())) };
    ensure!(!file.is_dir(), "{CURE}: {} is a directory", file.display());
    if file.exists() {
        can_write(file, Access::WRITE_OK).context(CURE)?;
    }
    // A regular file is rotated, by renaming it.
    if !file.exists() || fs::symlink_metadata(file)?.is_file() {
        let directory = directory_of(file);
        ensure!(directory.exists(), "{} is missing: create it, or {CURE}", directory.display());
        can_make_and_fill(directory).context(CURE)?;
    }
    Ok(Found::Fine(file.display().to_string()))
}

pub fn control_socket(socket: &Path) -> Result<Found> {
    const CURE: &str = "choose another path with --socket";
    if let Ok(found) = fs::symlink_metadata(socket) {
        ensure!(found.file_type().is_socket(), "{CURE}: {} exists and is not a socket", socket.display());
    }
    std::os::unix::net::SocketAddr::from_pathname(socket).context(CURE)?;
    can_make_and_fill(directory_of(socket)).context(CURE)?;
    let who = if UnixStream::connect(socket).is_ok() { "a" } else { "no" };
    Ok(Found::Fine(format!("{}, where {who} daemon is listening", socket.display())))
}

fn directory_of(file: &Path) -> &Path {
    file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn can_make_and_fill(directory: &Path) -> Result<()> {
    let existing = directory.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
    ensure!(existing.is_dir(), "{} is not a directory", existing.display());
    can_write(existing, Access::WRITE_OK | Access::EXEC_OK)
}

fn can_write(path: &Path, access: Access) -> Result<()> {
    accessat(CWD, path, access, AtFlags::EACCESS).with_context(|| format!("cannot write to {}", path.display()))
}
