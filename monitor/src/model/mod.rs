//! What is known about processes and workloads. No I/O and no clock.

pub mod catalogue;
pub mod identity;
pub mod image;
pub mod inspection;
pub mod launch;
pub mod observation;
pub mod preset;
pub mod profile;
pub mod program;
pub mod pulse;
pub mod role;
pub mod survey;
pub mod table;
pub mod visits;
pub mod workload;
