//! Builds and runs the benchmarks, which are a binary of the tests package.

use std::path::Path;

use anyhow::{Context, Result};

use crate::cross::Architecture;
use crate::host::{self, Run};
use crate::{debian, qemu, suite, vm};

/// The row that is measured in virtual machines.
const KERNELS: &str = "kernels";

pub fn table(rows: &[String]) -> Result<()> {
    suite::install()?;
    debian::install(&["libbpf-tools"])?;
    host::cargo().args(["build", "--locked", "--release", "--package", "monitor"]).run()?;
    host::cargo().args(["build", "--locked", "--workspace", "--bin", "bench", "--bin", "stand-in"]).run()?;
    let target = host::target_dir()?;

    println!("| Measure | Figure | Target | Met |\n|---|---|---|---|");
    let native: Vec<_> = rows.iter().filter(|row| *row != KERNELS).collect();
    if rows.is_empty() || !native.is_empty() {
        let mut bench = host::as_root("env");
        // sudo resets PATH, where Node.js may be.
        bench.arg(format!("PATH={}", std::env::var("PATH")?));
        bench.arg(format!("PROCWARDEN_BIN={}", target.join("release/procwarden").display()));
        bench.arg(format!("PROCWARDEN_STAND_IN={}", target.join("debug/stand-in").display()));
        bench.arg(target.join("debug/bench")).args(&native).run()?;
    }
    if rows.is_empty() || native.len() < rows.len() {
        on_other_kernels(&target)?;
    }
    Ok(())
}

fn on_other_kernels(target: &Path) -> Result<()> {
    for series in ["6.1", "6.12"] {
        let scratch = tempfile::tempdir()?;
        let root = vm::bare_root(scratch.path(), Architecture::HOST)?;
        host::place(&host::script("vm-bench.sh"), &root.join("opt/tests/bench"))?;
        for program in ["release/procwarden", "debug/stand-in", "debug/bench"] {
            let name = program.rsplit('/').next().unwrap_or(program);
            host::place(&target.join(program), &root.join("opt").join(name))?;
        }
        let console = vm::machine(series, &qemu::kernel(series, Architecture::HOST)?, &root, "")?.read()?;
        let row = console.lines().find(|line| line.starts_with("| "));
        println!("{}", row.with_context(|| format!("nothing was measured on {series}:\n{console}"))?.trim_end());
    }
    Ok(())
}
