//! What depends on time, such as the rules that take an hour.

use std::time::Duration;

use crate::model::observation::Observation;
use crate::model::survey::{Activity, Connection};
use crate::policy::Settings;
use crate::policy::tests::host::{Host, MINUTE};
use crate::policy::tests::world::{FAILED, THROWAWAY, image};

#[test]
fn the_hour_of_a_detached_browser_runs_from_its_detachment() {
    let mut host = Host::running(Settings::default());
    let (owner, browser) = host.script_with_browser();
    host.run_for(MINUTE * 50);
    host.world.exit(owner, 0);
    host.run_for(MINUTE * 59);
    assert_eq!(host.signalled, []);
    host.run_for(MINUTE * 2);
    assert_eq!(host.rules_of("workload-reaped", browser), [10]);
}

#[test]
fn a_restart_begins_the_hour_again() {
    let mut host = Host::running(Settings::default());
    let (owner, browser) = host.script_with_browser();
    host.world.exit(owner, 0);
    host.run_for(MINUTE * 59);
    host.crash();
    host.start();
    host.run_for(MINUTE * 59);
    assert_eq!(host.signalled, []);
    host.run_for(MINUTE * 2);
    assert_eq!(host.signalled, [browser]);
}

#[test]
fn the_periodic_sweep_finds_what_the_probes_missed_without_a_word() {
    let mut host = Host::running(Settings { reconcile_every: MINUTE * 10, ..Settings::default() });
    let gone = host.spawn(host.world.init, "sleep");
    host.run_for(MINUTE);
    host.world.exit(gone, 0);
    let owner = host.spawn(host.world.init, "node script.js");
    let browser = host.spawn(owner, THROWAWAY);
    host.world.ring.clear();
    let knows = |host: &Host| {
        let warden = host.warden.as_ref().unwrap();
        (warden.table().get_live(gone).is_none(), warden.workloads().contains_key(&browser))
    };
    host.run_for(MINUTE * 7);
    assert_eq!(knows(&host), (false, false));
    host.run_for(MINUTE * 2);
    assert_eq!((knows(&host), host.signalled.len()), ((true, true), 0));
}

#[test]
fn a_daemon_gets_twenty_of_its_own_timeouts_and_is_only_flagged_without_one() {
    let mut host = Host::running(Settings::default());
    let [plain, patient, lasting] = ["X=", "AGENT_BROWSER_IDLE_TIMEOUT_MS=600000", "AGENT_BROWSER_IDLE_TIMEOUT_MS=0"]
        .map(|variable| {
            let daemon = host.spawn(host.world.init, "cli");
            let daemon = host.spawn(daemon, &format!("AGENT_BROWSER_DAEMON=1 {variable} agent-browser"));
            [daemon, host.spawn(daemon, THROWAWAY)]
        });
    host.run_for(MINUTE * 199);
    assert_eq!(host.signalled, plain);
    host.run_for(MINUTE * 2);
    assert_eq!(host.signalled, [plain, patient].concat());
    assert_eq!(host.rules_of("workload-idle", lasting[0]), [11]);
}

#[test]
fn a_survey_that_comes_back_late_does_not_make_a_daemon_idle() {
    let mut host = Host::running(Settings::default());
    let daemon = host.spawn(host.world.init, "cli");
    let daemon = host.spawn(daemon, "AGENT_BROWSER_DAEMON=1 agent-browser");
    let browser = host.spawn(daemon, THROWAWAY);
    host.run_for(MINUTE * 55);
    // The next check is made, and its answer takes ten minutes. Meanwhile a viewer comes and goes.
    host.world.now = host.world.now + MINUTE / 2;
    host.turn();
    (0..4).for_each(|_| host.work());
    host.world.now = host.world.now + MINUTE * 10;
    host.activity.insert(daemon, Activity { unix_clients: 1, ..Activity::default() });
    host.run_for(MINUTE);
    host.activity.clear();
    assert_eq!(host.signalled, []);
    host.run_for(MINUTE * 62);
    assert_eq!(host.signalled, [daemon, browser]);
}

