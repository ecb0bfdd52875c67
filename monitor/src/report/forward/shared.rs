//! How the daemon steers a forwarder's thread, and learns how it is doing.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use monitor_core::domain::Text;

use super::Route;
use crate::report::health::ForwarderHealth;
use crate::report::log::Progress;
use crate::sync::{lock, wait_while};

#[derive(Default)]
pub struct Orders {
    pub route: Option<Route>,
    /// Deliver what there is, then end.
    pub finish: bool,
    /// End without sending more.
    pub abandon: bool,
}

/// What a forwarder's thread shares with the daemon. No lock here is held across I/O.
pub struct Shared {
    pub log: Arc<Progress>,
    orders: Mutex<Orders>,
    /// With how much the log had written when the lag was measured.
    health: Mutex<(ForwarderHealth, u64)>,
}

impl Shared {
    pub fn new(route: &Route, log: Arc<Progress>) -> Shared {
        let health =
            ForwarderHealth { name: Text::new(&route.name), endpoint: route.endpoint.clone(), ..Default::default() };
        Shared { log, orders: Mutex::default(), health: Mutex::new((health, 0)) }
    }

    pub fn order(&self, change: impl FnOnce(&mut Orders)) {
        change(&mut lock(&self.orders));
        // Taking the lock puts this either before the thread looks at its orders, or after it has begun to wait.
        drop(lock(&self.log.written));
        self.log.changed.notify_all();
    }

    pub fn take_orders(&self) -> Orders {
        std::mem::take(&mut *lock(&self.orders))
    }

    pub fn has_new_route(&self) -> bool {
        lock(&self.orders).route.is_some()
    }

    /// The lag grows with the log even while the thread is stuck in a request.
    pub fn health(&self) -> ForwarderHealth {
        let (mut health, measured_at) = lock(&self.health).clone();
        health.lag_bytes += self.written() - measured_at;
        health
    }

    pub fn written(&self) -> u64 {
        *lock(&self.log.written)
    }

    pub fn update(&self, change: impl FnOnce(&mut ForwarderHealth)) {
        change(&mut lock(&self.health).0);
    }

    /// `written` is from before the lag was measured.
    pub fn set_lag(&self, lag: u64, written: u64) {
        let mut health = lock(&self.health);
        health.0.lag_bytes = lag;
        health.1 = written;
    }

    /// Ends early at an order, and when the log has written more than `seen`. True in the second case.
    pub fn wait(&self, seen: Option<u64>, limit: Option<Duration>) -> bool {
        let has_grown = |written: u64| seen.is_some_and(|seen| written > seen);
        let written = wait_while(&self.log.changed, lock(&self.log.written), limit, |written| {
            let orders = lock(&self.orders);
            !(has_grown(*written) || orders.route.is_some() || orders.finish || orders.abandon)
        });
        has_grown(*written)
    }
}
