//! One OCI index with an image for each architecture. The Containerfile only copies, so nothing is emulated.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::debian;
use crate::host::Run;
use crate::package::{Packages, VERSION, packaging};

const INDEX: &str = "procwarden";

pub fn build(packages: &[Packages], directory: &Path) -> Result<PathBuf> {
    debian::install(&["buildah", "uidmap"])?;
    // A store of its own, so that the builder's images stay as they are.
    let store = tempfile::tempdir()?;
    let buildah = || {
        let mut command = Command::new("buildah");
        command.args(["--storage-driver", "vfs", "--root"]).arg(store.path().join("root"));
        command.arg("--runroot").arg(store.path().join("run"));
        command
    };
    for Packages { architecture, unpacked, .. } in packages {
        buildah()
            .args(["build", "--quiet", "--isolation", "chroot", "--manifest", INDEX])
            .args(["--platform", &format!("linux/{architecture}"), "--file"])
            .args([&packaging("Containerfile"), unpacked])
            .read()?;
    }
    let archive = directory.join(format!("procwarden-{VERSION}-oci.tar"));
    let destination = format!("oci-archive:{}", archive.display());
    buildah().args(["manifest", "push", "--quiet", "--all", "--format", "oci", INDEX, &destination]).read()?;
    Ok(archive)
}
