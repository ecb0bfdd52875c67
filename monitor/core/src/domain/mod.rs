//! The plain values that every other part speaks in.

mod event;
mod identity;
mod launch;
mod ledger;
mod origin;
mod profile;
mod signal;
mod text;
mod verdict;

pub use self::{event::*, identity::*, launch::*, ledger::*, origin::*, profile::*, signal::*, text::*, verdict::*};
