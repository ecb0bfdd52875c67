//! The core in virtual time, against a made-up kernel.

mod driver;
mod listeners;
mod preset;
mod procfs;
mod replay;
mod simulation;
mod timing;
mod verdicts;
mod world;
