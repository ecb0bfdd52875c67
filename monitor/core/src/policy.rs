//! What the core is told: by the configuration, by the way that procwarden was started, and by an earlier run.

use crate::catalogue::{Catalogue, Classifier};
use crate::prelude::*;

/// A reload replaces it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub idle_after: Duration,
    pub check_every: Duration,
    pub reconcile_every: Duration,
    pub zombie_after: Duration,
    pub close_wait_after: Duration,
    pub max_age: Option<Duration>,
    /// The core gives no order and asks for no removal. Nothing else records this: a change cancels every reap.
    pub dry_run: bool,
    pub log_every_process: bool,
    pub classifier: Arc<Classifier>,
}

impl Policy {
    pub fn with(classifier: Classifier) -> Policy {
        Policy {
            idle_after: Duration::from_hours(1),
            check_every: Duration::from_secs(10),
            reconcile_every: Duration::from_mins(5),
            zombie_after: Duration::from_secs(30),
            close_wait_after: Duration::from_secs(30),
            max_age: None,
            dry_run: false,
            log_every_process: false,
            classifier: Arc::new(classifier),
        }
    }

    pub fn catalogue(&self) -> &Catalogue {
        &self.classifier.catalogue
    }
}

/// Fixed for the life of the process.
#[derive(Clone, Debug, Serialize, Deserialize)]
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

/// What an earlier run left.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inheritance {
    pub contents: LedgerContents,
    /// Set if the ledger could not be read. Whatever started before then may have had a keep mark in it.
    pub marks_unknown_until: Option<Moment>,
}
