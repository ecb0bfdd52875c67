//! A Debian root file system with systemd for each architecture, built once.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::archive::{self, Archive, CURRENT_RELEASE};
use crate::cross::Architecture;
use crate::debian;
use crate::host::{self, Run};

const PACKAGES: [&str; 8] = ["iproute2", "jq", "kmod", "procps", "python3-minimal", "rpm", "runc", "systemd-sysv"];
const NATIVE_PACKAGES: [&str; 2] = ["chromium", "dbus"];
const UNPACK: &str = "verify-unpack.sh";

pub fn disk(architecture: Architecture) -> Result<PathBuf> {
    let mut recipe = DefaultHasher::new();
    (CURRENT_RELEASE, PACKAGES, NATIVE_PACKAGES).hash(&mut recipe);
    if architecture != Architecture::HOST {
        fs::read(host::script(UNPACK))?.hash(&mut recipe);
    }
    let disk = host::cache_dir()?.join(format!("guest-{architecture}-{:x}.ext4", recipe.finish()));
    if !disk.exists() {
        debian::install(&["e2fsprogs"])?;
        let scratch = tempfile::tempdir_in(host::cache_dir()?)?;
        match architecture == Architecture::HOST {
            true => install(scratch.path())?,
            false => unpack(architecture, scratch.path())?,
        }
        let unfinished = scratch.path().join("disk");
        File::create(&unfinished)?.set_len(3 << 30)?;
        host::as_root("sh").args(["-c", "mkfs.ext4 -q -d root disk && rm -r root"]).current_dir(&scratch).run()?;
        fs::rename(unfinished, &disk)?;
    }
    Ok(disk)
}

fn install(scratch: &Path) -> Result<()> {
    debian::install(&["mmdebstrap"])?;
    fs::write(scratch.join("sources.list"), archive::sources(CURRENT_RELEASE)?)?;
    host::as_root("mmdebstrap")
        .args(["--quiet", "--mode=unshare", "--variant=minbase", "--include"])
        .arg([&PACKAGES[..], &NATIVE_PACKAGES].concat().join(","))
        .args([CURRENT_RELEASE, "root", "sources.list"])
        .current_dir(scratch)
        .run()
}

/// Another architecture's packages cannot run their scripts here.
fn unpack(architecture: Architecture, scratch: &Path) -> Result<()> {
    let archive = Archive::open(CURRENT_RELEASE, architecture)?;
    fs::create_dir(scratch.join("partial"))?;
    archive
        .apt("apt-get")
        .args(["-qq", "install", "--download-only", "--no-install-recommends"])
        .arg(format!("--option=Dir::Cache::Archives={}", scratch.display()))
        .args(["?essential", "usr-is-merged"])
        .args(PACKAGES)
        .run()?;
    host::as_root("bash").arg(host::script(UNPACK)).current_dir(scratch).run()
}
