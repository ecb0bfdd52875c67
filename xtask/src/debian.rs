//! Installs and fetches Debian packages.

use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::host;

const LOCK_LIMIT: Duration = Duration::from_mins(10);
const LOCK_POLL: Duration = Duration::from_secs(1);

/// Installs those of `packages` that are missing. With none missing it needs neither root nor a network.
pub fn install(packages: &[&str]) -> Result<()> {
    let listing = Command::new("dpkg-query")
        .args(["--show", "--showformat=${Package} ${db:Status-Status}\n"])
        .output()
        .with_context(|| format!("this task installs Debian packages, so run it on Debian: {}", packages.join(" ")))?;
    let listing = String::from_utf8_lossy(&listing.stdout).into_owned();
    let installed: Vec<_> = listing.lines().filter_map(|line| line.strip_suffix(" installed")).collect();
    let missing: Vec<_> = packages.iter().copied().filter(|package| !installed.contains(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    update_lists()?;
    apt_get(&[&["install", "--yes", "--no-install-recommends"], &missing[..]].concat())
}

pub fn update_lists() -> Result<()> {
    apt_get(&["update"])
}

fn apt_get(arguments: &[&str]) -> Result<()> {
    let mut command = host::as_root("env");
    command.args(["DEBIAN_FRONTEND=noninteractive", "LC_ALL=C", "apt-get", "-qq"]).args(arguments);
    run_when_unlocked(&mut command, LOCK_LIMIT)
}

/// apt has an option to wait for dpkg's lock, but none for the locks on its lists and downloads.
fn run_when_unlocked(apt: &mut Command, limit: Duration) -> Result<()> {
    let deadline = Instant::now() + limit;
    let mut has_said_so = false;
    loop {
        let output = apt.stdout(Stdio::inherit()).output().context("cannot start apt-get")?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        let Some(lock) = complaint.lines().find(|line| line.starts_with("E: Could not get lock")) else {
            eprint!("{complaint}");
            ensure!(output.status.success(), "{apt:?} failed with {}", output.status);
            return Ok(());
        };
        ensure!(Instant::now() < deadline, "another apt is still running; try again when it has finished ({lock})");
        if !std::mem::replace(&mut has_said_so, true) {
            eprintln!("waiting for another apt to finish ({lock})");
        }
        thread::sleep(LOCK_POLL);
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use rustix::fs::{FlockOperation, fcntl_lock};

    use super::*;

    #[test]
    fn apt_waits_for_a_lock_and_names_it_if_the_wait_is_in_vain() {
        let lists = tempfile::tempdir().unwrap();
        let (sources, tries) = (lists.path().join("sources"), lists.path().join("tries"));
        fs::create_dir(&sources).unwrap();
        let lock = File::create(lists.path().join("lock")).unwrap();
        fcntl_lock(&lock, FlockOperation::LockExclusive).unwrap();
        let options = format!(
            "-o Dir::State::Lists={} -o Dir::Etc::SourceParts={} -o Dir::Etc::SourceList=/dev/null \
             -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache=",
            lists.path().display(),
            sources.display()
        );
        // An empty configuration, so that the machine's hooks do not run.
        let config = lists.path().join("apt.conf");
        fs::write(&config, format!("Dir::Etc::Parts {sources:?};")).unwrap();
        let mut apt = Command::new("sh");
        apt.arg("-c").arg(format!("apt-get -qq {options} update; status=$?; echo >>{tries:?}; exit $status"));
        apt.env("LC_ALL", "C").env("APT_CONFIG", config);

        let error = run_when_unlocked(&mut apt, Duration::ZERO).unwrap_err().to_string();
        assert!(error.starts_with("another apt is still running") && error.contains("/lock"), "{error}");

        let waiting = thread::spawn(move || run_when_unlocked(&mut apt, LOCK_LIMIT));
        while fs::read(&tries).unwrap().len() < 2 {
            thread::sleep(Duration::from_millis(10));
        }
        drop(lock);
        waiting.join().unwrap().unwrap();
    }
}
