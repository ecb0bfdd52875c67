//! Runs the probe and kill tests on other kernels: an initramfs of busybox and the test binaries, under QEMU.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::{self, Scope, ScopedJoinHandle};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::archive::{Archive, CURRENT_RELEASE};
use crate::cross::Architecture;
use crate::host::{self, Run};
use crate::qemu::Kernel;
use crate::{debian, qemu};

const TEST_BINARIES: [&str; 3] = ["probes", "kills", "clock"];

#[derive(clap::Args)]
pub struct Options {
    /// Kernel series to boot; Debian's newest cloud kernel of each is used
    #[arg(long = "kernel", value_name = "SERIES", default_values = ["6.1", "6.12"])]
    kernels: Vec<String>,
    /// The machines' architecture
    #[arg(long = "arch", default_value_t = Architecture::HOST)]
    architecture: Architecture,
    /// Run only the tests whose names contain this
    filter: Option<String>,
}

pub fn test(options: &Options) -> Result<()> {
    let kernels: Vec<Kernel> =
        options.kernels.iter().map(|series| qemu::kernel(series, options.architecture)).collect::<Result<_>>()?;
    let scratch = tempfile::tempdir()?;
    let root = furnish(scratch.path(), options.architecture)?;
    let filter = options.filter.as_deref().unwrap_or_default();
    thread::scope(|scope: &Scope<'_, '_>| {
        let mut machines: Vec<ScopedJoinHandle<'_, Result<()>>> = Vec::new();
        for (series, kernel) in options.kernels.iter().zip(&kernels) {
            machines.push(scope.spawn(|| boot(series, kernel, &root, filter)));
        }
        machines.into_iter().try_for_each(|machine| machine.join().expect("no panic"))
    })
}

/// A root file system whose init runs each program in `opt/tests`.
pub fn bare_root(scratch: &Path, architecture: Architecture) -> Result<PathBuf> {
    let root = scratch.join("root");
    Command::new("cp").arg("--recursive").arg(system_files(architecture)?).arg(&root).run()?;
    host::place(&host::script("vm-init.sh"), &root.join("init"))?;
    Ok(root)
}

/// busybox, the C library, and the tools of util-linux that the tests use. Downloaded once.
fn system_files(architecture: Architecture) -> Result<PathBuf> {
    const KEEP: &str = "mkdir kept && cd all && cp --archive --parents bin/busybox usr/bin/unshare lib* ../kept";
    let folder = host::cache_dir()?.join(format!("vm-system-{architecture}"));
    if !folder.exists() {
        let scratch = tempfile::tempdir_in(host::cache_dir()?)?;
        Archive::open(CURRENT_RELEASE, architecture)?
            .unpack(&["busybox-static", "libc6", "libgcc-s1", "util-linux"], &scratch.path().join("all"))?;
        host::shell(KEEP, &scratch)?;
        fs::rename(scratch.path().join("kept"), &folder)?;
    }
    Ok(folder)
}

/// What every machine's root file system holds.
fn furnish(scratch: &Path, architecture: Architecture) -> Result<PathBuf> {
    let root = bare_root(scratch, architecture)?;
    architecture.cargo("build")?.args(["--locked", "--workspace"]).run()?;
    let built = architecture.output_dir("debug")?;
    for program in ["procwarden", "stand-in"] {
        host::place(&built.join(program), &root.join("opt").join(program))?;
    }
    for name in TEST_BINARIES {
        host::place(&test_binary(name, architecture)?, &root.join("opt/tests").join(name))?;
    }
    Ok(root)
}

fn test_binary(name: &str, architecture: Architecture) -> Result<PathBuf> {
    let messages = architecture
        .cargo("test")?
        .args(["--locked", "--workspace", "--no-run", "--message-format=json-render-diagnostics", "--test", name])
        .read()?;
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo built no test binary named {name}"))
}

fn boot(series: &str, kernel: &Kernel, root: &Path, filter: &str) -> Result<()> {
    qemu::boot(series, &mut machine(series, kernel, root, filter)?)
}

pub fn machine(series: &str, kernel: &Kernel, root: &Path, filter: &str) -> Result<Command> {
    // The kernel unpacks archives that follow one another into one tree.
    const ARCHIVE: &str = "cpio --create --quiet --format=newc --owner=0:0";
    debian::install(&["cpio"])?;
    let initramfs = root.with_file_name(format!("initramfs-{series}"));
    for (folder, content) in [(root, "."), (&kernel.folder, "modules")] {
        let archive = File::options().create(true).append(true).open(&initramfs)?;
        Command::new("sh")
            .args(["-c", &format!("find {content} | {ARCHIVE}")])
            .current_dir(folder)
            .stdout(archive)
            .run()?;
    }
    let mut machine = qemu::machine(kernel, &format!("-- {filter}"))?;
    machine.arg("-initrd").arg(initramfs);
    Ok(machine)
}
