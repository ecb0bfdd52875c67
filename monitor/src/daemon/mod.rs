//! `procwarden run`: starting, the one loop, reloading and stopping.

mod engine;
mod heartbeat;
pub mod marks;
mod one_off;
mod source;
mod sweep;
mod tuning;

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use monitor_core::domain::{self, Detail, Event, LedgerContents, Moment, Text};
use monitor_core::{Core, Inheritance, Input, Mode};
use nix::sys::signal::{SIGHUP, SigSet};
use sd_notify::NotifyState;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc::Receiver;

pub use one_off::OneOff;
pub use sweep::{SweepOptions, sweep};

use crate::clock;
use crate::config::{Config, Overrides};
use crate::control::protocol::{Reply, Request};
use crate::control::server::{self, Answer, Call, Peer, Stored};
use crate::control::{self, DaemonState, Describer, History};
use crate::daemon::engine::Engine;
use crate::daemon::heartbeat::Heartbeat;
use crate::daemon::source::Source;
use crate::ledger::{self, Ledger};
use crate::observe::cgroup;
use crate::observe::exits::Exits;
use crate::observe::probes::Probes;
use crate::observe::process::own_id;
use crate::report::Reporter;

/// Ordinary records do not wake the loop, and still have to be in the log within a second.
const DRAIN_EVERY: Duration = Duration::from_millis(750);
/// For verdicts under way. What is left is finished after the next start.
const STOP_LIMIT: Duration = Duration::from_secs(1);

struct Daemon {
    engine: Engine,
    reporter: Reporter,
    history: History,
    config: Config,
    flags: Overrides,
    /// Why the probes did not load.
    degraded_because: Option<Text>,
    started: Option<Moment>,
    heartbeat: Heartbeat,
}

pub fn run(config_path: Option<PathBuf>, flags: Overrides) -> Result<()> {
    let config = load_config(config_path.as_deref(), &flags)?;
    let own = own_id()?;
    cgroup::enter_namespace_of_init();
    tuning::raise_limits();
    tuning::end_on_panic();
    runtime()?.block_on(async {
        // Loading takes a moment, and a signal during it should end as cleanly as any other.
        let signals =
            [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?];
        SigSet::from(SIGHUP).thread_unblock()?;
        let _lock = ledger::lock_state_dir(&config.state_dir)?;
        let (source, degraded_because) = open_source(&config)?;
        let (_socket, calls) = server::listen(&config.socket)?;
        let reporter = Reporter::start(&config.report, &config.state_dir)?;
        let ledger = Ledger::in_directory(&config.state_dir)?;
        let mode = Mode::daemon(own, degraded_because.is_none());
        let core = Core::new(config.policy.clone(), mode, inheritance(ledger.read_or_set_aside()), clock::now());
        let engine = Engine::new(core, source, Some(ledger))?;
        tuning::raise_priority();
        let mut daemon = Daemon {
            engine,
            reporter,
            history: History::default(),
            config,
            flags,
            degraded_because,
            started: None,
            heartbeat: Heartbeat::new(sd_notify::watchdog_enabled().is_some()),
        };
        daemon.serve(signals, calls).await;
        daemon.stop().await;
        Ok(())
    })
}

fn load_config(path: Option<&Path>, flags: &Overrides) -> Result<Config> {
    let (config, unreviewed) = Config::load_for_review(path, flags)?;
    unreviewed.log_warnings();
    Ok(config)
}

fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

fn open_source(config: &Config) -> Result<(Source, Option<Text>)> {
    match Probes::load(config.policy.catalogue()) {
        Ok(probes) => Ok((Source::Probes(Box::new(probes)), None)),
        Err(error) if config.require_ebpf => Err(error).context("eBPF is required"),
        Err(error) => {
            tracing::warn!("running degraded, on procfs and pidfds: {error:#}");
            Ok((Source::Pidfds(Exits::new()?), Some(Text::new(format!("{error:#}")))))
        }
    }
}

/// `contents` is None for a damaged ledger.
fn inheritance(contents: Option<LedgerContents>) -> Inheritance {
    Inheritance {
        marks_unknown_until: contents.is_none().then_some(Moment(u64::MAX)),
        contents: contents.unwrap_or_default(),
    }
}

fn notify(state: NotifyState<'_>) {
    let _ = sd_notify::notify(&[state]);
}

impl Daemon {
    async fn serve(&mut self, [mut terminate, mut interrupt, mut hangup]: [Signal; 3], mut calls: Receiver<Call>) {
        loop {
            tokio::select! {
                biased;
                _ = terminate.recv() => return,
                _ = interrupt.recv() => return,
                _ = hangup.recv(), if self.started.is_some() => {
                    self.reload();
                    self.turn(None);
                }
                Some(call) = calls.recv(), if self.started.is_some() => self.answer(call),
                answer = self.engine.wait(DRAIN_EVERY) => self.turn(answer),
            }
        }
    }

