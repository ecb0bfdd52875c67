//! The harness of the black-box tests.
//!
//! A test wraps its body in [`isolated`], starts a [`Daemon`], sets a scene with [`Puppet`]s and [`Browser`]s, and
//! reads the daemon's log as [`Event`]s. Every function panics with an explanation when it cannot do its job.

mod browser;
mod cgroup;
pub mod chromium;
pub mod container;
mod daemon;
mod dead_mount;
mod disk;
pub mod doctor;
pub mod etc;
mod event;
mod farm;
mod isolation;
pub mod load;
pub mod orders;
pub mod paths;
pub mod process;
pub mod project;
mod puppet;
pub mod scene;
pub mod script;
pub mod site;
pub mod usage;
mod wait;

pub use browser::{Browser, Running};
pub use cgroup::Cgroup;
pub use daemon::{Daemon, Setup, procwarden};
pub use dead_mount::DeadMount;
pub use disk::Disk;
pub use event::Event;
pub use farm::Farm;
pub use isolation::{again_in_isolation, assert_disposable_machine, assert_isolated, isolated};
pub use nix::sys::signal::Signal;
pub use orders::{Group, Launch, Order};
pub use puppet::Puppet;
pub use wait::{meanwhile, patience, wait_for, wait_until};
