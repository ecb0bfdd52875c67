//! Reads back the fields of a line by which events are counted.

use serde::Deserialize;

#[derive(Deserialize)]
pub struct Mark {
    pub serial: u64,
    /// In an `events-lost` about a gap: the forwarder that missed `count` events.
    forwarder: Option<String>,
    count: Option<u64>,
}

/// ECS has the fields at the top, and OCSF under `unmapped`.
#[derive(Deserialize)]
struct Document {
    procwarden: Option<Mark>,
    unmapped: Option<Box<Document>>,
}

impl Mark {
    /// `None` for what is no event, or one of the first release.
    pub fn of(line: &[u8]) -> Option<Mark> {
        let document: Document = serde_json::from_slice(line).ok()?;
        let mark = document.procwarden.or_else(|| document.unmapped?.procwarden)?;
        // Counting on from it must not overflow.
        i64::try_from(mark.serial).is_ok().then_some(mark)
    }

    /// How many events this one says that `forwarder` has missed.
    pub fn missed_by(&self, forwarder: &str) -> u64 {
        self.count.filter(|_| self.forwarder.as_deref() == Some(forwarder)).unwrap_or(0)
    }
}
