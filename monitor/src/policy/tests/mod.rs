//! The policy in virtual time, against a made-up kernel.

mod host;
mod listeners;
mod preset;
mod second_thoughts;
mod simulation;
mod timing;
mod world;
