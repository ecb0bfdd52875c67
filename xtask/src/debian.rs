//! Installs and fetches Debian packages.

use std::process::{Command, Output};

use anyhow::{Context, Result};

use crate::host::{self, Run};

/// Installs those of `packages` that are missing. With none missing it needs neither root nor a network.
pub fn install(packages: &[&str]) -> Result<()> {
    let listing: Output = Command::new("dpkg-query")
        .args(["--show", "--showformat=${Package} ${db:Status-Status}\n"])
        .output()
        .with_context(|| format!("this task installs Debian packages, so run it on Debian: {}", packages.join(" ")))?;
    let listing: String = String::from_utf8_lossy(&listing.stdout).into_owned();
    let installed: Vec<&str> = listing.lines().filter_map(|line: &str| line.strip_suffix(" installed")).collect();
    let missing: Vec<&str> = packages.iter().copied().filter(|package: &&str| !installed.contains(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    update_lists()?;
    apt_get().args(["install", "--yes", "--no-install-recommends"]).args(missing).run()
}

pub fn update_lists() -> Result<()> {
    apt_get().arg("update").run()
}

fn apt_get() -> Command {
    let mut command: Command = host::as_root("env");
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"]);
    command
}
