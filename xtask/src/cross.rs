//! The architectures that procwarden is built for, and how cargo builds for one that is not this machine's.

use std::fmt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::{debian, ebpf, host};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    pub const HOST: Architecture =
        if cfg!(target_arch = "aarch64") { Architecture::Arm64 } else { Architecture::Amd64 };

    /// Its name in Debian and in OCI images.
    pub fn debian(self) -> &'static str {
        match self {
            Architecture::Amd64 => "amd64",
            Architecture::Arm64 => "arm64",
        }
    }

    /// Its name in `uname -m`, RPM, QEMU and Rust.
    pub fn machine(self) -> &'static str {
        match self {
            Architecture::Amd64 => "x86_64",
            Architecture::Arm64 => "aarch64",
        }
    }

    pub fn rust_target(self) -> String {
        format!("{}-unknown-linux-gnu", self.machine())
    }

    /// `cargo SUBCOMMAND`, set to build for this architecture. Installs what that takes.
    pub fn cargo(self, subcommand: &str) -> Result<Command> {
        let mut cargo = host::cargo();
        cargo.arg(subcommand);
        if self == Architecture::HOST {
            return Ok(cargo);
        }
        let compiler = format!("{}-linux-gnu-gcc", self.machine());
        debian::install(&[
            &format!("gcc-{}-linux-gnu", self.machine().replace('_', "-")),
            &format!("libc6-dev-{self}-cross"),
        ])?;
        ebpf::install_library_source()?;
        let target = self.rust_target();
        cargo
            // The standard library is built from the source that the probes need anyway, so rustup adds no target.
            .args(["--target", &target, "-Zbuild-std", "--target-dir"])
            .arg(cross_dir()?)
            .env("RUSTC_BOOTSTRAP", "1")
            .env(format!("CARGO_TARGET_{}_LINKER", target.to_uppercase().replace('-', "_")), compiler);
        Ok(cargo)
    }

    /// Where [`Architecture::cargo`] puts programs. `profile` is `debug` or `release`.
    pub fn output_dir(self, profile: &str) -> Result<PathBuf> {
        let base = if self == Architecture::HOST { host::target_dir()? } else { cross_dir()?.join(self.rust_target()) };
        Ok(base.join(profile))
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.debian())
    }
}

/// Build scripts watch `RUSTC_BOOTSTRAP`, so in one folder each kind of build would undo the other.
fn cross_dir() -> Result<PathBuf> {
    Ok(host::target_dir()?.join("cross"))
}
