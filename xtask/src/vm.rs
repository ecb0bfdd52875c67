//! Runs the probe and kill tests on other kernels: an initramfs of busybox and the test binaries, under QEMU.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::{self, Scope, ScopedJoinHandle};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::debian;
use crate::host::{self, Run};

const TEST_BINARIES: [&str; 2] = ["probes", "kills"];
/// What scripts/vm-init.sh prints when every test binary has succeeded.
const PASSED: &str = "vm: all tests passed";
const TIME_LIMIT: &str = "15m";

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
    let kernels: Vec<PathBuf> = options.kernels.iter().map(|series: &String| kernel(series)).collect::<Result<_>>()?;
    let scratch: TempDir = tempfile::tempdir()?;
    let initramfs: PathBuf = build_initramfs(scratch.path())?;
    let filter: &str = options.filter.as_deref().unwrap_or_default();
    thread::scope(|scope: &Scope<'_, '_>| {
        let mut machines: Vec<ScopedJoinHandle<'_, Result<()>>> = Vec::new();
        for (series, kernel) in options.kernels.iter().zip(&kernels) {
            machines.push(scope.spawn(|| boot(series, kernel, &initramfs, filter)));
        }
        machines.into_iter().try_for_each(|machine: ScopedJoinHandle<'_, Result<()>>| machine.join().expect("no panic"))
    })
}

/// The image of Debian's newest kernel in `series`, downloaded once.
fn kernel(series: &str) -> Result<PathBuf> {
    let image: PathBuf = host::cache_dir()?.join(format!("vmlinuz-{series}"));
    if image.exists() {
        return Ok(image);
    }
    debian::update_lists()?;
    let pattern: String = format!(r"^linux-image-{}\.[0-9].*-cloud-amd64-unsigned$", series.replace('.', r"\."));
    let listing: String = Command::new("apt-cache").args(["search", "--names-only", &pattern]).read()?;
    let package: &str = listing
        .lines()
        .filter_map(|line: &str| line.split(' ').next())
        .max_by_key(|name: &&str| numbers_in(name))
        .with_context(|| format!("apt knows no cloud kernel of series {series}; add a suite that has one"))?;

    let scratch: TempDir = tempfile::tempdir_in(host::cache_dir()?)?;
    Command::new("apt-get").args(["-qq", "download", package]).current_dir(&scratch).run()?;
    shell(
        "dpkg-deb --fsys-tarfile *.deb | tar --extract --wildcards --to-stdout './boot/vmlinuz-*' > image",
        &scratch,
    )?;
    fs::rename(scratch.path().join("image"), &image)?;
    Ok(image)
}

/// Orders `6.1.0-9` before `6.1.0-47`.
fn numbers_in(name: &str) -> Vec<u32> {
    name.split(|letter: char| !letter.is_ascii_digit()).filter_map(|digits: &str| digits.parse().ok()).collect()
}

fn shell(script: &str, directory: impl AsRef<Path>) -> Result<()> {
    Command::new("bash").args(["-o", "pipefail", "-c", script]).current_dir(directory).run()
}

fn build_initramfs(scratch: &Path) -> Result<PathBuf> {
    let root: PathBuf = scratch.join("root");
    host::place(&host::checkout().join("xtask/scripts/vm-init.sh"), &root.join("init"))?;
    host::place(Path::new("/bin/busybox"), &root.join("bin/busybox"))?;
    host::place_program(Path::new("/usr/bin/unshare"), &root, "usr/bin/unshare")?;

    host::cargo().args(["build", "--locked", "--workspace"]).run()?;
    let built: PathBuf = host::target_dir()?.join("debug");
    for program in ["procwarden", "stand-in"] {
        host::place_program(&built.join(program), &root, &format!("opt/{program}"))?;
    }
    for name in TEST_BINARIES {
        host::place_program(&test_binary(name)?, &root, &format!("opt/tests/{name}"))?;
    }
    shell("find . | cpio --create --quiet --format=newc --owner=0:0 > ../initramfs", &root)?;
    Ok(scratch.join("initramfs"))
}

fn test_binary(name: &str) -> Result<PathBuf> {
    let messages: String = host::cargo()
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
        .filter_map(|line: &str| serde_json::from_str::<Value>(line).ok())
        .filter(|message: &Value| message["target"]["name"] == name)
        .find_map(|message: Value| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo built no test binary named {name}"))
}

fn boot(series: &str, kernel: &Path, initramfs: &Path, filter: &str) -> Result<()> {
    let mut qemu: Child = Command::new("timeout")
        .args(["--foreground", TIME_LIMIT, "qemu-system-x86_64", "-accel", "tcg", "-smp", "2", "-m", "2G"])
        .args(["-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot", "-kernel"])
        .arg(kernel)
        .arg("-initrd")
        .arg(initramfs)
        .args(["-append", &format!("console=ttyS0 quiet panic=-1 mitigations=off -- {filter}")])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()?;
    let console: ChildStdout = qemu.stdout.take().context("QEMU has no console")?;
    let mut passed: bool = false;
    for line in BufReader::new(console).split(b'\n') {
        let line: String = String::from_utf8_lossy(&line?).trim_end().to_owned();
        passed |= line == PASSED;
        println!("[{series}] {line}");
    }
    qemu.wait()?;
    ensure!(passed, "the tests failed on kernel {series}, or took over {TIME_LIMIT}");
    Ok(())
}
