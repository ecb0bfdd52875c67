//! The harness of the black-box tests.
//!
//! A test wraps its body in [`isolated`], starts a [`Daemon`], sets a scene with [`Puppet`]s and [`Browser`]s, and
//! reads the daemon's log as [`Event`]s. Every function panics with an explanation when it cannot do its job.

mod browser;
mod daemon;
mod event;
mod isolation;
pub mod orders;
pub mod paths;
pub mod process;
mod puppet;
mod wait;

pub use browser::{Browser, Running};
pub use daemon::{Daemon, Setup, procwarden};
pub use event::Event;
pub use isolation::{assert_isolated, isolated};
pub use nix::sys::signal::Signal;
pub use orders::{Group, Launch, Order};
pub use puppet::Puppet;
pub use wait::{patience, wait_for, wait_until};
