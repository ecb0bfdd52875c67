//! What depends on time, such as the rules that take an hour.

use std::time::Duration;

use monitor_core::domain::Port;
use monitor_core::messages::{Activity, Connection};
use monitor_core::{Input, Policy};

use crate::driver::{Driver, MINUTE, defaults};
use crate::world::{FAILED, INIT, THROWAWAY};

#[test]
fn the_hour_of_a_detached_browser_runs_from_its_detachment() {
    let mut driver = Driver::running(defaults());
    let (owner, browser) = driver.script_with_browser();
    driver.run_for(MINUTE * 50);
    driver.world.exit(owner, 0);
    driver.run_for(MINUTE * 59);
    assert_eq!(driver.signalled, []);
    driver.run_for(MINUTE * 2);
    assert_eq!(driver.rules_of("workload-reaped", browser), [10]);
}

#[test]
fn a_restart_begins_the_hour_again() {
    let mut driver = Driver::running(defaults());
    let (owner, browser) = driver.script_with_browser();
    driver.world.exit(owner, 0);
    driver.run_for(MINUTE * 59);
    driver.crash();
    driver.start();
    driver.run_for(MINUTE * 59);
    assert_eq!(driver.signalled, []);
    driver.run_for(MINUTE * 2);
    assert_eq!(driver.signalled, [browser]);
}

#[test]
fn the_periodic_sweep_finds_what_the_probes_missed_without_a_word() {
    let mut driver = Driver::running(Policy { reconcile_every: MINUTE * 10, ..defaults() });
    let gone = driver.world.spawn(INIT, "sleep");
    driver.run_for(MINUTE);
    driver.world.exit(gone, 0);
    let owner = driver.world.spawn(INIT, "node script.js");
    let browser = driver.world.spawn(owner, THROWAWAY);
    driver.world.ring.clear();
    let knows = |driver: &Driver| {
        let known = driver.core().host();
        (known.tree.get_live(gone).is_none(), known.workloads.get(browser).is_some())
    };
    driver.run_for(MINUTE * 7);
    assert_eq!(knows(&driver), (false, false));
    driver.run_for(MINUTE * 2);
    assert_eq!((knows(&driver), driver.signalled.len()), ((true, true), 0));
}

#[test]
fn a_daemon_gets_twenty_of_its_own_timeouts_and_is_only_flagged_without_one() {
    let mut driver = Driver::running(defaults());
    let [plain, patient, lasting] = ["X=", "AGENT_BROWSER_IDLE_TIMEOUT_MS=600000", "AGENT_BROWSER_IDLE_TIMEOUT_MS=0"]
        .map(|variable| {
            let daemon = driver.world.spawn(INIT, "cli");
            let daemon = driver.world.spawn(daemon, &format!("AGENT_BROWSER_DAEMON=1 {variable} agent-browser"));
            [daemon, driver.world.spawn(daemon, THROWAWAY)]
        });
    driver.run_for(MINUTE * 199);
    assert_eq!(driver.signalled, plain);
    driver.run_for(MINUTE * 2);
    assert_eq!(driver.signalled, [plain, patient].concat());
    assert_eq!(driver.rules_of("workload-idle", lasting[0]), [11]);
}

#[test]
fn a_check_that_comes_back_late_does_not_make_a_daemon_idle() {
    let mut driver = Driver::running(defaults());
    let daemon = driver.world.spawn(INIT, "cli");
    let daemon = driver.world.spawn(daemon, "AGENT_BROWSER_DAEMON=1 agent-browser");
    let browser = driver.world.spawn(daemon, THROWAWAY);
    driver.run_for(MINUTE * 55);
    // The next check is made, and its answer takes ten minutes. Meanwhile a viewer comes and goes.
    driver.world.now = driver.world.now + MINUTE / 2;
    driver.turn();
    (0..4).for_each(|_| driver.work());
    driver.world.now = driver.world.now + MINUTE * 10;
    driver.world.activity.insert(daemon, Activity { unix_clients: 1, ..Activity::default() });
    driver.run_for(MINUTE);
    driver.world.activity.clear();
    assert_eq!(driver.signalled, []);
    driver.run_for(MINUTE * 62);
    assert_eq!(driver.signalled, [daemon, browser]);
}

