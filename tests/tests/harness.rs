//! The other tests are only as safe and as telling as the harness.

use std::fs;

use procwarden_tests::paths::NOBODY;
use procwarden_tests::{Browser, Daemon, Order, Puppet, Signal, isolated, process};

#[test]
fn an_isolated_test_sees_only_its_own_processes_and_files() {
    isolated(|| {
        assert_eq!(process::find(|_| true), [1, std::process::id()]);
        assert_eq!(fs::read_dir("/var/tmp").unwrap().count(), 0);
    });
}

#[test]
#[should_panic(expected = "the test failed in its namespace")]
fn a_failure_inside_fails_the_test() {
    isolated(|| panic!("on purpose"));
}

#[test]
#[should_panic(expected = "did not run")]
fn a_body_that_stops_short_fails_the_test() {
    isolated(|| std::process::exit(0));
}

#[test]
#[should_panic(expected = "wrap the test in `isolated`")]
fn no_signal_is_sent_outside_a_namespace() {
    process::signal(std::process::id(), Signal::SIGCONT);
}

#[test]
fn without_the_daemon_a_stand_in_browser_outlives_its_owner() {
    isolated(|| {
        let mut owner = Puppet::start("script");
        let (on_port, on_pipe) = (owner.open(&Browser::new()), owner.open(&Browser::new().piped()));
        owner.connect(on_port.port);
        let mut heir = owner.fork();
        owner.kill();
        heir.order(Order::Send(100));
        heir.tell(&Order::Fault);
        process::wait_gone(&[heir.pid]);

        on_port.visit();
        for browser in [on_port, on_pipe] {
            browser.assert_untouched();
            assert_eq!(process::parent(browser.pid), Some(1));
        }
    });
}

#[test]
fn a_stand_in_browser_is_up_only_once_its_crash_handler_has_been_adopted() {
    isolated(|| {
        let browser = Puppet::start("script").open(&Browser::new().arg("--stand-in-slow-fork"));
        assert_eq!(process::parent(browser.crash_handler), Some(1));
    });
}

#[test]
fn the_barrier_waits_for_another_users_timed_verdict_and_slow_reap() {
    isolated(|| {
        let daemon = Daemon::start();
        let [mut living, mut killed] = [(); 2].map(|()| Puppet::start_as(&Puppet::launch("script").user(NOBODY)));
        let (closed, mut main) = living.open_obedient(&Browser::new());
        let slow = killed.open(&Browser::new().profile("/tmp/logins").arg("--stand-in-note-signals"));
        daemon.barrier();

        main.exit(0);
        daemon.barrier();
        assert!(!closed.pids().into_iter().any(process::is_alive), "the barrier came before the leftovers' verdict");
        killed.kill();
        daemon.barrier();
        assert!(!slow.pids().into_iter().any(process::is_alive), "the barrier came before the end of a reap");
    });
}
