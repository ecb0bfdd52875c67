//! Follows the log file to collectors, at least once. Each forwarder has a thread, and none can hold up the log.

mod batches;
mod bulk;
mod cursor;
mod follower;
mod gaps;
mod hec;
mod http;
mod part;
mod parts;
mod record;
mod retry;
mod shared;
mod sink;
mod syslog;
#[cfg(test)]
mod tests;
mod tls;
mod webhook;
mod worker;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Instant;

use anyhow::{Context, ensure};
use monitor_core::domain::Text;

use self::batches::Batches;
use self::shared::Shared;
use self::worker::Delivery;
use crate::report::health::Health;
use crate::report::log::Progress;
use crate::report::settings::{ForwardSettings, Protocol, Settings};
use crate::sync::{self, lock};

/// A log, and a collector to send it to.
pub struct Route {
    name: String,
    /// As much of the URL as may be shown.
    endpoint: Text,
    log: PathBuf,
    delivery: Box<dyn Delivery>,
}

impl Route {
    /// Reads tokens, URLs and certificates, and connects to nothing.
    pub fn all(settings: &Settings) -> anyhow::Result<Vec<Route>> {
        let Some(log) = settings.log.file() else { return Ok(Vec::new()) };
        let route = |forward: &ForwardSettings| {
            Route::new(forward, log).with_context(|| format!("cannot set up the forwarder {}", forward.name()))
        };
        settings.forward.iter().map(route).collect()
    }

    fn new(settings: &ForwardSettings, log: &Path) -> anyhow::Result<Route> {
        ensure!(
            !fs::metadata(log).is_ok_and(|found| !found.is_file()),
            "the log {} cannot be read back: set `path` in [log] to a regular file",
            log.display()
        );
        let url = settings.url()?;
        let delivery: Box<dyn Delivery> = match settings.kind {
            Protocol::Syslog => Box::new(Batches::to(syslog::Syslog::new(settings, &url)?)),
            Protocol::SplunkHec => Box::new(Batches::to(hec::Hec::new(settings, &url)?)),
            Protocol::Elasticsearch => Box::new(Batches::to(bulk::Bulk::new(settings, &url)?)),
            Protocol::Webhook => Box::new(webhook::Webhook::new(settings, &url)?),
        };
        let endpoint = Text::new(if settings.kind == Protocol::Webhook { url.origin() } else { url.0.to_string() });
        Ok(Route { name: settings.name().to_owned(), endpoint, log: log.to_owned(), delivery })
    }
}

struct Running {
    name: String,
    shared: Arc<Shared>,
    thread: JoinHandle<()>,
}

pub struct Forwarders {
    log: Arc<Progress>,
    running: Mutex<Vec<Running>>,
}

impl Forwarders {
    pub fn new(log: Arc<Progress>) -> Forwarders {
        Forwarders { log, running: Mutex::default() }
    }

    /// Starts, redirects and stops forwarders so that there is one for each route. It waits for none of them.
    pub fn follow(&self, routes: Vec<Route>, state_dir: &Path) -> anyhow::Result<()> {
        let mut running = lock(&self.running);
        let is_unwanted = |old: &mut Running| routes.iter().all(|route| route.name != old.name);
        for unwanted in running.extract_if(.., is_unwanted) {
            unwanted.shared.order(|orders| orders.abandon = true);
        }
        for route in routes {
            if let Some(old) = running.iter().find(|old| old.name == route.name) {
                old.shared.order(|orders| orders.route = Some(route));
                continue;
            }
            let name = route.name.clone();
            let position_file = state_dir.join(format!("forward-{name}.json"));
            let shared = Arc::new(Shared::new(&route, self.log.clone()));
            let own = shared.clone();
            let thread = sync::spawn("forward", move || worker::run(route, position_file, own))?;
            running.push(Running { name, shared, thread });
        }
        Ok(())
    }

    /// Of the forwarders and of the log that they follow. It does no I/O.
    pub fn health(&self) -> Health {
        Health {
            dropped_events: self.log.dropped_events(),
            write_error: self.log.write_error(),
            forwarders: lock(&self.running).iter().map(|one| one.shared.health()).collect(),
            ..Health::default()
        }
    }

    /// Lets each deliver what it can by the deadline.
    pub fn finish(&self, deadline: Instant) {
        let running = std::mem::take(&mut *lock(&self.running));
        for one in &running {
            one.shared.order(|orders| orders.finish = true);
        }
        for one in &running {
            sync::wait_for_end(&one.thread, deadline);
        }
    }
}
