//! Version 1 of the ledger. A field may be added with a default. Any other change needs a new version and a migration.

use serde::{Deserialize, Serialize};

use crate::model::identity::{Moment, ProcessId};
use crate::model::inspection::Throwaway;
use crate::model::launch::Launch;
use crate::model::workload::State;
use crate::report::redact::Text;
use crate::report::verdict::{Death, Party, Verdict};

pub const VERSION: u32 = 1;

/// Pids and start times mean something only within one boot and one PID namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub version: u32,
    pub boot_id: String,
    pub pid_namespace: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    /// Also the marked processes that are not workloads under the present config.
    pub workloads: Vec<SavedWorkload>,
    pub litter: Vec<SavedLitter>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedWorkload {
    pub main: Party,
    pub uid: u32,
    /// Of its entry in the catalogue.
    pub name: String,
    pub started: Moment,
    pub members: Vec<ProcessId>,
    pub launch: Launch,
    pub state: State,
    pub verdict: Option<Verdict>,
    pub death: Option<Death>,
    pub kept: bool,
    pub maybe_kept: bool,
    pub keep_mark: bool,
    pub headless: bool,
    pub throwaway: Option<Throwaway>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub launchers: Vec<ProcessId>,
    /// It matches `protect`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub protected: bool,
}

impl SavedWorkload {
    pub fn is_kept(&self) -> bool {
        self.kept || self.maybe_kept || self.keep_mark
    }
}

/// A profile that waits for removal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedLitter {
    pub main: Party,
    pub name: Text,
    pub owner: Option<Party>,
    pub throwaway: Throwaway,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub makers: Vec<ProcessId>,
}
