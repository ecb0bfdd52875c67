//! Runs the probe and kill tests on other kernels: an initramfs of busybox and the test binaries, under QEMU.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::{self, Scope, ScopedJoinHandle};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::host::{self, Run};
use crate::{debian, qemu};

const TEST_BINARIES: [&str; 3] = ["probes", "kills", "clock"];

#[derive(clap::Args)]
pub struct Options {
    /// Kernel series to boot; Debian's newest cloud kernel of each is used
    #[arg(long = "kernel", value_name = "SERIES", default_values = ["6.1", "6.12"])]
    kernels: Vec<String>,
    /// Run only the tests whose names contain this
    filter: Option<String>,
}

pub fn test(options: &Options) -> Result<()> {
    debian::install(&["busybox-static", "cpio", "qemu-system-x86", "util-linux"])?;
    let kernels: Vec<PathBuf> =
        options.kernels.iter().map(|series: &String| qemu::kernel(series)).collect::<Result<_>>()?;
    let scratch = tempfile::tempdir()?;
    let root = furnish(scratch.path())?;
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
pub fn bare_root(scratch: &Path) -> Result<PathBuf> {
    let root = scratch.join("root");
    host::place(&host::script("vm-init.sh"), &root.join("init"))?;
    host::place(Path::new("/bin/busybox"), &root.join("bin/busybox"))?;
    host::place_program(Path::new("/usr/bin/unshare"), &root, "usr/bin/unshare")?;
    Ok(root)
}

/// What every machine's root file system holds.
fn furnish(scratch: &Path) -> Result<PathBuf> {
    let root = bare_root(scratch)?;
    host::cargo().args(["build", "--locked", "--workspace"]).run()?;
    let built = host::target_dir()?.join("debug");
    for program in ["procwarden", "stand-in"] {
        host::place_program(&built.join(program), &root, &format!("opt/{program}"))?;
    }
    for name in TEST_BINARIES {
        host::place_program(&test_binary(name)?, &root, &format!("opt/tests/{name}"))?;
    }
    Ok(root)
}

fn test_binary(name: &str) -> Result<PathBuf> {
    let messages = host::cargo()
        .args([
            "test",
            "--locked",
            "--workspace",
            "--no-run",
            "--message-format=json-render-diagnostics",
            "--test",
            name,
        ])
        .read()?;
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo built no test binary named {name}"))
}

fn boot(series: &str, kernel: &Path, root: &Path, filter: &str) -> Result<()> {
    qemu::boot(series, &mut machine(series, kernel, root, filter)?)
}

pub fn machine(series: &str, kernel: &Path, root: &Path, filter: &str) -> Result<Command> {
    // The kernel unpacks archives that follow one another into one tree.
    const ARCHIVE: &str = "cpio --create --quiet --format=newc --owner=0:0";
    let initramfs = root.with_file_name(format!("initramfs-{series}"));
    for (folder, content) in [(root, "."), (kernel, "modules")] {
        let archive = File::options().create(true).append(true).open(&initramfs)?;
        Command::new("sh")
            .args(["-c", &format!("find {content} | {ARCHIVE}")])
            .current_dir(folder)
            .stdout(archive)
            .run()?;
    }
    let mut machine = qemu::machine(kernel, &format!("-- {filter}"));
    machine.arg("-initrd").arg(initramfs);
    Ok(machine)
}