#[test]
fn pings_are_not_commands_but_a_command_of_the_same_size_is() {
    // Bytes in and out for each frame: an empty ping, a ping with four bytes, and a compressed command.
    for (bytes_in, bytes_out, is_idle) in [(6, 2, true), (10, 6, true), (10, 9, false)] {
        let mut host = Host::running(Settings::default());
        let (_, browser) = host.script_with_browser();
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
            host.activity.insert(browser, Activity { connections: vec![connection], ..Activity::default() });
            host.run_for(MINUTE / 2);
        }
        assert_eq!(host.rules_of("workload-idle", browser) == [12], is_idle);
        assert_eq!(host.signalled, []);
    }
}

#[test]
fn a_profile_waits_an_hour_for_an_owner_that_lives() {
    let mut host = Host::running(Settings::default());
    let (_, browser) = host.script_with_browser();
    host.world.exit(browser, 0);
    host.run_for(MINUTE * 59);
    assert_eq!(host.removed, []);
    host.run_for(MINUTE * 2);
    assert_eq!(host.removed, [browser]);
}

#[test]
fn age_counts_from_the_exec_and_not_from_the_shell_before_it() {
    let mut host = Host::running(Settings { max_age: Some(MINUTE * 60), ..Settings::default() });
    let shell = host.spawn(host.world.init, "sh run.sh");
    host.run_for(MINUTE * 90);
    host.world.exec(shell, &image(&host.classifier, THROWAWAY));
    host.run_for(MINUTE * 59);
    assert_eq!(host.signalled, []);
    host.run_for(MINUTE * 2);
    assert_eq!(host.rules_of("workload-reaped", shell), [2]);
}

#[test]
fn a_process_that_forks_and_exits_without_end_leaves_the_table_bounded() {
    let mut host = Host::running(Settings::default());
    let mut hopper = host.spawn(host.world.init, "hopper");
    for _ in 0..20_000 {
        host.world.pass(Duration::from_millis(1));
        let next = host.world.fork(hopper).unwrap();
        host.world.exit(std::mem::replace(&mut hopper, next), 0);
        host.turn();
        assert!(host.warden.as_ref().unwrap().table().size() < 1100);
    }
}

#[test]
fn a_hundred_verdicts_at_once_share_a_few_writes_of_the_ledger() {
    let mut host = Host::running(Settings::default());
    let owner = host.spawn(host.world.init, "node script.js");
    (0..100).for_each(|_| _ = host.spawn(owner, THROWAWAY));
    host.run_for(MINUTE);
    host.saves = 0;
    host.world.exit(owner, FAILED);
    host.run_for(MINUTE);
    assert!(host.signalled.len() == 100 && (1..=3).contains(&host.saves), "{} writes", host.saves);
}

#[test]
fn the_crashes_that_make_a_loop_are_logged_before_it_however_fast_they_come() {
    let mut host = Host::running(Settings::default());
    let owner = host.spawn(host.world.init, "node script.js");
    for _ in 0..12 {
        let browser = host.spawn(owner, THROWAWAY);
        host.world.kill(browser, host.world.init);
        host.run_for(Duration::from_millis(1));
    }
    host.run_for(MINUTE);
    let actions = host.events.iter().map(|event| event.detail.action()).filter(|action| action.contains("crash"));
    assert_eq!(actions.collect::<Vec<_>>(), [&["browser-crashed"; 10][..], &["crash-loop"]].concat());
}

#[test]
fn a_visit_counts_at_a_death_for_a_minute() {
    for (seconds, rule) in [(59, 5), (61, 7)] {
        let mut host = Host::running(Settings::default());
        let port = monitor_common::Port { namespace: 1, number: 9222 };
        host.ports = vec![port];
        let (owner, browser) = host.script_with_browser();
        host.world.record(Observation::Accepted(port));
        host.run_for(Duration::from_secs(seconds));
        host.world.kill(owner, host.world.init);
        host.run_for(MINUTE);
        assert_eq!(host.rules_of("owner-died", browser), [rule], "{seconds}");
    }
}
