//! What the policy is told: by the configuration, and by the way that procwarden was started.

use std::time::Duration;

use crate::model::identity::ProcessId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub idle_after: Duration,
    pub check_every: Duration,
    pub reconcile_every: Duration,
    pub zombie_after: Duration,
    pub close_wait_after: Duration,
    pub max_age: Option<Duration>,
    pub dry_run: bool,
    pub log_every_process: bool,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            idle_after: Duration::from_hours(1),
            check_every: Duration::from_secs(10),
            reconcile_every: Duration::from_mins(5),
            zombie_after: Duration::from_secs(30),
            close_wait_after: Duration::from_secs(30),
            max_age: None,
            dry_run: false,
            log_every_process: false,
        }
    }
}

/// Fixed for the life of the process.
#[derive(Clone, Debug)]
pub struct Mode {
    pub own: ProcessId,
    pub with_probes: bool,
    /// `procwarden sweep`: judge what is there, and look for nothing that takes time to show.
    pub one_off: bool,
    pub reap_suspected: bool,
    pub protected_pids: Vec<u32>,
}

impl Mode {
    pub fn daemon(own: ProcessId, with_probes: bool) -> Mode {
        Mode { own, with_probes, one_off: false, reap_suspected: false, protected_pids: Vec::new() }
    }
}
