//! The daemon's handle on the log, the forwarders and the metrics.

use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use monitor_core::domain::{Event, Gauges, Text};

use crate::report::forward::{Forwarders, Route};
use crate::report::health::Health;
use crate::report::log::Log;
use crate::report::metrics::{Metrics, Server};
use crate::report::settings::{Level, MetricsSettings, Settings};

const FLUSH_LIMIT: Duration = Duration::from_secs(3);
/// What is not delivered by then is delivered after the next start.
const FORWARD_LIMIT: Duration = Duration::from_secs(2);

pub struct Reporter {
    settings: Settings,
    state_dir: PathBuf,
    log: Log,
    forwarders: Arc<Forwarders>,
    metrics: Arc<Metrics>,
    server: Option<Server>,
}

impl Reporter {
    pub fn start(settings: &Settings, state_dir: &Path) -> anyhow::Result<Reporter> {
        settings.validate()?;
        let routes = Route::all(settings)?;
        let log = Log::start(&settings.log, state_dir)?;
        let forwarders = Arc::new(Forwarders::new(log.progress.clone()));
        let metrics = Arc::new(Metrics::new(forwarders.clone())?);
        let mut reporter = Reporter {
            settings: settings.clone(),
            state_dir: state_dir.to_owned(),
            log,
            forwarders,
            metrics,
            server: None,
        };
        reporter.serve(settings.metrics.as_ref())?;
        reporter.forwarders.follow(routes, state_dir)?;
        Ok(reporter)
    }

    /// Never waits for a disk or a collector.
    pub fn emit(&self, event: Event) {
        self.metrics.count(&event);
        if Level::of(&event.detail) <= self.settings.log.events {
            self.log.offer(event);
        }
    }

    pub fn serves_metrics(&self) -> bool {
        self.server.is_some()
    }

    /// Also tells the health route that the daemon's loop is turning.
    pub fn set_gauges(&self, gauges: Gauges, ledger_error: Option<Text>) {
        self.metrics.set_gauges(gauges, ledger_error);
    }

    /// Reopens the log and applies `settings`. After an error the old ones still hold, and the log is reopened all
    /// the same: logrotate has moved it, whatever is wrong with the configuration.
    pub fn reload(&mut self, settings: &Settings) -> anyhow::Result<()> {
        let outcome = self.apply(settings);
        self.log.reopen(&self.settings.log);
        outcome
    }

    fn apply(&mut self, settings: &Settings) -> anyhow::Result<()> {
        settings.validate()?;
        let routes = Route::all(settings)?;
        // This runs on the daemon's loop, and the disk that the log is on may be frozen.
        if settings.log.file() != self.settings.log.file() {
            Log::check(&settings.log)?;
        }
        if settings.metrics != self.settings.metrics
            && let Err(error) = self.serve(settings.metrics.as_ref())
        {
            self.serve(self.settings.metrics.clone().as_ref())?;
            return Err(error);
        }
        self.settings = settings.clone();
        self.forwarders.follow(routes, &self.state_dir)
    }

    fn serve(&mut self, wanted: Option<&MetricsSettings>) -> anyhow::Result<()> {
        // The new address may overlap the old one, which must be given up first.
        self.server = None;
        if let Some(wanted) = wanted {
            self.server = Some(Server::start(wanted.listen, self.metrics.clone())?);
        }
        Ok(())
    }

    pub fn health(&self) -> Health {
        // Whoever asks has another working directory.
        let path = self.settings.log.file().map_or_else(|| Ok("-".into()), path::absolute);
        Health { path: path.ok().map(|path| path.to_string_lossy().into_owned()), ..self.forwarders.health() }
    }

    /// Writes and delivers what is waiting, unless that takes too long.
    pub fn finish(self) {
        self.log.finish(Instant::now() + FLUSH_LIMIT);
        self.forwarders.finish(Instant::now() + FORWARD_LIMIT);
    }
}
