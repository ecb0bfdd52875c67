//! The core in virtual time, against a made-up kernel.

#![expect(dead_code, reason = "the made-up kernel also keeps what a simulation needs")]

mod driver;
mod listeners;
mod preset;
mod procfs;
mod replay;
mod timing;
mod verdicts;
mod world;
