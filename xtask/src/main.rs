//! Builds, tests and packages procwarden. Each task installs the tools that it needs.

mod archive;
mod bench;
mod cross;
mod debian;
mod ebpf;
mod host;
mod package;
mod qemu;
mod suite;
mod verify;
mod vm;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;
use std::slice;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use crate::cross::Architecture;
use crate::host::Run;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the daemon and start it as root
    #[command(disable_help_flag = true)]
    Run {
        /// Passed on to `procwarden run`
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Start Chromium and a pool of workers in a private namespace, kill their owner, and show what happens
    Demo,
    /// Install what the tests need and run them
    Test {
        /// Also run the second tier: the slower launchers, and each job with and without procwarden
        #[arg(long)]
        all: bool,
        /// Passed on to `cargo test`
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Run rustfmt and clippy on the workspace and the probes, with warnings denied
    Lint,
    /// Rebuild the probes into monitor/probes.bpf.o
    Ebpf {
        /// Write nothing, and fail if the committed object differs from its source
        #[arg(long)]
        check: bool,
    },
    /// Run the probe, kill, clock and lockdown tests on Debian's kernels in QEMU
    Vm(vm::Options),
    /// Measure a release build beside its peers, and print the figures for docs/performance.md
    Bench {
        /// The rows to measure, or all if none is named
        rows: Vec<String>,
    },
    /// Build a .deb, an RPM and a tarball for each architecture, and one image for all, in target/package
    Package {
        /// Build for this architecture alone
        #[arg(long)]
        arch: Option<Architecture>,
        /// Then install each in a virtual machine, and have it reap a browser there
        #[arg(long)]
        verify: bool,
    },
}

fn main() -> ExitCode {
    // Returning the error would print a backtrace wherever RUST_BACKTRACE is set.
    match perform(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn perform(task: Task) -> Result<()> {
    match task {
        Task::Run { arguments } => run_daemon(&arguments),
        Task::Demo => demo(),
        Task::Test { all, arguments } => suite::test(all, &arguments),
        Task::Lint => host::while_installing(ebpf::lint, suite::lint),
        Task::Ebpf { check } => ebpf::rebuild(check),
        Task::Vm(options) => vm::test(&options),
        Task::Bench { rows } => bench::table(&rows),
        Task::Package { arch, verify } => {
            let release = package::build(arch.as_ref().map_or(Architecture::value_variants(), slice::from_ref))?;
            if verify { verify::installations(&release) } else { Ok(()) }
        }
    }
}

fn run_daemon(arguments: &[OsString]) -> Result<()> {
    host::cargo().args(["build", "--release", "--package", "monitor"]).run()?;
    let mut daemon = host::as_root(host::target_dir()?.join("release/procwarden"));
    // Replacing this process lets signals and the exit status pass straight through.
    Err(daemon.arg("run").args(arguments).exec()).context("cannot start the daemon as root")
}

fn demo() -> Result<()> {
    debian::install(&["chromium", "iproute2", "jq", "procps", "python3", "util-linux"])?;
    host::cargo().args(["build", "--workspace"]).run()?;
    host::isolated_script("demo.sh").current_dir(host::target_dir()?.join("debug")).run()
}
