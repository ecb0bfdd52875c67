//! `procwarden doctor`: whether the daemon could do its job here, if started the same way.

mod child;
mod host;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use monitor_core::catalogue::Catalogue;
use monitor_core::domain::Text;
use nix::unistd::geteuid;
use serde::Serialize;

use crate::commands::output::{self, BAD, GOOD, NOTABLE, Style, paint};
use crate::commands::wording;
use crate::config::{Config, Overrides};
use crate::observe::probes::Probes;

const WITHOUT_PROBES: &str = "it will read procfs once a second, and miss launches and brief connections";

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The configuration [default: /etc/procwarden/config.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    style: Style,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Outcome {
    Pass,
    Warn,
    Fail,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    outcome: Outcome,
    /// What was found. Unless it passed, also the cure.
    detail: Text,
}

#[derive(Serialize)]
struct Summary {
    passed: bool,
    checks: Vec<Check>,
}

/// What a check found, short of a failure.
enum Found {
    Fine(String),
    Caveat(String),
}

impl Check {
    fn new(name: &'static str, found: Result<Found>) -> Check {
        let (outcome, detail) = match found {
            Ok(Found::Fine(detail)) => (Outcome::Pass, detail),
            Ok(Found::Caveat(detail)) => (Outcome::Warn, detail),
            Err(error) => (Outcome::Fail, output::error_text(&error)),
        };
        Check { name, outcome, detail: Text::new(detail) }
    }
}

pub fn run(options: &Options) -> Result<()> {
    let config = Config::load_and_review(options.config.as_deref(), &options.overrides);
    let require_ebpf = config.as_ref().map_or(options.overrides.require_ebpf, |(it, _)| it.require_ebpf);
    // An ordinary user's daemon is meant to do without the probes. Root's should not have to.
    let for_probes = |found: Result<Found>| match found {
        Err(error) if require_ebpf => Err(error.context("require_ebpf is set")),
        Err(error) if !geteuid().is_root() => Ok(Found::Caveat(format!("{WITHOUT_PROBES}: {error:#}"))),
        found => found,
    };
    let clock = host::clock();
    let has_hosts_clock = clock.is_ok();
    let mut checks = vec![
        Check::new("kernel", for_probes(host::kernel())),
        Check::new("btf", for_probes(host::btf())),
        Check::new("privileges", host::privileges()),
        Check::new("scope", host::scope()),
        Check::new("clock", clock),
        Check::new("sockets", host::socket_tables()),
    ];
    let mut probes = None;
    let loaded = Probes::load(&Catalogue::default()).map(|loaded| {
        // On another clock they would not know the child by its id.
        probes = has_hosts_clock.then_some(loaded);
        Found::Fine("loaded and attached".to_owned())
    });
    checks.extend([Check::new("probes", for_probes(loaded)), Check::new("kill", child::see_and_kill_a_child(probes))]);
    match config {
        Ok((config, review)) => checks.extend([
            Check::new("config", Ok(host::configuration(&config, review.warnings.len()))),
            Check::new("state", host::state_directory(&config.state_dir)),
            Check::new("log", host::log(config.report.log.file())),
            Check::new("control", host::control_socket(&config.socket)),
        ]),
        Err(error) => checks.push(Check::new("config", Err(error))),
    }

    let failures = checks.iter().filter(|check| check.outcome == Outcome::Fail).count();
    let shown = options.style.show(&Summary { passed: failures == 0, checks }, describe);
    ensure!(failures == 0, "{} failed", wording::count(failures as u64, "check"));
    shown
}

fn describe(summary: &Summary) -> Vec<String> {
    let line = |check: &Check| {
        let outcome = match check.outcome {
            Outcome::Pass => paint(GOOD, "pass"),
            Outcome::Warn => paint(NOTABLE, "warn"),
            Outcome::Fail => paint(BAD, "FAIL"),
        };
        format!("{outcome}\t{}\t{}", check.name, check.detail)
    };
    summary.checks.iter().map(line).collect()
}
