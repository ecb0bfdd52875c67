//! Real browsers under real launchers.

mod endings;
mod handoffs;
mod incidents;
mod orphans;
