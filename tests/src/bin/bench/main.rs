//! Measures procwarden beside its peers, and prints a Markdown table. `cargo xtask bench` builds and runs it.
//!
//! The arguments name the rows. Each is measured in namespaces of its own.

mod cost;
mod farms;
mod footprint;
mod latency;
mod leaks;
mod soak;
mod table;

use anyhow::{Context, Result, ensure};
use procwarden_tests::{Daemon, Setup, again_in_isolation};

const ROWS: &[(&str, fn())] = &[
    ("latency", latency::by_owner),
    ("chromium", latency::of_chromium),
    ("storm", latency::in_a_storm),
    ("mass", farms::mass_death),
    ("abandoned", leaks::abandoned),
    ("cpu", cost::cpu_for_each_process),
    ("slowdown", cost::slowdown),
    ("probes", cost::probe_runs),
    ("idle", cost::idle),
    ("farm", farms::idle),
    ("pipes", leaks::pipes),
    ("memory", footprint::memory),
    ("reaps", footprint::memory_after_reaps),
    ("lost", footprint::lost_events),
    ("start", footprint::start),
];
/// These run only when they are named.
const EXTRAS: &[(&str, fn())] = &[("guest", latency::in_a_guest), ("soak", soak::run)];

fn main() -> Result<()> {
    let mut names: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, name] = &names[..]
        && flag == "--isolated"
    {
        procwarden_tests::assert_isolated();
        return row(name).map(|measure| measure());
    }
    if names.is_empty() {
        names.extend(ROWS.iter().map(|(name, _)| name.to_string()));
    }
    names.iter().try_for_each(|name| row(name).map(drop))?;
    let mut failed = Vec::new();
    for name in &names {
        if !again_in_isolation().args(["--isolated", name]).status().context("cannot run `unshare`")?.success() {
            failed.push(name);
        }
    }
    ensure!(failed.is_empty(), "could not measure {failed:?}");
    Ok(())
}

/// Every row is measured with the reaping of servers, workers and jobs on.
fn agent_host() -> Setup {
    Daemon::setup().flags(&["--preset", "agent-host"])
}

fn row(name: &str) -> Result<fn()> {
    let found = ROWS.iter().chain(EXTRAS).find(|(known, _)| *known == name);
    let known: Vec<&str> = ROWS.iter().map(|(name, _)| *name).collect();
    Ok(found.with_context(|| format!("there is no row {name:?}; choose from {}, kernels, soak", known.join(", ")))?.1)
}
