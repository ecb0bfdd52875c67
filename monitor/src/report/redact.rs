//! The one place where other processes' bytes become text that may be shown or stored.

use serde::{Deserialize, Serialize};

/// Valid UTF-8 with no control character and no credential.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Text(String);

/// An executable and its arguments, redacted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    pub executable: Text,
    pub args: Vec<Text>,
    /// Some arguments are missing from the end.
    pub truncated: bool,
}
