//! Kills orphaned automated browsers the instant their owner dies.

mod clock;
mod control;
mod model;
mod report;
