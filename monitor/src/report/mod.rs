//! One typed event, its redaction, its encodings, and the places it is written to.

pub mod event;
pub mod redact;
pub mod verdict;
