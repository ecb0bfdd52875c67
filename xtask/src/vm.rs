//! Runs tests on other kernels and architectures: an initramfs of busybox and the test binaries, under QEMU.

use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::Value;

use crate::archive::{Archive, CURRENT_RELEASE};
use crate::cross::Architecture;
use crate::host::{self, Run};
use crate::qemu::Kernel;
use crate::{debian, qemu};

/// In the order that they run in. A lockdown cannot be lifted.
const TEST_BINARIES: [&str; 5] = ["probes", "kills", "clock", "locked_memory", "lockdown"];

#[derive(clap::Args)]
pub struct Options {
    /// Boot only this series of Debian's kernels, such as 6.1 or 6.12-16k; may be repeated
    #[arg(long = "kernel", value_name = "SERIES")]
    kernels: Vec<String>,
    /// The machines' architecture
    #[arg(long = "arch", default_value_t = Architecture::HOST)]
    architecture: Architecture,
    /// Boot every kernel of every architecture
    #[arg(long, conflicts_with_all = ["kernels", "architecture"])]
    all: bool,
    /// Run only the tests whose names contain this
    filter: Option<String>,
}

fn series_for(architecture: Architecture) -> [&'static str; 3] {
    match architecture {
        Architecture::Amd64 => ["5.10", "6.1", "6.12"],
        // Some distributions have larger pages on arm64, and 16 KiB is the largest that Debian builds a kernel for.
        Architecture::Arm64 => ["5.10", "6.1", "6.12-16k"],
    }
}

pub fn test(options: &Options) -> Result<()> {
    let architectures = if options.all { Architecture::value_variants() } else { &[options.architecture] };
    let filter = options.filter.as_deref().unwrap_or_default();
    let scratch = tempfile::tempdir()?;
    let mut machines = Vec::new();
    for &architecture in architectures {
        let named: Vec<_> = options.kernels.iter().map(String::as_str).collect();
        let series = if named.is_empty() { series_for(architecture).into() } else { named };
        let kernels = series.iter().map(|it| qemu::kernel(it, architecture)).collect::<Result<Vec<_>>>()?;
        let root = furnish(&scratch.path().join(architecture.debian()), architecture)?;
        for (series, kernel) in series.iter().zip(kernels) {
            machines.push((format!("{series} {architecture}"), machine(series, &kernel, &root, filter)?));
        }
    }
    // A machine keeps about one core busy, and with less its tests would run out of patience.
    let mut outcome = Ok(());
    for batch in machines.chunks_mut(thread::available_parallelism()?.get()) {
        outcome = outcome.and(boot_together(batch));
    }
    outcome
}

fn boot_together(machines: &mut [(String, Command)]) -> Result<()> {
    thread::scope(|scope| {
        let running: Vec<_> =
            machines.iter_mut().map(|(label, machine)| scope.spawn(|| qemu::boot(label, machine))).collect();
        running.into_iter().try_for_each(|machine| machine.join().expect("no panic"))
    })
}

/// A root file system whose init runs each program in `opt/tests`, in the order of their names.
pub fn bare_root(scratch: &Path, architecture: Architecture) -> Result<PathBuf> {
    let root = scratch.join("root");
    host::place(&host::script("vm-init.sh"), &root.join("init"))?;
    Command::new("cp").arg("--recursive").arg(system_files(architecture)?.join(".")).arg(&root).run()?;
    Ok(root)
}

/// busybox, the C library, and the tools of util-linux that the tests use. Downloaded once.
fn system_files(architecture: Architecture) -> Result<PathBuf> {
    const PACKAGES: [&str; 5] = ["busybox-static", "libc6", "libcap-ng0", "libgcc-s1", "util-linux"];
    const KEEP: &str =
        "mkdir kept && cd all && cp --archive --parents bin/busybox usr/bin/{setpriv,unshare} lib* ../kept";
    let recipe = BuildHasherDefault::<DefaultHasher>::default().hash_one((PACKAGES, KEEP));
    let folder = host::cache_dir()?.join(format!("vm-system-{architecture}-{recipe:x}"));
    if !folder.exists() {
        let scratch = tempfile::tempdir_in(host::cache_dir()?)?;
        Archive::open(CURRENT_RELEASE, architecture)?.unpack(&PACKAGES, &scratch.path().join("all"))?;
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
    let messages = (architecture.cargo("test")?)
        .args(["--locked", "--workspace", "--no-run", "--message-format=json-render-diagnostics"])
        .args(TEST_BINARIES.map(|name| format!("--test={name}")))
        .read()?;
    for (place, name) in TEST_BINARIES.into_iter().enumerate() {
        host::place(&test_binary(name, &messages)?, &root.join(format!("opt/tests/{place}-{name}")))?;
    }
    Ok(root)
}

fn test_binary(name: &str, cargo_messages: &str) -> Result<PathBuf> {
    (cargo_messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()))
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo built no test binary named {name}"))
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
    // Not as an argument of init: the kernel adds to those each word of its command line that it does not know.
    let mut machine = qemu::machine(kernel, &format!("FILTER={filter}"))?;
    machine.arg("-initrd").arg(initramfs);
    Ok(machine)
}
