//! The workspace's lints and tests, and the browsers, launchers and servers that the tests drive.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread;

use anyhow::{Context, Result};
use nix::unistd::geteuid;
use serde_json::json;

use crate::debian;
use crate::host::{self, Run};

const PACKAGES: &[&str] = &[
    "bubblewrap",
    "busybox-static",
    "chromium",
    "chromium-driver",
    "chromium-headless-shell",
    "chromium-sandbox",
    "curl",
    "e2fsprogs",
    "firefox-esr",
    "git",
    "iproute2",
    "logrotate",
    "man-db",
    "openssh-client",
    "openssl",
    "procps",
    "prometheus",
    "python3-venv",
    "rsyslog",
    "rsyslog-gnutls",
    "runc",
    "supervisor",
    "systemd",
    "tini",
    "tmux",
    "util-linux",
    "x11-utils",
    "x11vnc",
    "xonsh",
    "xserver-xephyr",
    "xvfb",
];

pub fn lint() -> Result<()> {
    host::cargo().args(["fmt", "--check", "--all"]).run()?;
    // `--all-targets` leaves out the tests that run only in a virtual machine.
    ["--all-targets", "--test=*"].into_iter().try_for_each(|targets| {
        host::cargo().args(["clippy", "--locked", "--workspace", targets, "--", "--deny", "warnings"]).run()
    })
}

pub fn install() -> Result<()> {
    debian::install(PACKAGES)?;
    if Command::new("npm").arg("--version").read().is_err() {
        debian::install(&["nodejs", "npm"])?;
    }
    install_launchers("tests/launchers", &[""])
}

/// The tests of the second tier are marked as ignored.
pub fn test(with_second_tier: bool, arguments: &[OsString]) -> Result<()> {
    let install = || {
        install()?;
        if with_second_tier { install_launchers("tests/launchers/slow", &["", "-pyppeteer"]) } else { Ok(()) }
    };
    // The black-box tests are in another package than the daemon, so `cargo test` alone would not build it.
    let build = || -> Result<()> { host::cargo().args(["build", "--locked", "--workspace", "--all-targets"]).run() };
    host::while_installing(install, build)?;

    let mut cargo = host::cargo();
    if env::var_os("RUST_TEST_THREADS").is_none() {
        // Most tests spend much of their time waiting.
        cargo.env("RUST_TEST_THREADS", (thread::available_parallelism()?.get() + 1).to_string());
    }
    if !geteuid().is_root() {
        // Only the test binaries run as root. sudo resets PATH, where Node.js may be.
        let runner = json!(["sudo", "--preserve-env", "env", format!("PATH={}", env::var("PATH")?)]);
        cargo.arg("--config").arg(format!("target.'cfg(all())'.runner={runner}"));
    }
    cargo.args(["test", "--locked", "--workspace", "--no-fail-fast"]).args(arguments);
    let has = |word: &str| arguments.iter().any(|argument| argument == word);
    if with_second_tier && !has("--ignored") {
        cargo.args((!has("--")).then_some("--")).arg("--include-ignored");
    }
    cargo.run()
}

/// Each of `python_sets` ends the names of a list of requirements and of its virtual environment.
fn install_launchers(folder: &str, python_sets: &[&str]) -> Result<()> {
    let launchers = host::checkout().join(folder);
    install_if_changed(&launchers.join("package-lock.json"), &launchers.join("node_modules"), || {
        Command::new("npm").args(["ci", "--no-audit", "--no-fund"]).current_dir(&launchers).run()
    })?;
    for set in python_sets {
        let requirements = launchers.join(format!("requirements{set}.txt"));
        let venv = launchers.join(format!(".venv{set}"));
        install_if_changed(&requirements, &venv, || {
            // Debian's own Python, because tests also run as users who cannot read one in a home directory.
            Command::new("/usr/bin/python3").args(["-m", "venv"]).arg(&venv).run()?;
            Command::new(venv.join("bin/pip")).args(["install", "--quiet", "--requirement"]).arg(&requirements).run()
        })?;
    }
    Ok(())
}

/// Calls `install` unless `directory` was last filled from a list equal to `list`.
fn install_if_changed(list: &Path, directory: &Path, install: impl FnOnce() -> Result<()>) -> Result<()> {
    let wanted = fs::read(list).with_context(|| format!("cannot read {}", list.display()))?;
    let stamp = directory.join(".installed-from");
    if !fs::read(&stamp).is_ok_and(|installed| installed == wanted) {
        install()?;
        fs::write(&stamp, wanted)?;
    }
    Ok(())
}
