//! Debian's packages for any release and architecture, from this machine's mirrors. apt gets a configuration and lists
//! of its own for that, so the machine's sources and architectures stay as they are.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::cross::Architecture;
use crate::debian;
use crate::host::{self, Run};

/// The release that the tasks expect to run on, whose C library the packages are built against.
pub const CURRENT_RELEASE: &str = "bookworm";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub struct Archive {
    state: TempDir,
}

impl Archive {
    /// Fetches the lists, which takes a few seconds.
    pub fn open(release: &str, architecture: Architecture) -> Result<Archive> {
        let state = tempfile::tempdir()?;
        let folder = state.path().display();
        for name in ["lists/partial", "archives/partial", "empty"] {
            fs::create_dir_all(state.path().join(name))?;
        }
        fs::write(state.path().join("status"), "")?;
        fs::write(state.path().join("sources.list"), sources(release)?)?;
        // The machine's settings for proxies stay. Its hooks, which act on the machine's own lists, do not.
        let settings = format!(
            r#"Dir::State "{folder}"; Dir::State::status "{folder}/status"; Dir::Cache "{folder}";
            Dir::Etc::SourceList "{folder}/sources.list"; Dir::Etc::SourceParts "{folder}/empty";
            APT::Architecture "{architecture}"; APT::Sandbox::User "root"; Acquire::Languages "none";
            #clear APT::Architectures;
            #clear APT::Update;
            #clear Acquire::IndexTargets::deb::DEP-11;
            APT::Architectures {{ "{architecture}"; }};
            "#
        );
        fs::write(state.path().join("apt.conf"), settings)?;
        let archive = Archive { state };
        archive.apt("apt-get").args(["-qq", "--error-on=any", "update"]).run()?;
        Ok(archive)
    }

    /// `apt-get` or `apt-cache`, working on this archive.
    pub fn apt(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.arg("--config-file").arg(self.state.path().join("apt.conf"));
        command
    }

    pub fn names_matching(&self, pattern: &str) -> Result<Vec<String>> {
        let listing = self.apt("apt-cache").args(["search", "--names-only", pattern]).read()?;
        Ok(listing.lines().filter_map(|line| line.split(' ').next()).map(String::from).collect())
    }

    /// Puts the files of `packages`, but not of their dependencies, below `root`.
    pub fn unpack(&self, packages: &[&str], root: &Path) -> Result<()> {
        let downloads = tempfile::tempdir_in(host::cache_dir()?)?;
        self.apt("apt-get").args(["-qq", "download"]).args(packages).current_dir(&downloads).run()?;
        for package in fs::read_dir(&downloads)? {
            Command::new("dpkg-deb").arg("--extract").arg(package?.path()).arg(root).run()?;
        }
        Ok(())
    }
}

/// A sources.list for `release`. An older release's security updates stay listed when they are no longer served.
pub fn sources(release: &str) -> Result<String> {
    debian::update_lists()?;
    let mut lines = BTreeSet::new();
    let security = (release == CURRENT_RELEASE).then_some(("Debian-Security", "-security"));
    for (label, suffix) in [("Debian", "")].into_iter().chain(security) {
        let mirrors = Command::new("apt-get")
            .args(["indextargets", "--format", "$(REPO_URI)", "Identifier: Packages", &format!("Label: {label}")])
            .read()?;
        lines.extend(
            mirrors.lines().map(|mirror| format!("deb [signed-by={KEYRING}] {mirror} {release}{suffix} main\n")),
        );
    }
    ensure!(!lines.is_empty(), "apt knows no mirror of Debian; add one to its sources");
    Ok(lines.into_iter().collect())
}
