//! How processes, ports and instants are named.

use core::ops::Add;
use core::str::FromStr;

use crate::prelude::*;

/// procfs gives start times in `USER_HZ`, which is 100 on every architecture that the probes run on.
const NANOS_PER_TICK: u64 = 10_000_000;

/// An instant on `CLOCK_BOOTTIME`, in nanoseconds. Setting the wall clock does not move it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(pub u64);

impl Moment {
    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Moment) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Moment {
    type Output = Moment;

    fn add(self, span: Duration) -> Moment {
        Moment(self.0.saturating_add(u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)))
    }
}

/// A thread group: its pid as the daemon's namespace sees it, and its start in clock ticks since boot.
/// Written `PID-TICKS`. A workload has the id of its main process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessId {
    pub pid: u32,
    pub start_ticks: u64,
}

impl ProcessId {
    pub const MIN: ProcessId = ProcessId { pid: 0, start_ticks: 0 };
    pub const MAX: ProcessId = ProcessId { pid: u32::MAX, start_ticks: u64::MAX };

    /// Cuts the kernel's `start_boottime` to ticks as procfs does, so that both sources give one id.
    pub fn from_boot_nanos(pid: u32, start_nanos: u64) -> ProcessId {
        ProcessId { pid, start_ticks: start_nanos / NANOS_PER_TICK }
    }

    pub fn started(self) -> Moment {
        Moment(self.start_ticks.saturating_mul(NANOS_PER_TICK))
    }
}

impl fmt::Display for ProcessId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.pid, self.start_ticks)
    }
}

impl FromStr for ProcessId {
    type Err = String;

    fn from_str(text: &str) -> Result<ProcessId, String> {
        text.split_once('-')
            .and_then(|(pid, ticks)| Some(ProcessId { pid: pid.parse().ok()?, start_ticks: ticks.parse().ok()? }))
            .ok_or_else(|| format!("{text:?} is not an id; one looks like 4242-1937705"))
    }
}

impl Serialize for ProcessId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for ProcessId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<ProcessId, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// A TCP port in a network namespace, which is named by its inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Port {
    pub namespace: u32,
    pub number: u16,
}
