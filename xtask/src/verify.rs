//! Proves each way of installing procwarden, in a virtual machine with systemd, runc and Chromium.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::cross::Architecture;
use crate::host::{self, Run};
use crate::package::Packages;
use crate::{debian, qemu};

const GUEST_PACKAGES: &str = "buildah,chromium,dbus,iproute2,jq,kmod,procps,python3-minimal,runc,systemd-sysv";
/// The guest unpacks its second disk, which is a bare tar archive, and runs the script from it.
const GUEST_ARGUMENTS: &str = "root=/dev/nvme0n1 rootwait rw systemd.show_status=no systemd.mask=serial-getty@ttyS0.service \
    systemd.run_success_action=poweroff-force systemd.run_failure_action=poweroff-force \
    systemd.run=\"/bin/sh -c 'exec >/dev/ttyS0 2>&1; cd /opt && tar -xf /dev/nvme0n2 && bash verify-guest.sh'\"";

pub fn installations(packages: &Packages) -> Result<()> {
    debian::install(&["e2fsprogs", "git", "iproute2", "jq", "mmdebstrap", "openssl", "qemu-system-x86", "util-linux"])?;
    let scratch = tempfile::tempdir_in(host::target_dir()?)?;
    let payload = scratch.path().join("payload");
    host::place(&packages.deb, &payload.join("procwarden.deb"))?;
    host::place(&packages.tarball, &payload.join("procwarden.tar.gz"))?;
    host::place(&host::checkout().join("packaging/Containerfile"), &payload.join("Containerfile"))?;
    host::place(&host::script("verify-guest.sh"), &payload.join("verify-guest.sh"))?;
    fs::write(payload.join("accepted.json"), submit_manifest()?)?;
    install_from_git(&payload.join("cargo"))?;
    let kernel = qemu::kernel("6.1", Architecture::HOST)?;
    qemu::place_modules(&kernel, &payload)?;
    host::shell("tar --create --owner=0 --group=0 --file ../payload.tar *", &payload)?;

    let mut machine = qemu::machine(&kernel, GUEST_ARGUMENTS)?;
    // Debian's cloud kernels have NVMe built in, so they need no initramfs.
    machine.args(["-snapshot", "-device", "nvme,serial=disks"]);
    for (name, disk) in [("root", guest_image()?), ("payload", scratch.path().join("payload.tar"))] {
        machine.arg("-drive").arg(format!("if=none,format=raw,id={name},file={}", disk.display()));
        machine.arg("-device").arg(format!("nvme-ns,drive={name}"));
    }
    qemu::boot("install", &mut machine)
}

/// Returns the DaemonSet and its ConfigMap as a real API server stored them.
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
    host::cargo()
        .current_dir("/")
        .args(["install", "--locked", "--git", &format!("file://{}", host::checkout().display()), "monitor", "--root"])
        .arg(root)
        // In the checkout's own folder, cargo would take the checkout's binary for fresh and build nothing.
        .arg("--target-dir")
        .arg(host::target_dir()?.join("from-git"))
        .run()
}

/// A Debian root file system, built once.
fn guest_image() -> Result<PathBuf> {
    let image = host::cache_dir()?.join("guest.ext4");
    if !image.exists() {
        let scratch = tempfile::tempdir_in(host::cache_dir()?)?;
        let unfinished = scratch.path().join("image");
        fs::File::create(&unfinished)?.set_len(3 << 30)?;
        host::as_root("mmdebstrap")
            .args(["--quiet", "--mode=unshare", "--variant=minbase", "--include", GUEST_PACKAGES])
            .args(["bookworm", "root"])
            .current_dir(&scratch)
            .run()?;
        host::as_root("sh").args(["-c", "mkfs.ext4 -q -d root image && rm -r root"]).current_dir(&scratch).run()?;
        fs::rename(unfinished, &image)?;
    }
    Ok(image)
}
