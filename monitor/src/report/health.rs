//! How reporting itself is doing, for `status` and the health route.

use monitor_core::domain::Text;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    /// The log's absolute path, or `-` for standard output. The first release did not say.
    #[serde(default)]
    pub path: Option<String>,
    /// Events that could not be written to the log, since the start.
    pub dropped_events: u64,
    /// Why the log cannot be written. Absent while it can.
    pub write_error: Option<Text>,
    pub forwarders: Vec<ForwarderHealth>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForwarderHealth {
    pub name: Text,
    /// Of a webhook, only the scheme, the host and the port.
    pub endpoint: Text,
    pub state: ForwarderState,
    /// How much of the log the collector has yet to take.
    pub lag_bytes: u64,
    /// A webhook's summary counts as all the events that it sums up.
    pub delivered_events: u64,
    /// Events that the collector will never take, and that were passed over.
    pub refused_events: u64,
    /// How often events were gone from the log before the forwarder got to them.
    pub gaps: u64,
    /// The events in those gaps.
    #[serde(default)]
    pub missed_events: u64,
    /// Why the last attempt failed. Absent once one succeeds.
    pub error: Option<Text>,
    /// Why its position cannot be stored.
    pub position_error: Option<Text>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ForwarderState {
    #[default]
    Delivering,
    Retrying,
    CircuitOpen,
}
