//! Builds the probes to the same bytes in any checkout.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::debian;
use crate::host::{self, Run};

/// Another compiler gives other bytes. The linker has to be built on this compiler's LLVM.
const RUST_VERSION: &str = "1.95.0";
const LINKER_VERSION: &str = "0.13.0";
const LLVM_PREFIX: &str = "/usr/lib/llvm-22";
const TARGET: &str = "bpfel-unknown-none";
const OBJECT: &str = "monitor/probes.bpf.o";

pub fn rebuild(check: bool) -> Result<()> {
    cargo_for_probes("build")?.run()?;
    let linked = build_dir()?.join(TARGET).join("release/probes");
    let stripped = linked.with_extension("bpf.o");
    // DWARF goes, and BTF stays.
    Command::new(Path::new(LLVM_PREFIX).join("bin/llvm-strip"))
        .arg("-g")
        .arg(&linked)
        .arg("-o")
        .arg(&stripped)
        .run()?;

    let built = fs::read(&stripped)?;
    let committed = host::checkout().join(OBJECT);
    if fs::read(&committed).is_ok_and(|bytes| bytes == built) {
        println!("{OBJECT} matches its source ({} bytes)", built.len());
        return Ok(());
    }
    ensure!(!check, "{OBJECT} differs from its source; run `cargo xtask ebpf` and commit the result");
    fs::write(&committed, &built)?;
    println!("wrote {OBJECT} ({} bytes)", built.len());
    Ok(())
}

pub fn lint() -> Result<()> {
    host::cargo().current_dir(crate_dir()).args(["fmt", "--check"]).run()?;
    cargo_for_probes("clippy")?.args(["--", "--deny", "warnings"]).run()
}

fn crate_dir() -> PathBuf {
    host::checkout().join("monitor-ebpf")
}

fn build_dir() -> Result<PathBuf> {
    Ok(host::target_dir()?.join("ebpf"))
}

fn cargo_for_probes(subcommand: &str) -> Result<Command> {
    let version = Command::new("rustc").arg("--version").read()?;
    ensure!(
        version.split(' ').nth(1) == Some(RUST_VERSION),
        "the probes are built with Rust {RUST_VERSION}, and this is {version}; \
         run `rustup toolchain install {RUST_VERSION}`, then use `cargo +{RUST_VERSION} xtask`"
    );
    let library_source = install_library_source()?;
    let linker_dir = install_linker()?;
    let cargo_home = env::var_os("CARGO_HOME").map_or(host::home()?.join(".cargo"), PathBuf::from);

    // BTF holds source paths, so each folder whose name depends on the machine gets a fixed one. The last match wins.
    let mut folders = vec![(host::checkout().into(), "/procwarden"), (library_source, "/rust")];
    for registry in fs::read_dir(cargo_home.join("registry/src"))? {
        folders.push((registry?.path(), "/crates"));
    }
    // aya-ebpf wants an architecture, for the layout of registers. No probe reads those, so one object serves all.
    let mut flags: Vec<String> =
        ["--cfg=bpf_target_arch=\"x86_64\"", "-Cdebuginfo=2", "-Clink-arg=--btf"].map(String::from).into();
    // No probe may call another BPF function (see `pid_in_scope`). These make each `memset` a few stores.
    flags.push("-Clink-arg=--disable-expand-memcpy-in-order".to_owned());
    flags.push("-Clink-arg=--disable-memory-builtins".to_owned());
    for (folder, name) in folders {
        flags.push(format!("--remap-path-prefix={}={name}", folder.display()));
    }

    let mut cargo = host::cargo();
    cargo
        .current_dir(crate_dir())
        .args([subcommand, "--release", "--locked", "--target", TARGET, "-Zbuild-std=core", "--target-dir"])
        .arg(build_dir()?)
        // No `core` is shipped for BPF, and building one is an unstable feature of cargo.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTC_WRAPPER", host::script("rustc-anywhere.sh"))
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("PATH", host::path_with(&[&linker_dir])?);
    Ok(cargo)
}

/// Puts the source of the standard library where cargo looks for it, and returns that folder.
pub fn install_library_source() -> Result<PathBuf> {
    const PLACE: &str = "lib/rustlib/src/rust";
    let source = Path::new(&Command::new("rustc").args(["--print", "sysroot"]).read()?).join(PLACE);
    if source.exists() || Command::new("rustup").args(["component", "add", "rust-src"]).run().is_ok() {
        return Ok(source);
    }
    eprintln!("rustup cannot add rust-src, so it is taken from conda-forge");
    let prefix = host::cache_dir()?.join(format!("rust-src-{RUST_VERSION}"));
    if !prefix.join(PLACE).exists() {
        host::install_from_conda_forge(&prefix, &["--no-deps", &format!("rust-src={RUST_VERSION}")])
            .context("the probes need rust-src, from either rustup or micromamba")?;
    }
    fs::create_dir_all(source.with_file_name(""))?;
    Command::new("cp").arg("--recursive").arg(prefix.join(PLACE)).arg(&source).run()?;
    Ok(source)
}

/// Returns the folder that holds `bpf-linker`.
fn install_linker() -> Result<PathBuf> {
    debian::install(&["llvm-22"])?;
    let root = host::cache_dir()?.join(format!("bpf-linker-{LINKER_VERSION}"));
    if !root.join("bin/bpf-linker").exists() {
        debian::install(&["llvm-22-dev", "libpolly-22-dev"])?;
        host::cargo()
            .args(["install", "bpf-linker", "--version", LINKER_VERSION, "--locked"])
            // LLVM's shared library does the work, so optimising the linker itself would only cost minutes.
            .args(["--debug", "--no-default-features", "--features", "llvm-22", "--root"])
            .arg(&root)
            .env("LLVM_PREFIX", LLVM_PREFIX)
            .env("PATH", host::path_with(&[&Path::new(LLVM_PREFIX).join("bin")])?)
            .run()?;
    }
    Ok(root.join("bin"))
}
