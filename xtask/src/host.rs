//! Where things are on this machine, and how programs are run on it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::{self};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;
use serde_json::Value;

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the checkout")
}

pub fn target_dir() -> Result<PathBuf> {
    let metadata: Value = serde_json::from_str(&cargo().args(["metadata", "--no-deps", "--format-version=1"]).read()?)?;
    metadata["target_directory"].as_str().map(PathBuf::from).context("cargo names no target directory")
}

/// Holds downloads and tools, which outlive `cargo clean` and are shared between checkouts.
pub fn cache_dir() -> Result<PathBuf> {
    let base = match env::var_os("XDG_CACHE_HOME") {
        Some(directory) => directory.into(),
        None => home()?.join(".cache"),
    };
    let directory = base.join("procwarden");
    fs::create_dir_all(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
    Ok(directory)
}

pub fn home() -> Result<PathBuf> {
    env::home_dir().context("there is no home directory; set HOME")
}

/// `PATH` with `directories` in front.
pub fn path_with(directories: &[&Path]) -> Result<OsString> {
    let inherited = env::var_os("PATH").unwrap_or_default();
    Ok(env::join_paths(directories.iter().map(PathBuf::from).chain(env::split_paths(&inherited)))?)
}

pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(checkout());
    // `cargo run` describes xtask in these. Build scripts that watch them would rebuild at every other call.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if geteuid().is_root() {
        return Command::new(program);
    }
    let mut command = Command::new("sudo");
    command.arg(program);
    command
}

pub fn shell(script: &str, directory: impl AsRef<Path>) -> Result<()> {
    Command::new("bash").args(["-o", "pipefail", "-c", script]).current_dir(directory).run()
}

/// Runs one of xtask/scripts as root, and as pid 1 of new PID, mount and network namespaces.
pub fn isolated_script(name: &str) -> Command {
    let mut command = as_root("unshare");
    command.args(["--pid", "--fork", "--mount-proc", "--net", "--kill-child", "bash"]).arg(script(name));
    command
}

pub fn install_from_conda_forge(prefix: &Path, arguments: &[&str]) -> Result<()> {
    Command::new("micromamba")
        .args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args(arguments)
        .run()
}

pub fn script(name: &str) -> PathBuf {
    checkout().join("xtask/scripts").join(name)
}

/// Copies a file, making the folders that lead to it.
pub fn place(source: &Path, destination: &Path) -> Result<()> {
    fs::create_dir_all(destination.parent().context("a file needs a folder")?)?;
    fs::copy(source, destination).with_context(|| format!("cannot copy {}", source.display()))?;
    Ok(())
}

/// Installing mostly waits for the network and the disk, so a build can go on meanwhile.
pub fn while_installing(install: impl FnOnce() -> Result<()> + Send, work: impl FnOnce() -> Result<()>) -> Result<()> {
    thread::scope(|scope| {
        let installing = scope.spawn(install);
        let worked = work();
        installing.join().expect("no panic").and(worked)
    })
}

pub trait Run {
    /// Fails unless the program exits with status 0.
    fn run(&mut self) -> Result<()>;
    /// The same, and returns its standard output, trimmed.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| not_started(self))?;
        ensure!(status.success(), "{self:?} failed with {status}");
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output().with_context(|| not_started(self))?;
        ensure!(output.status.success(), "{self:?} failed with {}", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}

fn not_started(command: &Command) -> String {
    format!("cannot start {}; install it and put it on PATH", command.get_program().display())
}
