//! The local socket through which the commands talk to the daemon.

mod answer;
pub mod client;
mod describe;
mod history;
pub mod protocol;
pub mod server;
pub mod view;

pub use answer::{DaemonState, answer, authorize, confirm};
pub use describe::Describer;
pub use history::History;
