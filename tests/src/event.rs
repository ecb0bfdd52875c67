//! A line of the daemon's log.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use serde_json::Value;

/// Index it by a dotted field name: `event["process.parent.pid"]`. A missing field is null.
#[derive(Clone)]
pub struct Event(pub Arc<Value>);

impl Event {
    #[track_caller]
    pub fn parse(line: &str) -> Event {
        Event(Arc::new(serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in the log line {line}"))))
    }

    pub fn action(&self) -> &str {
        self.text("event.action")
    }

    pub fn is(&self, action: &str, pid: u32) -> bool {
        self.action() == action && self["process.pid"] == pid
    }

    pub fn time(&self) -> SystemTime {
        humantime::parse_rfc3339(self.text("@timestamp")).expect("a timestamp")
    }

    pub fn pid(&self) -> u32 {
        self.number("process.pid") as u32
    }

    /// The pid of the workload's main process.
    pub fn workload(&self) -> Option<u32> {
        self["procwarden.workload.id"].as_str()?.split_once('-')?.0.parse().ok()
    }

    #[track_caller]
    pub fn rule(&self) -> u64 {
        self.number("procwarden.rule")
    }

    /// The verdict's piece of evidence of this kind, such as `no-client`.
    #[track_caller]
    pub fn evidence(&self, fact: &str) -> &Value {
        let found = self["procwarden.evidence"].as_array().and_then(|all| all.iter().find(|one| one["fact"] == fact));
        found.unwrap_or_else(|| panic!("no evidence {fact:?} in {self:?}"))
    }

    #[track_caller]
    pub fn text(&self, field: &str) -> &str {
        self[field].as_str().unwrap_or_else(|| panic!("no text {field} in {self:?}"))
    }

    #[track_caller]
    pub fn number(&self, field: &str) -> u64 {
        self[field].as_u64().unwrap_or_else(|| panic!("no number {field} in {self:?}"))
    }
}

impl std::ops::Index<&str> for Event {
    type Output = Value;

    fn index(&self, field: &str) -> &Value {
        field.split('.').fold(&self.0, |value, key| &value[key])
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.0)
    }
}
