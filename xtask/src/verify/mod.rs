//! Proves each way of installing procwarden, in a virtual machine with systemd and runc for each architecture.

mod guest;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cross::Architecture;
use crate::host::{self, Run};
use crate::package::{self, Packages, Release};
use crate::{debian, qemu};

/// The guest unpacks its second disk, which is a bare tar archive, and runs the script from it.
const GUEST_ARGUMENTS: &str = "root=/dev/nvme0n1 rootwait rw systemd.show_status=no systemd.mask=serial-getty@.service \
    systemd.run_success_action=poweroff-force systemd.run_failure_action=poweroff-force \
    systemd.run=\"/bin/sh -c 'exec >/dev/console 2>&1; cd /opt && tar -xf /dev/nvme0n2 && bash verify-guest.sh'\"";

pub fn installations(release: &Release) -> Result<()> {
    debian::install(&["git", "iproute2", "jq", "openssl", "skopeo", "util-linux"])?;
    let accepted = submit_manifest()?;
    for packages in &release.packages {
        let scratch = tempfile::tempdir_in(host::target_dir()?)?;
        let payload = scratch.path().join("payload");
        fill_payload(packages, &release.image, &payload)?;
        fs::write(payload.join("accepted.json"), &accepted)?;
        boot(packages.architecture, &payload)?;
    }
    Ok(())
}

fn fill_payload(packages: &Packages, image: &Path, payload: &Path) -> Result<()> {
    let architecture = packages.architecture;
    host::place(&host::script("verify-guest.sh"), &payload.join("verify-guest.sh"))?;
    host::place(&packages.deb, &payload.join("procwarden.deb"))?;
    host::place(&packages.rpm, &payload.join("procwarden.rpm"))?;
    host::place(&packages.tarball, &payload.join("procwarden.tar.gz"))?;

    // rpm keeps an edited file in any case unless the upgrade changes it too.
    let config = payload.join("upgrade.toml");
    fs::write(&config, fs::read_to_string(package::packaging("config.toml"))? + "# Changed by the upgrade.\n")?;
    fs::rename(
        package::rpm::build(architecture, &packages.unpacked, 2, &config, payload)?,
        payload.join("upgrade.rpm"),
    )?;

    // Picks from the index as a node of that architecture does.
    Command::new("skopeo")
        .args(["--insecure-policy", "--override-arch", architecture.debian(), "copy", "--quiet"])
        .args([format!("oci-archive:{}", image.display()), format!("dir:{}/image", payload.display())])
        .run()?;
    if architecture == Architecture::HOST {
        install_from_git(&payload.join("cargo"))?;
    }
    Ok(())
}

fn boot(architecture: Architecture, payload: &Path) -> Result<()> {
    // One gets the oldest kernel, which counts the probes as locked memory, and the other Debian 12's own.
    let series = if architecture == Architecture::Amd64 { "5.10" } else { "6.1" };
    let kernel = qemu::kernel(series, architecture)?;
    qemu::place_modules(&kernel, payload)?;
    host::shell("tar --create --owner=0 --group=0 --file ../payload.tar *", payload)?;

    let mut machine = qemu::machine(&kernel, GUEST_ARGUMENTS)?;
    // Debian's cloud kernels have NVMe built in, so they need no initramfs.
    machine.args(["-snapshot", "-device", "nvme,serial=disks"]);
    for (name, disk) in [("root", guest::disk(architecture)?), ("payload", payload.with_extension("tar"))] {
        machine.arg("-drive").arg(format!("if=none,format=raw,id={name},file={}", disk.display()));
        machine.arg("-device").arg(format!("nvme-ns,drive={name}"));
    }
    qemu::boot(architecture.debian(), &mut machine)
}

/// Returns the DaemonSet's pod and its ConfigMap as a real API server stored them.
fn submit_manifest() -> Result<String> {
    let prefix = host::cache_dir()?.join("kubernetes");
    if !prefix.join("bin/kube-apiserver").exists() {
        host::install_from_conda_forge(&prefix, &["etcd", "kubernetes-client", "kubernetes-server"])
            .context("kube-apiserver comes from conda-forge, through micromamba")?;
    }
    host::isolated_script("verify-manifest.sh").arg(prefix.join("bin")).current_dir(host::checkout()).read()
}

/// Installs the last commit, as someone without a checkout would.
fn install_from_git(root: &Path) -> Result<()> {
    // cargo would take the checkout's own build of our crates for fresh, and so it would an earlier commit's.
    let built = host::target_dir()?.join("from-git");
    host::cargo()
        .args(["clean", "--package=monitor", "--package=monitor-core", "--package=monitor-common", "--target-dir"])
        .arg(&built)
        .run()?;
    host::cargo()
        .current_dir("/")
        .args(["install", "--locked", "--git", &format!("file://{}", host::checkout().display()), "monitor", "--root"])
        .arg(root)
        // The packages have shown that the same source builds for release, which takes minutes.
        .arg("--debug")
        .arg("--target-dir")
        .arg(built)
        .run()
}
