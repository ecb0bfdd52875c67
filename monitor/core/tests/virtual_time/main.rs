//! The core in virtual time, against a made-up kernel.

mod conduct;
mod daemons;
mod limits;
mod listeners;
mod looks;
mod orphans;
mod preset;
mod procfs;
mod replay;
mod runner;
mod simulation;
mod timing;
mod verdicts;
mod world;
