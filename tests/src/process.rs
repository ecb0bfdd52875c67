//! The processes of the test's namespace, as procfs shows them.

use std::fs;
use std::time::Duration;

use nix::time::ClockId;
use nix::unistd::Pid;

use crate::{Launch, Signal, assert_isolated, wait_until};

/// Starts a child that a thread waits for, so that it never lingers as a zombie.
pub fn spawn(launch: &Launch) -> u32 {
    assert_isolated();
    let mut child = launch.command().spawn().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", launch.argv));
    let pid = child.id();
    std::thread::spawn(move || child.wait());
    pid
}

/// Runs a program to its successful end, and returns what it printed.
#[track_caller]
pub fn run(launch: &Launch) -> String {
    assert_isolated();
    let output = launch.command().output().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", launch.argv));
    assert!(output.status.success(), "{:?} failed: {output:?}", launch.argv);
    String::from_utf8_lossy(&output.stdout).into_owned()
}

#[track_caller]
pub fn signal(pid: u32, signal: Signal) {
    assert_isolated();
    nix::sys::signal::kill(Pid::from_raw(pid as i32), signal).expect("the process to signal is gone");
}

/// Field `number` of `/proc/PID/stat`, counted as in proc(5), from 3 on.
pub fn stat_field(pid: u32, number: usize) -> Option<String> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(number - 3).map(str::to_owned)
}

pub fn state(pid: u32) -> Option<char> {
    stat_field(pid, 3)?.chars().next()
}

pub fn parent(pid: u32) -> Option<u32> {
    stat_field(pid, 4)?.parse().ok()
}

/// As the log writes it: the pid and the start time in clock ticks.
pub fn id(pid: u32) -> String {
    format!("{pid}-{}", stat_field(pid, 22).expect("the process is gone"))
}

pub fn age(pid: u32) -> Duration {
    let started = Duration::from_millis(10 * stat_field(pid, 22).unwrap().parse::<u64>().unwrap());
    Duration::from(ClockId::CLOCK_BOOTTIME.now().unwrap()).saturating_sub(started)
}

pub fn wait_to_age(pid: u32, wanted: Duration) {
    wait_until("the process to age", || age(pid) > wanted);
}

/// A zombie is not alive, unless it is a main thread that others have outlived.
pub fn is_alive(pid: u32) -> bool {
    match state(pid) {
        None | Some('X') => false,
        Some('Z') => stat_field(pid, 20).is_some_and(|threads| threads != "1" && threads != "0"),
        Some(_) => true,
    }
}

/// The base name of the executable; empty for a dead process.
pub fn name(pid: u32) -> String {
    let path = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    path.file_name().unwrap_or_default().to_string_lossy().trim_end_matches(" (deleted)").to_owned()
}

/// Split at spaces too, since Chromium's helpers join their arguments.
pub fn words(pid: u32) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator(['\0', ' ']).map(str::to_owned).collect()
}

/// The live processes that `wanted` accepts, by ascending pid.
pub fn find(wanted: impl Fn(u32) -> bool) -> Vec<u32> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let mut pids: Vec<u32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    pids.retain(|&pid| wanted(pid) && is_alive(pid));
    pids.sort_unstable();
    pids
}

/// A line for each live process, with where it waits in the kernel.
pub fn listing() -> String {
    let line = |pid: u32| {
        let waits_in = fs::read_to_string(format!("/proc/{pid}/wchan")).unwrap_or_default();
        format!("{pid} of {:?}, {:?} in {waits_in}: {:.100}\n", parent(pid), state(pid), words(pid).join(" "))
    };
    find(|_| true).into_iter().take(40).map(line).collect()
}

#[track_caller]
pub fn wait_gone(pids: &[u32]) {
    wait_until(&format!("the end of {pids:?}"), || !pids.iter().any(|&pid| is_alive(pid)));
}

/// Puts its threads, and what they start, ahead of whatever else competes for the cores.
pub fn favour(pid: u32) {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    for thread in threads.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        let _ = rustix::process::setpriority_process(rustix::process::Pid::from_raw(thread), -15);
    }
    // The scheduler may share the cores between sessions first. Session 0 lies outside the test's namespace.
    if stat_field(pid, 6).is_some_and(|session| session != "0") {
        let _ = fs::write(format!("/proc/{pid}/autogroup"), "-15");
    }
}

/// Sends SIGSTOP, and returns when it has taken effect.
pub fn stop(pid: u32) {
    signal(pid, Signal::SIGSTOP);
    wait_until("the process to stop", || state(pid) == Some('T'));
}
