//! The RPM.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::cross::Architecture;
use crate::debian;
use crate::host::{self, Run};
use crate::package::{VERSION, packaging};

/// `release` is the number that follows the version.
pub fn build(
    architecture: Architecture,
    unpacked: &Path,
    release: u32,
    config: &Path,
    directory: &Path,
) -> Result<PathBuf> {
    debian::install(&["rpm"])?;
    let (scratch, machine) = (tempfile::tempdir()?, architecture.machine());
    let mut rpmbuild = Command::new("rpmbuild");
    rpmbuild.args(["-bb", "--quiet", "--target", &format!("{machine}-linux")]);
    for definition in [
        format!("_topdir {}", scratch.path().display()),
        format!("_dbpath {}/database", scratch.path().display()),
        format!("package_version {VERSION}"),
        format!("package_release {release}"),
        format!("unpacked {}", unpacked.display()),
        format!("config_file {}", config.display()),
    ] {
        rpmbuild.arg("--define").arg(definition);
    }
    rpmbuild.arg(packaging("rpm/procwarden.spec")).read()?;

    let name = format!("procwarden-{VERSION}-{release}.{machine}.rpm");
    host::place(&scratch.path().join("RPMS").join(machine).join(&name), &directory.join(&name))?;
    Ok(directory.join(name))
}
