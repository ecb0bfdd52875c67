//! Signals, numbered as on x86-64 and arm64.

use crate::prelude::*;

const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP \
                     TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
/// ILL, TRAP, ABRT, BUS, FPE, SEGV and SYS.
pub const FAULT_SIGNALS: [u8; 7] = [4, 5, 6, 7, 8, 11, 31];
/// INT, QUIT and TERM.
pub const STOP_SIGNALS: [u8; 3] = [2, 3, 15];
pub const SIGHUP: u8 = 1;
pub const SIGPIPE: u8 = 13;
pub const SIGKILL: u8 = Signal::Kill as u8;

/// Those that procwarden sends. SIGCONT follows the first two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signal {
    #[serde(rename = "SIGINT")]
    Interrupt = 2,
    #[default]
    #[serde(rename = "SIGTERM")]
    Terminate = 15,
    #[serde(rename = "SIGKILL")]
    Kill = 9,
}

pub fn signal_name(number: u8) -> String {
    let name = number.checked_sub(1).and_then(|index| NAMES.split(' ').nth(index.into()));
    name.map_or_else(|| format!("signal {number}"), |name| format!("SIG{name}"))
}
