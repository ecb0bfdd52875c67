//! A line of the log, and the few fields that a protocol's envelope needs from it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Deserialize;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// A JSON object.
    pub json: String,
    pub is_ecs: bool,
    pub id: String,
    pub action: String,
    pub host: String,
    pub time: SystemTime,
    pub is_alert: bool,
}

/// Both encodings at once: a log holds both after `format` has been changed.
#[derive(Deserialize)]
struct Head {
    #[serde(rename = "@timestamp")]
    timestamp: Option<String>,
    #[serde(alias = "metadata")]
    event: Identity,
    #[serde(alias = "device")]
    host: Host,
    time: Option<u64>,
    #[serde(default)]
    severity_id: u8,
}

#[derive(Deserialize)]
struct Identity {
    #[serde(alias = "uid")]
    id: String,
    #[serde(alias = "event_code")]
    action: String,
    kind: Option<String>,
}

#[derive(Deserialize)]
struct Host {
    name: String,
}

/// 9999-12-31T23:59:59.999Z, after which RFC 3339 has no spelling.
const LATEST_MILLIS: u64 = 253_402_300_799_999;

impl Record {
    /// `None` if the line is not an event.
    pub fn parse(line: &[u8]) -> Option<Record> {
        let json = str::from_utf8(line).ok()?.trim_ascii();
        let head: Head = serde_json::from_str(json.starts_with('{').then_some(json)?).ok()?;
        let time = match &head.timestamp {
            Some(timestamp) => humantime::parse_rfc3339(timestamp).ok()?,
            None => UNIX_EPOCH + Duration::from_millis(head.time.filter(|time| *time <= LATEST_MILLIS)?),
        };
        Some(Record {
            json: json.to_owned(),
            is_ecs: head.timestamp.is_some(),
            is_alert: head.event.kind.as_deref() == Some("alert") || head.severity_id > 1,
            id: head.event.id,
            action: head.event.action,
            host: head.host.name,
            time,
        })
    }
}
