//! Rules 16 to 18, and rule 13 for what only `procwarden leaks` looks at.

mod case;
mod forecast;
mod hand_offs;
mod members;
mod rulings;
mod table;
mod verdicts;

pub(crate) use self::case::Case;
pub(crate) use self::forecast::forecast;
pub use self::forecast::{left_by, prospective};
pub(crate) use self::hand_offs::{by_its_command, hand_off_of_workload};
pub(crate) use self::members::{Members, States, processes_below};
pub(crate) use self::verdicts::{Judged, judge};
