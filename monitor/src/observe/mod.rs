//! The ring buffer, procfs and the socket tables, read into the core's inputs.

mod btf;
pub mod cgroup;
mod channels;
pub mod checker;
pub mod descriptors;
pub mod directory;
mod display;
mod downloads;
pub mod examination;
pub mod exits;
pub mod family;
mod held;
pub mod inspector;
pub mod look;
mod measurement;
mod mounts;
mod pages;
pub mod probes;
pub mod process;
pub mod profile_search;
mod record;
pub mod roots;
pub mod sock_diag;
pub mod sweep;
pub mod traces;
mod waits;
