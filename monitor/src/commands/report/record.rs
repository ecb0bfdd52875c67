//! One event of a log, whichever schema it is in.

use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde_json::Value;

/// Where a schema keeps what the report needs, as JSON pointers.
struct Schema {
    action: &'static str,
    time: &'static str,
    id: &'static str,
    host: &'static str,
    boot: &'static str,
    program: &'static str,
    own_fields: &'static str,
}

const SCHEMAS: [Schema; 2] = [
    Schema {
        action: "/event/action",
        time: "/@timestamp",
        id: "/event/id",
        host: "/host/name",
        boot: "/host/boot/id",
        program: "/process/name",
        own_fields: "/procwarden",
    },
    Schema {
        action: "/metadata/event_code",
        time: "/time",
        id: "/metadata/uid",
        host: "/device/name",
        boot: "/device/boot_uid",
        program: "/evidences/0/process/name",
        own_fields: "/unmapped/procwarden",
    },
];

const NUMBERS: [&str; 6] = ["/rule", "/count", "/processes", "/memory_bytes", "/bytes", "/owner/pid"];

pub struct Record {
    pub time: SystemTime,
    document: Value,
    schema: &'static Schema,
}

impl Record {
    /// `None` unless the line is one of procwarden's events.
    pub fn parse(line: &[u8]) -> Option<Record> {
        let document: Value = serde_json::from_slice(line).ok()?;
        let schema = SCHEMAS.iter().find(|schema| document.pointer(schema.own_fields).is_some())?;
        let time = match document.pointer(schema.time)? {
            Value::String(text) => humantime::parse_rfc3339(text).ok()?,
            number => SystemTime::UNIX_EPOCH + Duration::from_millis(number.as_u64().filter(is_before_year_10000)?),
        };
        Some(Record { time, document, schema }).filter(|record| record.is_intact())
    }

    /// A tool that has turned numbers into text would otherwise make the figures wrong without a word.
    fn is_intact(&self) -> bool {
        let is_number_or_absent =
            |pointer: &&str| self.own::<Value>(pointer).as_ref().is_none_or(|value| value.is_u64() || value.is_null());
        !self.action().is_empty() && NUMBERS.iter().all(is_number_or_absent)
    }

    pub fn action(&self) -> &str {
        self.text(self.schema.action)
    }

    pub fn id(&self) -> &str {
        self.text(self.schema.id)
    }

    /// A workload's id is unique only within these.
    pub fn host_and_boot(&self) -> [&str; 2] {
        [self.text(self.schema.host), self.text(self.schema.boot)]
    }

    /// The name of the process that a finding is about.
    pub fn program(&self) -> &str {
        self.text(self.schema.program)
    }

    /// One of procwarden's own fields, by its pointer among them.
    pub fn own<T: DeserializeOwned>(&self, pointer: &str) -> Option<T> {
        T::deserialize(self.document.pointer(self.schema.own_fields)?.pointer(pointer)?).ok()
    }

    fn text(&self, pointer: &str) -> &str {
        self.document.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }
}

/// RFC 3339 cannot write a later time.
fn is_before_year_10000(milliseconds: &u64) -> bool {
    *milliseconds < 253_402_300_800_000
}
