//! The daemon itself is killed, at the worst moments.

use std::fs;
use std::time::{Duration, Instant};

use procwarden_tests::{Browser, Daemon, Running, Signal, isolated, process, wait_until};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::Value;

use crate::{pair, random, size};

/// What the ledger says of the workload with this id.
fn record_of(daemon: &Daemon, id: &str) -> Option<Value> {
    let text = fs::read(daemon.setup.state_dir().join("ledger.json")).ok()?;
    let ledger: Value = serde_json::from_slice(&text).expect("the ledger is torn");
    ledger["workloads"].as_array()?.iter().find(|workload| workload["main"]["id"] == id).cloned()
}

fn wait_recorded(daemon: &Daemon, browser: &Running, is_throwaway: bool) {
    let members: Vec<String> = browser.pids().into_iter().map(process::id).collect();
    wait_until("the ledger to hold the browser", || {
        record_of(daemon, &process::id(browser.pid)).is_some_and(|record| {
            members.iter().all(|id| record["members"].as_array().unwrap().iter().any(|member| member == id))
                && record["throwaway"].is_null() != is_throwaway
        })
    });
}

/// A write past this offset in a file stops there, which leaves on disk what a kill in the middle of it would.
fn limit_file_size(daemon: &Daemon, bytes: u64) {
    let limit = Rlimit { current: Some(bytes), maximum: Some(bytes) };
    prlimit(Pid::from_raw(daemon.pid() as i32), Resource::Fsize, limit).unwrap();
}

#[test]
fn a_reap_that_a_crash_interrupts_is_finished_after_the_restart_and_no_innocent_dies() {
    isolated(|| {
        // Or the limit would end the daemon as soon as it logs, which is before it writes the ledger.
        let setup = Daemon::setup().behind(&["env", "--ignore-signal=XFSZ"]);
        let (mut daemon, mut random) = (setup.start(), random());
        let draft = daemon.setup.state_dir().join("ledger.json.new");
        let (bystanders_owner, bystander) = pair();
        let (mut orphans, mut condemned) = (Vec::new(), Vec::new());
        let mut torn_writes = 0;
        for round in 0..size(9, 100) {
            let (mut owner, orphan) = pair();
            // Its reap lasts five seconds.
            let stubborn = owner.open(&Browser::new().profile_worth_keeping().arg("--stand-in-note-signals"));
            let stubborn_id = process::id(stubborn.pid);
            wait_recorded(&daemon, &orphan, true);
            wait_recorded(&daemon, &stubborn, false);
            let is_condemned =
                |daemon: &Daemon| record_of(daemon, &stubborn_id).is_some_and(|it| it["state"] == "reaping");

            let cut = random.u64(1..1000);
            if round % 3 == 0 {
                limit_file_size(&daemon, cut);
            }
            process::signal(owner.pid, Signal::SIGKILL);
            match round % 3 {
                0 => wait_until("a write to be cut short", || fs::metadata(&draft).is_ok_and(|it| it.len() == cut)),
                1 => wait_until("the verdict to be recorded", || is_condemned(&daemon)),
                _ => {
                    let moment = Instant::now() + Duration::from_micros(random.u64(..2000));
                    while Instant::now() < moment {}
                }
            }
            daemon.kill();
            torn_writes += usize::from(draft.exists());
            if is_condemned(&daemon) {
                condemned.push(stubborn);
            }
            orphans.push(orphan);
            daemon = daemon.setup.start();
            assert!(!daemon.stderr().contains("damaged"), "{}", daemon.stderr());
            bystander.assert_untouched();
        }

        for browser in &condemned {
            browser.wait_gone();
            assert!(browser.profile.exists());
        }
        // A death that the daemon had not yet acted on is one that it never saw.
        let (spared, begun): (Vec<&Running>, Vec<&Running>) = orphans.iter().partition(|it| process::is_alive(it.pid));
        for browser in &begun {
            browser.wait_gone();
            wait_until("the profile's removal", || !browser.profile.exists());
        }
        for browser in &spared {
            browser.assert_untouched();
            assert_eq!(record_of(&daemon, &process::id(browser.pid)).unwrap()["state"], "detached");
        }
        println!(
            "{} crashes: {torn_writes} in a ledger write, {} before the first signal, {} in a recorded reap",
            orphans.len(),
            spared.len(),
            condemned.len()
        );
        assert!(torn_writes > 0);
        daemon.expect_spared(&bystander);
        bystanders_owner.kill();
        daemon.expect_reaped(&bystander, 7);
    });
}
