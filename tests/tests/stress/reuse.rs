//! Pids are handed out again as soon as they are free, while the daemon reaps.

use std::fs;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::time::Duration;

use procwarden_tests::load::Crowd;
use procwarden_tests::{Daemon, Launch, isolated, paths, process, wait_until};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::{pair, random, size};

/// The next process gets the lowest free pid. Before Linux 6.14, a small `pid_max` would bind the whole machine.
fn rewind_pids() {
    fs::write("/proc/sys/kernel/ns_last_pid", "1").unwrap();
}

fn hold(pid: u32) -> OwnedFd {
    pidfd_open(Pid::from_raw(pid as i32).unwrap(), PidfdFlags::empty()).unwrap()
}

#[test]
fn strangers_that_take_the_victims_pids_during_a_reap_are_spared() {
    isolated(|| {
        let (daemon, mut random) = (Daemon::start(), random());
        let twin = Launch::new([paths::stand_in("chrome_crashpad_handler").as_str(), "idle"]);
        let (rounds, mut reused) = (size(15, 500), 0);
        for _ in 0..rounds {
            rewind_pids();
            let (mut owner, browser) = pair();
            let id = process::id(browser.pid);
            let is_about_it = |event: &procwarden_tests::Event| event["procwarden.workload.id"] == id;
            daemon.wait("the browser's start", is_about_it);
            let (victims, crash_handler) = (browser.pids(), hold(browser.crash_handler));
            // A stranger that took a pid within the clock tick of its last holder's start would have the same id.
            let is_past_its_tick = |pid: &u32| process::age(*pid) >= Duration::from_millis(10);
            wait_until("the next clock tick", || victims.iter().all(is_past_its_tick));

            // One victim ends by itself, so that its pid is free while the daemon still means to signal it.
            let is_held_up = random.bool();
            if is_held_up {
                process::stop(daemon.pid());
            }
            owner.tell(&procwarden_tests::Order::Exit(1));
            std::thread::sleep(Duration::from_micros(random.u64(..1000)));
            let _ = pidfd_send_signal(&crash_handler, Signal::KILL);
            let mut strangers = Crowd::default();
            let mut take_the_lowest_pid = || {
                rewind_pids();
                strangers.add(&twin, Stdio::null()).id()
            };
            let mut taken: Vec<u32> = (0..random.usize(1..8)).map(|_| take_the_lowest_pid()).collect();
            process::signal(daemon.pid(), procwarden_tests::Signal::SIGCONT);
            taken.extend((0..8).map(|_| take_the_lowest_pid()));
            reused += victims.iter().filter(|pid| taken.contains(pid)).count();

            daemon.wait("the reap", |event| event.action() == "workload-reaped" && is_about_it(event));
            wait_until("the profile's removal", || !browser.profile.exists());
            let is_tagged = |pid| process::words(pid).iter().any(|word| word.starts_with("--stand-in-tag="));
            wait_until("the end of every victim", || process::find(is_tagged).is_empty());
            strangers.assert_alive();
        }
        println!("in {rounds} reaps, strangers took {reused} victims' pids");
        assert!(reused > 0);
    });
}
