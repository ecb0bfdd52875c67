//! Kills orphaned automated browsers the instant their owner dies.

mod act;
mod cli;
mod clock;
mod commands;
mod config;
mod control;
mod daemon;
#[cfg(test)]
mod fuzz;
mod ledger;
mod model;
mod observe;
mod policy;
mod report;

pub use cli::main;
