//! The daemon's handle on the log, the forwarders and the metrics.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::report::event::{Event, Gauges};
use crate::report::health::Health;
use crate::report::log::Log;
use crate::report::settings::Settings;
use crate::report::sync::lock;

const FLUSH_LIMIT: Duration = Duration::from_secs(3);

pub struct Reporter {
    settings: Settings,
    log: Log,
    dropped: AtomicU64,
}

impl Reporter {
    pub fn start(settings: &Settings, _state_dir: &Path) -> anyhow::Result<Reporter> {
        settings.validate()?;
        Ok(Reporter { settings: settings.clone(), log: Log::start(&settings.log)?, dropped: AtomicU64::new(0) })
    }

    /// Never waits for a disk or a collector.
    pub fn emit(&self, event: Event) {
        if event.detail.level() <= self.settings.log.events && !self.log.offer(event) {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn set_gauges(&self, _gauges: Gauges) {}

    /// Reopens the log and applies `settings`. After an error the old ones still hold.
    pub fn reload(&mut self, settings: &Settings) -> anyhow::Result<()> {
        settings.validate()?;
        Log::check(&settings.log)?;
        self.log.reopen(&settings.log);
        self.settings = settings.clone();
        Ok(())
    }

    pub fn health(&self) -> Health {
        Health {
            dropped_events: self.dropped.load(Ordering::Relaxed),
            write_error: lock(&self.log.progress.error).clone(),
            forwarders: Vec::new(),
        }
    }

    /// Writes what is waiting, unless that takes too long.
    pub fn finish(self) {
        self.log.finish(Instant::now() + FLUSH_LIMIT);
    }
}
