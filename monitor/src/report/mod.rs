//! The encodings of an event, and the places that it is written to.

mod encode;
mod fingerprint;
mod forward;
pub mod health;
mod log;
mod metrics;
pub mod problems;
mod reporter;
#[cfg(test)]
mod samples;
mod settings;

pub use health::Health;
pub use log::rotated;
pub use reporter::Reporter;
pub use settings::{Format, ForwardSettings, Level, LogSettings, MetricsSettings, Settings};
