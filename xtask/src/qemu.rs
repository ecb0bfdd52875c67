//! Boots Debian's kernels under emulation, with no network.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::archive::{Archive, CURRENT_RELEASE};
use crate::cross::Architecture;
use crate::debian;
use crate::host::{self, Run};

/// What a guest's script prints when everything in it has succeeded.
const PASSED: &str = "vm: all tests passed";
/// An emulated arm64 machine on a busy host takes more than half of this.
const TIME_LIMIT: &str = "30m";
/// On a busy host the kernel's check of its timer would fail. QEMU translates a program anew for each address it gets.
const FOR_EMULATION: &str = "no_timer_check mitigations=off norandmaps init_on_alloc=0";
/// The modules' names sort in the order that they have to be loaded in. Newer kernels compress them.
const KEEP_KERNEL: &str = r"set -e
    mkdir -p kept/modules
    mv all/boot/vmlinuz-* kept/vmlinuz
    find all -regextype egrep -regex '.*/(inet|tcp|unix)_diag\.ko.*' -exec mv -t kept/modules {} +
    find kept -name '*.xz' -exec unxz {} +";

pub struct Kernel {
    pub architecture: Architecture,
    /// Holds `vmlinuz`, and the socket table `modules`.
    pub folder: PathBuf,
}

/// Debian's newest cloud kernel in `series`, or for a series such as `6.12-16k` that flavour of it. Downloaded once.
pub fn kernel(series: &str, architecture: Architecture) -> Result<Kernel> {
    let folder = host::cache_dir()?.join(format!("linux-{series}-{architecture}"));
    if folder.exists() {
        return Ok(Kernel { architecture, folder });
    }
    debian::install(&["xz-utils"])?;
    let release = if series == "5.10" { "bullseye" } else { CURRENT_RELEASE };
    let archive = Archive::open(release, architecture)?;
    let (version, flavour) = match series.split_once('-') {
        Some((version, flavour)) => (version, format!("{architecture}-{flavour}")),
        None => (series, format!("cloud-{architecture}")),
    };
    let pattern = format!(r"^linux-image-{}\.[0-9].*-{flavour}-unsigned$", version.replace('.', r"\."));
    let package = (archive.names_matching(&pattern)?.into_iter())
        .max_by_key(|name| numbers_in(name))
        .with_context(|| format!("Debian {release} has no kernel of series {series} for {architecture}"))?;

    let scratch = tempfile::tempdir_in(host::cache_dir()?)?;
    archive.unpack(&[&package], &scratch.path().join("all"))?;
    host::shell(KEEP_KERNEL, &scratch)?;
    fs::rename(scratch.path().join("kept"), &folder)?;
    Ok(Kernel { architecture, folder })
}

pub fn place_modules(kernel: &Kernel, directory: &Path) -> Result<()> {
    Command::new("cp").arg("--recursive").arg(kernel.folder.join("modules")).arg(directory).run()
}

/// Orders `6.1.0-9` before `6.1.0-47`.
fn numbers_in(name: &str) -> Vec<u32> {
    name.split(|letter: char| !letter.is_ascii_digit()).filter_map(|digits: &str| digits.parse().ok()).collect()
}

/// A machine that lacks only its root file system. Its serial port is `/dev/console`. Installs the emulator.
pub fn machine(kernel: &Kernel, kernel_arguments: &str) -> Result<Command> {
    let (package, board, console): (&str, &[&str], &str) = match kernel.architecture {
        Architecture::Amd64 => ("qemu-system-x86", &[], "ttyS0"),
        // The core of Graviton 2 and Ampere Altra.
        Architecture::Arm64 => ("qemu-system-arm", &["-machine", "virt", "-cpu", "neoverse-n1"], "ttyAMA0"),
    };
    debian::install(&[package])?;
    let mut qemu = Command::new("timeout");
    qemu.args(["--foreground", TIME_LIMIT, &format!("qemu-system-{}", kernel.architecture.machine())])
        .args(board)
        .args(["-accel", "tcg", "-smp", "2", "-m", "2G"])
        .args(["-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot", "-kernel"])
        .arg(kernel.folder.join("vmlinuz"))
        .args(["-append", &format!("console={console} quiet panic=-1 {FOR_EMULATION} {kernel_arguments}")]);
    Ok(qemu)
}

/// Shows the console until the machine is off.
pub fn boot(label: &str, machine: &mut Command) -> Result<()> {
    let mut qemu = machine.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let console = qemu.stdout.take().context("QEMU has no console")?;
    let mut passed = false;
    for line in BufReader::new(console).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        passed |= line == PASSED;
        println!("[{label}] {line}");
    }
    qemu.wait()?;
    ensure!(passed, "the tests failed in the {label} machine, or took over {TIME_LIMIT}");
    Ok(())
}
