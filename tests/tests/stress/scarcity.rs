//! Many owners die at once, and the daemon is short of descriptors.

use std::time::Instant;

use procwarden_tests::{Daemon, Puppet, Running, Signal, isolated, process, usage, wait_until};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::{pair, size};

/// Kills this many owners at once, and a few more whose browsers have another client.
fn massacre(daemon: &Daemon, count: usize) {
    let mut client = Puppet::start("client");
    let doomed: Vec<(Puppet, Running)> = (0..count).map(|_| pair()).collect();
    let shared: Vec<(Puppet, Running)> = (0..count / 10).map(|_| pair()).collect();
    shared.iter().for_each(|(_, browser)| client.connect(browser.port));
    let (_owner, in_use) = pair();
    daemon.barrier();

    let began = Instant::now();
    shared.iter().chain(&doomed).for_each(|(owner, _)| process::signal(owner.pid, Signal::SIGKILL));
    doomed.iter().for_each(|(_, browser)| browser.wait_gone());
    println!("the browsers of {count} owners were gone after {:?}", began.elapsed());
    for (_, browser) in &doomed {
        daemon.expect_reaped(browser, 7);
        wait_until("the profile's removal", || !browser.profile.exists());
    }
    shared.iter().for_each(|(_, browser)| drop(daemon.expect_detached(browser, 5)));
    daemon.expect_spared(&in_use);
}

fn limit_descriptors(daemon: &Daemon, count: usize) {
    let limit = Rlimit { current: Some(count as u64), ..getrlimit(Resource::Nofile) };
    prlimit(Pid::from_raw(daemon.pid() as i32), Resource::Nofile, limit).unwrap();
}

#[test]
fn owners_that_die_all_at_once_leave_nothing_but_what_has_a_client() {
    isolated(|| massacre(&Daemon::start(), size(30, 200)));
}

#[test]
fn sixty_four_descriptors_are_enough_for_that() {
    isolated(|| massacre(&Daemon::setup().behind(&["prlimit", "--nofile=64"]).start(), size(30, 200)));
}

#[test]
fn with_hardly_a_descriptor_to_spare_it_kills_no_innocent_and_recovers() {
    isolated(|| {
        let daemon = Daemon::start();
        let at_rest = usage::descriptors(daemon.pid()).len();
        let mut client = Puppet::start("client");
        for spare in (0..size(4, 16)).rev() {
            let [(first, orphan), (second, shared)] = [(); 2].map(|()| pair());
            client.connect(shared.port);
            daemon.let_removals_finish();

            limit_descriptors(&daemon, at_rest + spare);
            first.kill();
            second.kill();
            daemon.about("owner-died", second.pid);
            let rule = daemon.about("owner-died", first.pid).rule();
            limit_descriptors(&daemon, 1024);

            println!("with {spare} to spare, rule {rule} judged the orphan");
            daemon.expect_detached(&shared, 5);
            match rule {
                7 => drop(daemon.expect_reaped(&orphan, 7)),
                _ => drop(daemon.expect_detached(&orphan, 5).evidence("unreadable").clone()),
            }
        }
    });
}
