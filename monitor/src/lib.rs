//! Kills orphaned automated browsers the instant their owner dies.

mod act;
mod cli;
mod clock;
mod commands;
mod config;
mod control;
mod daemon;
mod ledger;
mod model;
mod observe;
mod policy;
mod report;

pub use cli::main;
