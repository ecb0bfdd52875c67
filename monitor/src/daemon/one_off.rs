//! `procwarden sweep`: the same policy once, from procfs alone.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use monitor_core::domain::{Detail, Event};
use monitor_core::{Core, Mode};

use crate::clock;
use crate::config::{Config, Overrides, Preset};
use crate::daemon::engine::Engine;
use crate::daemon::source::Source;
use crate::daemon::{marks, runtime, tuning};
use crate::observe::exits::Exits;
use crate::observe::process::own_id;

/// The first signal and SIGKILL have five seconds each, for a driver and then for its browsers.
const TIME_LIMIT: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, clap::Args)]
pub struct SweepOptions {
    /// The config file [default: /etc/procwarden/config.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Start from other defaults
    #[arg(long, value_enum)]
    pub preset: Option<Preset>,
    /// Print the victims, but send no signal and remove nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Never signal this process or its ancestors; may be repeated
    #[arg(long, value_name = "PID")]
    pub protect: Vec<u32>,
    /// Also reap workloads that only look orphaned
    #[arg(long)]
    pub reap_suspected: bool,
    /// Honour the keep marks and hand-offs in this directory's ledger [default: /var/lib/procwarden]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// Also honour those of the daemon that listens here [default: /run/procwarden/control.sock]
    #[arg(long, value_name = "PATH", env = "PROCWARDEN_SOCKET")]
    pub socket: Option<PathBuf>,
}

pub fn sweep(options: SweepOptions) -> Result<()> {
    let flags = Overrides {
        preset: options.preset,
        dry_run: options.dry_run,
        state_dir: options.state_dir,
        socket: options.socket,
        ..Overrides::default()
    };
    let mut config = Config::load(options.config.as_deref(), &flags)?;
    config.policy.log_every_process = false;
    let mode = Mode {
        one_off: true,
        reap_suspected: options.reap_suspected,
        protected_pids: options.protect,
        ..Mode::daemon(own_id()?, false)
    };
    let marks = marks::gather(&config, flags.socket.is_some());
    tuning::raise_limits();
    tuning::end_on_panic();
    let core = Core::new(config.policy.clone(), mode, marks, clock::now());
    runtime()?.block_on(async { until_settled(Engine::new(core, Source::Pidfds(Exits::new()?), None)?).await })
}

async fn until_settled(mut engine: Engine) -> Result<()> {
    let began = std::time::Instant::now();
    let mut survivors = Vec::new();
    while !engine.core().is_settled() {
        ensure!(
            began.elapsed() < TIME_LIMIT,
            "gave up after {} s: /proc or a file system does not answer",
            TIME_LIMIT.as_secs()
        );
        let answer = engine.wait(Duration::from_secs(1)).await;
        engine.turn(answer);
        for Event { detail, message, verdict, .. } in engine.take_events() {
            match (detail, verdict) {
                // A closed pipe must not stop the reaping half way.
                (Detail::ProcessKilled { .. }, Some(verdict)) => {
                    drop(writeln!(io::stdout(), "{message} (rule {}, {})", verdict.rule.number(), verdict.rule.name()))
                }
                (Detail::WorkloadReaped { unkillable, .. }, _) => survivors.extend(unkillable),
                (Detail::ReadTimedOut { .. } | Detail::GaveUp { .. }, _) => tracing::warn!("{message}"),
                _ => {}
            }
        }
    }
    ensure!(survivors.is_empty(), "these pids are stuck in the kernel or may not be signalled: {survivors:?}");
    Ok(())
}
