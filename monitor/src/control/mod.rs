//! The local socket through which the commands talk to the daemon.

pub mod protocol;
pub mod server;
