//! Builds what a release publishes: a .deb, an RPM and a tarball for each architecture, and one image for all.

mod deb;
mod image;
mod prefix;
pub mod rpm;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::cross::Architecture;
use crate::host::{self, Run};
use crate::package::prefix::{Linking, Manuals};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct Release {
    pub packages: Vec<Packages>,
    /// An OCI archive.
    pub image: PathBuf,
}

pub struct Packages {
    pub architecture: Architecture,
    pub deb: PathBuf,
    pub rpm: PathBuf,
    pub tarball: PathBuf,
    /// The tarball's folder, of which the RPM and the image are made.
    pub unpacked: PathBuf,
}

pub fn build(architectures: &[Architecture]) -> Result<Release> {
    let directory = host::target_dir()?.join("package");
    if directory.exists() {
        fs::remove_dir_all(&directory)?;
    }
    fs::create_dir_all(&directory)?;
    let manuals = Manuals::write()?;
    let packages = architectures.iter().map(|architecture| packages(*architecture, &manuals, &directory));
    let packages = packages.collect::<Result<Vec<_>>>()?;
    let image = image::build(&packages, &directory)?;
    for file in packages.iter().flat_map(|it| [&it.deb, &it.rpm, &it.tarball]).chain([&image]) {
        println!("{}", file.display());
    }
    Ok(Release { packages, image })
}

fn packages(architecture: Architecture, manuals: &Manuals, directory: &Path) -> Result<Packages> {
    let deb = deb::build(architecture, manuals, directory)?;

    let name = format!("procwarden-{VERSION}");
    let is_native = architecture == Architecture::HOST;
    let parent = if is_native { directory.to_owned() } else { directory.join(architecture.debian()) };
    let unpacked = parent.join(&name);
    prefix::fill(&unpacked, architecture, Linking::Static, manuals)?;
    if is_native {
        check_unknown_user(&unpacked.join("bin/procwarden"))?;
    }
    settle_modes(&unpacked)?;
    let tarball = directory.join(format!("{name}-{}-linux.tar.gz", architecture.machine()));
    Command::new("tar")
        .args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--file"])
        .arg(&tarball)
        .arg(name)
        .current_dir(parent)
        .run()?;

    let rpm = rpm::build(architecture, &unpacked, 1, &packaging("config.toml"), directory)?;
    Ok(Packages { architecture, deb, rpm, tarball, unpacked })
}

/// A static binary that asks the name service about an unknown user crashes where that includes systemd's module.
fn check_unknown_user(program: &Path) -> Result<()> {
    let config = tempfile::NamedTempFile::new()?;
    fs::write(&config, "[[scope]]\nname = 'a'\nusers = ['no-such-user', '54321']\n")?;
    Command::new(program).args(["check-config", "--json"]).arg(config.path()).read().map(drop)
}

pub fn packaging(file: &str) -> PathBuf {
    host::checkout().join("packaging").join(file)
}

/// Whatever the builder's umask was.
fn settle_modes(root: &Path) -> Result<()> {
    Command::new("chmod").args(["--recursive", "u=rwX,go=rX"]).arg(root).run()
}