    fn answer(&mut self, Call { peer, request, reply }: Call) {
        let result = self.reply_to(peer, request);
        let is_keep = matches!(request, Request::Keep { .. });
        // A one-off sweep and the next start know of a mark only from the ledger.
        let stored = (is_keep && result.is_ok()).then(|| Box::pin(self.engine.next_save()) as Stored);
        // The server may have given up on the client.
        drop(reply.send(Answer { result, stored }));
        self.turn(None);
    }

    fn reply_to(&mut self, peer: Peer, request: Request) -> Result<Reply> {
        self.engine.catch_up();
        let describer = Describer::new(self.engine.core(), &self.history, peer, request, clock::now());
        if let Some((workload, command)) = control::authorize(&describer, request)? {
            if let Some(refusal) = self.engine.give(command).refusal {
                bail!(refusal);
            }
            return control::confirm(
                &Describer::new(self.engine.core(), &self.history, peer, request, clock::now()),
                workload,
            );
        }
        let daemon = DaemonState {
            started: self.started.unwrap_or_default(),
            degraded_because: self.degraded_because.clone(),
            log: self.reporter.health(),
            ledger_error: self.engine.ledger_error(),
            hung_reads: self.engine.workers.hung(),
        };
        control::answer(&describer, request, daemon)
    }

    fn turn(&mut self, answer: Option<Input>) {
        self.engine.turn(answer);
        if self.started.is_none() {
            if !self.engine.core().is_ready() {
                return;
            }
            self.announce_start();
        }
        for event in self.engine.take_events() {
            self.history.note(&event);
            self.reporter.emit(event);
        }
        self.heartbeat.after_turn(&mut self.engine, &self.reporter);
    }

    fn announce_start(&mut self) {
        self.started = Some(clock::now());
        let (processes, degraded) = (self.engine.core().host().tree.live_count(), self.degraded_because.is_some());
        let source = if degraded { domain::Source::Procfs } else { domain::Source::Ebpf };
        let message = format!(
            "watching {processes} processes {}",
            if degraded { "through procfs, degraded" } else { "through eBPF" }
        );
        self.emit(
            Detail::MonitorStarted { source, degraded, degraded_because: self.degraded_because.clone(), processes },
            &message,
        );
        notify(NotifyState::Ready);
    }

    fn emit(&self, detail: Detail, message: &str) {
        self.reporter
            .emit(Event { dry_run: self.config.policy.default.dry_run, ..Event::new(clock::now(), detail, message) });
    }

    fn reload(&mut self) {
        let reloaded = load_config(self.config.path.as_deref(), &self.flags)
            .and_then(|config| self.reporter.reload(&config.report).map(|()| config));
        let config = match reloaded {
            Ok(config) => config,
            Err(error) => {
                tracing::error!("the old settings stay in force: {error:#}");
                // logrotate sends the same signal, and the log has to be reopened all the same.
                return drop(self.reporter.reload(&self.config.report));
            }
        };
        if (&config.state_dir, &config.socket) != (&self.config.state_dir, &self.config.socket) {
            tracing::warn!("a new state_dir or socket takes effect at the next start");
        }
        if config.policy != self.config.policy {
            if let Some(probes) = self.engine.source.probes() {
                probes.expect(config.policy.catalogue());
            }
            let _ = self.engine.give(Input::Reload(Box::new(config.policy.clone())));
        }
        self.config = Config { state_dir: self.config.state_dir.clone(), socket: self.config.socket.clone(), ..config };
        // The metrics may be served only from now on.
        self.heartbeat.report_after_next_turn();
        tracing::info!("reloaded the settings and reopened the log");
    }

    async fn stop(mut self) {
        notify(NotifyState::Stopping);
        let deadline = Instant::now() + STOP_LIMIT;
        self.turn(None);
        while !self.engine.core().is_settled() && Instant::now() < deadline {
            let answer = self.engine.wait(Duration::from_millis(10)).await;
            self.turn(answer);
        }
        let stored = self.engine.next_save();
        if let Some(contents) = self.engine.core().ledger() {
            self.engine.save(contents);
        }
        if self.started.is_some() && !stored.await {
            tracing::warn!("the ledger was not written, so the next start may not know of the latest changes");
        }
        self.emit(Detail::MonitorStopped {}, "stopped; the workloads are left running");
        self.reporter.finish();
    }
}
