//! What passes between the core and whatever drives it.

mod check;
mod input;
mod inspection;
mod orphans;
mod output;

pub use self::{check::*, input::*, inspection::*, orphans::*, output::*};
