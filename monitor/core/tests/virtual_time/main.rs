//! The core in virtual time, against a made-up kernel.

mod daemons;
mod limits;
mod listeners;
mod preset;
mod procfs;
mod replay;
mod runner;
mod simulation;
mod timing;
mod verdicts;
mod world;
