//! The only two things that procwarden does to a host: send signals, and remove throwaway profiles.

pub mod in_use;
pub mod mentions;
pub mod profile;
pub mod signal;
