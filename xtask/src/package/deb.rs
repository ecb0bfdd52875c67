//! The .deb. Its binary uses the system's glibc, and so gets the system's security updates.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::archive::{Archive, CURRENT_RELEASE};
use crate::cross::Architecture;
use crate::debian;
use crate::host::{self, Run};
use crate::package::prefix::{self, Linking, Manuals};
use crate::package::{VERSION, packaging, settle_modes};

pub fn build(architecture: Architecture, manuals: &Manuals, directory: &Path) -> Result<PathBuf> {
    debian::install(&["dpkg-dev"])?;
    let scratch = tempfile::tempdir_in(directory)?;
    let root = scratch.path();
    prefix::fill(&root.join("usr"), architecture, Linking::Dynamic, manuals)?;
    fs::rename(root.join("usr/share/zsh/site-functions"), root.join("usr/share/zsh/vendor-completions"))?;
    host::place(&packaging("config.toml"), &root.join("etc/procwarden/config.toml"))?;
    fs::create_dir(root.join("etc/procwarden/config.d"))?;
    for file in ["conffiles", "postinst", "prerm", "postrm"] {
        host::place(&packaging("debian").join(file), &root.join("DEBIAN").join(file))?;
    }
    let usage = Command::new("du").args(["--summarize", "--apparent-size", "-k"]).arg(root).read()?;
    let control = fs::read_to_string(packaging("debian/control"))?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", architecture.debian())
        .replace("@KIBIBYTES@", usage.split('\t').next().unwrap_or_default())
        .replace("@LIBRARIES@", &libraries_needed(&root.join("usr/bin/procwarden"), architecture)?);
    fs::write(root.join("DEBIAN/control"), control)?;
    host::shell("find usr -type f -print0 | sort -z | xargs -0 md5sum > DEBIAN/md5sums", root)?;
    settle_modes(root)?;

    let deb = directory.join(format!("procwarden_{VERSION}_{architecture}.deb"));
    Command::new("dpkg-deb").args(["--root-owner-group", "-Zxz", "--build"]).arg(root).arg(&deb).read()?;
    Ok(deb)
}

fn libraries_needed(program: &Path, architecture: Architecture) -> Result<String> {
    // dpkg-shlibdeps runs only in a source package, but an empty one will do.
    let source = tempfile::tempdir()?;
    fs::create_dir(source.path().join("debian"))?;
    fs::write(source.path().join("debian/control"), "")?;
    if architecture != Architecture::HOST {
        // The cross compiler's copies have other package names, and do not say which version brought each symbol.
        let archive = Archive::open(CURRENT_RELEASE, architecture)?;
        archive.apt("apt-get").args(["-qq", "download", "libc6", "libgcc-s1"]).current_dir(&source).run()?;
        host::shell(
            r#"for deb in *.deb; do dpkg-deb --raw-extract "$deb" "debian/${deb%%_*}" || exit; done"#,
            &source,
        )?;
    }
    let line = Command::new("dpkg-shlibdeps")
        .args(["-O", "--warnings=0"])
        .arg(program)
        .env("DEB_HOST_ARCH", architecture.debian())
        .current_dir(&source)
        .read()?;
    line.strip_prefix("shlibs:Depends=").map(String::from).context("dpkg-shlibdeps named no library")
}
