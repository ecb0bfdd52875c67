//! The policy in virtual time, against a made-up kernel.

mod host;
mod preset;
mod simulation;
mod timing;
mod world;
