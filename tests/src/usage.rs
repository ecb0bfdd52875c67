//! What a process costs.

use std::fs;
use std::time::Duration;

use nix::time::ClockId;
use nix::unistd::Pid;

/// Of all its threads, past and present.
pub fn cpu_time(pid: u32) -> Duration {
    ClockId::pid_cpu_clock_id(Pid::from_raw(pid as i32)).and_then(ClockId::now).expect("the process is gone").into()
}

/// The value of `name` in a procfs file of `name: value` lines, without its unit.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next())
}

/// A number from `/proc/PID/status`. Sizes are in KiB.
pub fn status(pid: u32, name: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{pid}/status")).expect("the process is gone");
    field(&text, name).unwrap_or_else(|| panic!("process {pid} has no {name}")).parse().unwrap()
}

/// Heap and stacks: all but the mapped files and the ring buffer.
pub fn private_kib(pid: u32) -> u64 {
    status(pid, "RssAnon") + status(pid, "VmSwap")
}

/// What each descriptor refers to.
pub fn descriptors(pid: u32) -> Vec<String> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).expect("the process is gone").flatten();
    entries.filter_map(|entry| Some(fs::read_link(entry.path()).ok()?.display().to_string())).collect()
}
