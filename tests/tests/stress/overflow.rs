//! The ring buffer overflows while owners die.

use std::process::Stdio;

use procwarden_tests::{Browser, Daemon, Launch, Order, Puppet, Running, Signal};
use procwarden_tests::{isolated, load, paths, process, scene, wait_until};

use crate::{pair, size};

fn run_often(program: &str, times: usize, argument_bytes: usize) {
    let launch = Launch::new([load::applet(program), "x".repeat(argument_bytes)]);
    for _ in 0..times {
        launch.command().env_clear().stderr(Stdio::null()).status().unwrap();
    }
}

/// The last MiB takes only urgent records, such as the start of a program with a browser's name.
fn fill_the_ring(to_the_brim: bool) {
    run_often("true", 640, 12 << 10);
    if to_the_brim {
        run_often("chrome", 100, 12 << 10);
        run_often("chrome", 120, 0);
    }
}

fn trial(to_the_brim: bool) {
    let daemon = Daemon::start();
    for round in 0..size(1, 10) {
        let [(_working, in_use), (mut leaving, left), (sharing, shared)] = [(); 3].map(|()| pair());
        let (mut dying, mut client) = (Puppet::start("script"), Puppet::start("client"));
        let (orphan, mut main) = dying.open_obedient(&Browser::new());
        let mut member = main.fork();
        daemon.barrier();

        process::stop(daemon.pid());
        fill_the_ring(to_the_brim);
        let editor = Puppet::started_by(|| member.tell(&Order::Exec(vec![paths::stand_in("editor")])));
        let (late_owner, late) = pair();
        client.connect(shared.port);
        leaving.exit(0);
        sharing.kill();
        dying.kill();
        process::signal(daemon.pid(), Signal::SIGCONT);
        load::burst(2000);

        wait_until("the loss to be logged", || daemon.all("events-lost").len() > round);
        daemon.expect_detached(&left, 9);
        daemon.expect_detached(&shared, 5);
        if to_the_brim {
            // Nothing tells how its owner ended.
            daemon.expect_detached(&orphan, 9);
        } else {
            daemon.expect_reaped(&orphan, 7);
        }
        daemon.on_workload("workload-started", late.pid);
        daemon.expect_spared(&late);
        late_owner.kill();
        daemon.expect_swept_and_reaped(&late, 7);
        daemon.expect_spared(&in_use);
        assert!(process::is_alive(editor.pid), "a program that left the workload unseen was killed");
    }
}

#[test]
fn a_flood_of_ordinary_records_hides_no_death_and_costs_no_innocent_its_life() {
    isolated(|| trial(false));
}

#[test]
fn a_death_that_is_lost_with_everything_else_only_detaches() {
    isolated(|| trial(true));
}

#[test]
fn lost_records_put_off_idleness_only_for_the_browser_whose_connection_was_among_them() {
    isolated(|| {
        let daemon = Daemon::setup().checking_often(&[]).start();
        let [visited, unused, other] = [(); 3].map(|()| scene::left_behind(&Browser::new()));
        let idle_ms = |browser: &Running| {
            let explained = daemon.ask(&["explain", "--json", &browser.pid.to_string()]);
            serde_json::from_str::<serde_json::Value>(&explained).unwrap()["workload"]["idle_ms"].as_u64().unwrap()
        };
        // The first check of a workload counts as use.
        wait_until("both to have been checked, and idle since", || idle_ms(&visited).min(idle_ms(&unused)) > 2000);

        process::stop(daemon.pid());
        fill_the_ring(true);
        // These use up what room the ring has left.
        (0..5).for_each(|_| other.visit());
        visited.visit();
        process::signal(daemon.pid(), Signal::SIGCONT);
        daemon.wait("the loss", |event| event.action() == "events-lost");
        daemon.barrier();
        assert!(idle_ms(&visited) + 1000 < idle_ms(&unused));
    });
}
