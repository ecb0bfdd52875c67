//! Ends the browsers, servers, workers and jobs that agents, scrapers and CI leave behind.

mod act;
mod cli;
mod clock;
mod commands;
mod config;
mod control;
mod daemon;
mod host_name;
mod ledger;
mod observe;
mod report;
mod slow;
mod sync;
mod users;
mod writes;

pub use cli::main;

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
