//! Kills orphaned automated browsers the instant their owner dies.

mod clock;
mod model;
mod report;
