//! One typed event, its redaction, its encodings, and the places it is written to.

mod encode;
pub mod event;
mod forward;
pub mod health;
mod log;
mod metrics;
pub mod redact;
mod reporter;
#[cfg(test)]
mod samples;
mod settings;
pub mod sync;
pub mod verdict;

pub use health::Health;
pub use reporter::Reporter;
pub use settings::{Format, ForwardSettings, LogSettings, MetricsSettings, Settings};

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
