//! Browsers that die under a live owner.

use std::time::Duration;

use procwarden_tests::{Browser, Daemon, Order, Puppet, Signal, isolated, process, scene, wait_until};

/// Starts a browser with no helpers, which crashes as soon as the daemon knows it.
fn crash_one(daemon: &Daemon, owner: &mut Puppet) {
    let mut main = owner.spawn_puppet(Browser::new().arg("--stand-in-alone").arg("--stand-in-obey").launch());
    main.crash();
    owner.order(Order::Reap);
    daemon.on_workload("workload-ended", main.pid);
}

#[test]
fn a_fault_is_a_crash_that_names_the_waiting_owner_and_surviving_helpers_are_reaped() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let ((browser, mut main), sibling) = (owner.open_obedient(&Browser::new()), owner.open(&Browser::new()));
        process::stop(browser.helpers[1]);
        main.crash();

        let crashed = daemon.about("browser-crashed", browser.pid);
        assert_eq!(crashed["procwarden.ending.culprit.kind"], "fault");
        assert_eq!(crashed["procwarden.owner.pid"], owner.pid);
        daemon.expect_reaped(&browser, 14);
        daemon.expect_spared(&sibling);
        assert_eq!(daemon.subjects("browser-crashed"), [browser.pid]);
    });
}

#[test]
fn a_signal_is_a_crash_unless_the_owner_or_procwarden_sent_it() {
    isolated(|| {
        let daemon = Daemon::start();
        let (mut owner, mut stranger) = (Puppet::start("script"), Puppet::start("cleanup"));
        let [closed, terminated, attacked] = [(); 3].map(|()| owner.open(&Browser::new()));
        let (exited, mut main) = owner.open_obedient(&Browser::new());
        daemon.on_workload("workload-started", exited.pid);
        owner.signal(closed.pid, Signal::SIGKILL);
        owner.signal(terminated.pid, Signal::SIGTERM);
        main.exit(0);
        daemon.expect_reaped(&scene::orphan(&Browser::new()), 7);
        stranger.signal(attacked.pid, Signal::SIGKILL);

        let crashed = daemon.about("browser-crashed", attacked.pid);
        assert_eq!(crashed["procwarden.ending.culprit.pid"], stranger.pid);
        assert!(crashed.text("message").contains("cleanup"), "{crashed:?}");
        assert_eq!(daemon.subjects("browser-crashed"), [attacked.pid]);
    });
}

#[test]
fn ten_crashes_in_a_row_are_one_loop_that_ends_when_a_browser_stays_up_for_30_seconds() {
    isolated(|| {
        let daemon = Daemon::setup().checking_often(&[]).start();
        let (mut owner, mut neighbour) = (Puppet::start("script"), Puppet::start("script"));
        (0..9).for_each(|_| crash_one(&daemon, &mut owner));
        crash_one(&daemon, &mut neighbour);
        assert_eq!(daemon.subjects("crash-loop"), [0; 0]);

        // A short life does not end the streak, even with a proper close.
        let brief = owner.open(&Browser::new());
        owner.signal(brief.pid, Signal::SIGTERM);
        crash_one(&daemon, &mut owner);
        assert_eq!(daemon.about("crash-loop", owner.pid)["procwarden.count"], 10);
        wait_until("ten crashes and the neighbour's", || daemon.subjects("browser-crashed").len() == 11);
        let logged = daemon.subjects("browser-crashed");
        (0..3).for_each(|_| crash_one(&daemon, &mut owner));
        assert_eq!(daemon.subjects("browser-crashed"), logged);

        let (steady, mut main) = owner.open_obedient(&Browser::new());
        assert_eq!(daemon.cleared("crash-loop", owner.pid)["procwarden.count"], 13);
        assert!(process::age(steady.pid) >= Duration::from_secs(30));
        main.crash();
        wait_until("a crash to be logged again", || daemon.subjects("browser-crashed").contains(&steady.pid));
    });
}

#[test]
fn ten_refusals_by_a_dead_browsers_port_are_one_reconnect_loop() {
    isolated(|| {
        let daemon = Daemon::setup().checking_often(&[]).start();
        let mut owner = Puppet::start("script");
        let (browser, mut main) = owner.open_obedient(&Browser::new());
        daemon.barrier();
        main.crash();
        daemon.on_workload("workload-ended", browser.pid);

        let dial = |client: &mut Puppet, port: u16, times: u32| {
            (0..times).for_each(|_| assert!(client.attempt(&Order::Connect(format!("127.0.0.1:{port}"))).is_err()));
        };
        let [mut patient, mut unrelated, mut looping] = [(); 3].map(|()| Puppet::start("client"));
        dial(&mut patient, browser.port, 9);
        dial(&mut unrelated, 8080, 25);
        dial(&mut looping, browser.port, 25);

        let found = daemon.about("reconnect-loop", looping.pid);
        assert_eq!(found["procwarden.peer.port"], browser.port);
        assert_eq!(found["procwarden.peer.ending.culprit.kind"], "fault");
        daemon.let_checks_pass();
        assert_eq!(daemon.subjects("reconnect-loop"), [looping.pid]);
        looping.exit(0);
        assert_eq!(daemon.cleared("reconnect-loop", looping.pid)["procwarden.count"], 25);
    });
}
