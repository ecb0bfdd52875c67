//! Boots Debian's kernels under emulation, with no network.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::debian;
use crate::host::{self, Run};

/// What a guest's script prints when everything in it has succeeded.
const PASSED: &str = "vm: all tests passed";
const TIME_LIMIT: &str = "15m";
/// On a busy host the kernel's check of its timer would fail. QEMU translates a program anew for each address it gets.
const FOR_EMULATION: &str = "no_timer_check mitigations=off norandmaps init_on_alloc=0";
/// The modules' names sort in the order that they have to be loaded in. Newer kernels compress them.
const UNPACK_KERNEL: &str = r"set -e
    dpkg-deb --extract *.deb all
    mkdir -p kept/modules
    mv all/boot/vmlinuz-* kept/vmlinuz
    find all -regextype egrep -regex '.*/(inet|tcp|unix)_diag\.ko.*' -exec mv -t kept/modules {} +
    find kept -name '*.xz' -exec unxz {} +";

/// A folder with Debian's newest kernel in `series` as `vmlinuz`, and its socket table `modules`. Downloaded once.
pub fn kernel(series: &str) -> Result<PathBuf> {
    let folder = host::cache_dir()?.join(format!("linux-{series}"));
    if folder.exists() {
        return Ok(folder);
    }
    debian::install(&["xz-utils"])?;
    debian::update_lists()?;
    let pattern = format!(r"^linux-image-{}\.[0-9].*-cloud-amd64-unsigned$", series.replace('.', r"\."));
    let listing = Command::new("apt-cache").args(["search", "--names-only", &pattern]).read()?;
    let package = listing
        .lines()
        .filter_map(|line| line.split(' ').next())
        .max_by_key(|name| numbers_in(name))
        .with_context(|| format!("apt knows no cloud kernel of series {series}; add a suite that has one"))?;

    let scratch = tempfile::tempdir_in(host::cache_dir()?)?;
    Command::new("apt-get").args(["-qq", "download", package]).current_dir(&scratch).run()?;
    host::shell(UNPACK_KERNEL, &scratch)?;
    fs::rename(scratch.path().join("kept"), &folder)?;
    Ok(folder)
}

pub fn place_modules(kernel: &Path, directory: &Path) -> Result<()> {
    Command::new("cp").arg("--recursive").arg(kernel.join("modules")).arg(directory).run()
}

/// Orders `6.1.0-9` before `6.1.0-47`.
fn numbers_in(name: &str) -> Vec<u32> {
    name.split(|letter: char| !letter.is_ascii_digit()).filter_map(|digits: &str| digits.parse().ok()).collect()
}

/// A machine that lacks only its root file system.
pub fn machine(kernel: &Path, kernel_arguments: &str) -> Command {
    let mut qemu = Command::new("timeout");
    qemu.args(["--foreground", TIME_LIMIT, "qemu-system-x86_64", "-accel", "tcg", "-smp", "2", "-m", "2G"])
        .args(["-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot", "-kernel"])
        .arg(kernel.join("vmlinuz"))
        .args(["-append", &format!("console=ttyS0 quiet panic=-1 {FOR_EMULATION} {kernel_arguments}")]);
    qemu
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