#[test]
fn pings_are_not_commands_but_a_command_of_the_same_size_is() {
    // Bytes in and out for each frame: an empty ping, a ping with four bytes, and a compressed command.
    for (bytes_in, bytes_out, is_idle) in [(6, 2, true), (10, 6, true), (10, 9, false)] {
        let mut driver = Driver::running(defaults());
        let (_, browser) = driver.script_with_browser();
        for frames in 0..130 {
            let connection = Connection {
                client: "127.0.0.1:5000".parse().unwrap(),
                open: true,
                outbound: false,
                command_bytes: 500 + frames * bytes_in,
                command_segments: 3 + frames,
                reply_bytes: 900 + frames * bytes_out,
                unread_bytes: 0,
            };
            driver.world.activity.insert(browser, Activity { connections: vec![connection], ..Activity::default() });
            driver.run_for(MINUTE / 2);
        }
        assert_eq!(driver.rules_of("workload-idle", browser) == [12], is_idle);
        assert_eq!(driver.signalled, []);
    }
}

#[test]
fn a_profile_waits_an_hour_for_an_owner_that_lives() {
    let mut driver = Driver::running(defaults());
    let (_, browser) = driver.script_with_browser();
    driver.world.exit(browser, 0);
    driver.run_for(MINUTE * 59);
    assert_eq!(driver.removed, []);
    driver.run_for(MINUTE * 2);
    assert_eq!(driver.removed, [browser]);
}

#[test]
fn age_counts_from_the_exec_and_not_from_the_shell_before_it() {
    let mut driver = Driver::running(Policy { max_age: Some(MINUTE * 60), ..defaults() });
    let shell = driver.world.spawn(INIT, "sh run.sh");
    driver.run_for(MINUTE * 90);
    driver.world.exec(shell, THROWAWAY);
    driver.run_for(MINUTE * 59);
    assert_eq!(driver.signalled, []);
    driver.run_for(MINUTE * 2);
    assert_eq!(driver.rules_of("workload-reaped", shell), [2]);
}

#[test]
fn a_process_that_forks_and_exits_without_end_leaves_the_table_bounded() {
    let mut driver = Driver::running(defaults());
    let mut forker = driver.world.spawn(INIT, "forker");
    for _ in 0..20_000 {
        driver.world.pass(Duration::from_millis(1));
        let next = driver.world.fork(forker);
        driver.world.exit(std::mem::replace(&mut forker, next), 0);
        driver.turn();
        assert!(driver.core().host().tree.size() < 1100);
    }
}

#[test]
fn a_hundred_verdicts_at_once_share_a_few_writes_of_the_ledger() {
    let mut driver = Driver::running(defaults());
    let owner = driver.world.spawn(INIT, "node script.js");
    (0..100).for_each(|_| _ = driver.world.spawn(owner, THROWAWAY));
    driver.run_for(MINUTE);
    driver.saves = 0;
    driver.world.exit(owner, FAILED);
    driver.run_for(MINUTE);
    assert!(driver.signalled.len() == 100 && (1..=3).contains(&driver.saves), "{} writes", driver.saves);
}

#[test]
fn the_crashes_that_make_a_loop_are_logged_before_it_however_fast_they_come() {
    let mut driver = Driver::running(defaults());
    let owner = driver.world.spawn(INIT, "node script.js");
    for _ in 0..12 {
        let browser = driver.world.spawn(owner, THROWAWAY);
        driver.world.kill(browser, INIT);
        driver.run_for(Duration::from_millis(1));
    }
    driver.run_for(MINUTE);
    let actions = driver.events.iter().map(|event| event.detail.action()).filter(|action| action.contains("crash"));
    assert_eq!(actions.collect::<Vec<_>>(), [&["browser-crashed"; 10][..], &["crash-loop"]].concat());
}

#[test]
fn a_visit_counts_at_a_death_for_a_minute() {
    for (seconds, rule) in [(59, 5), (61, 7)] {
        let mut driver = Driver::running(defaults());
        let port = Port { namespace: 1, number: 9222 };
        let (owner, browser) = driver.script_with_browser();
        driver.world.ports.insert(browser, port);
        driver.run_for(MINUTE);
        driver.world.record(Input::Accepted(port));
        driver.run_for(Duration::from_secs(seconds));
        driver.world.kill(owner, INIT);
        driver.run_for(MINUTE);
        assert_eq!(driver.rules_of("owner-died", browser), [rule], "{seconds}");
    }
}
