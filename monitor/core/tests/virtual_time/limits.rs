//! What happens at a limit or after a failure, and that it is logged.

use std::time::Duration;

use monitor_core::Policy;
use monitor_core::domain::{Detail, Obstacle, Port, ProcessId};
use monitor_core::messages::{Activity, Removal};

use crate::runner::{MINUTE, Runner, defaults};
use crate::world::{FAILED, INIT, THROWAWAY};

fn given_up(runner: &Runner, obstacle: Obstacle) -> u64 {
    let count = |detail: &Detail| match *detail {
        Detail::GaveUp { because, count } if because == obstacle => count,
        _ => 0,
    };
    runner.events.iter().map(|event| count(&event.detail)).sum()
}

/// Has the owner run so many browsers, one after another, with their profiles in this temporary folder.
fn serve(runner: &mut Runner, owner: ProcessId, sessions: usize, folder: &str) -> Vec<ProcessId> {
    runner.world.pid_max = 1 << 20;
    let session = |number| {
        let profile = format!("{folder}/chrome-puppeteer-proxy-{}-{number}", owner.pid);
        let browser =
            runner.world.spawn(owner, &format!("TMPDIR={folder} chromium --headless --user-data-dir={profile}"));
        runner.world.exit(browser, 0);
        runner.run_for(Duration::ZERO);
        browser
    };
    (0..sessions).map(session).collect()
}

#[test]
fn ten_thousand_profiles_wait_for_one_owner_and_all_go_with_it() {
    let mut runner = Runner::running(defaults());
    let proxy = runner.world.spawn(INIT, "proxy");
    let sessions = serve(&mut runner, proxy, 10_000, "/tmp");
    runner.run_for(MINUTE);
    runner.crash();
    runner.start();
    runner.run_for(MINUTE);
    assert_eq!(runner.removed, []);
    runner.world.exit(proxy, 0);
    runner.run_for(MINUTE);
    assert_eq!((given_up(&runner, Obstacle::TooManyProfiles), runner.removed), (0, sessions));
}

#[test]
fn past_the_limit_on_memory_only_the_busiest_owners_oldest_profiles_are_left_and_each_is_counted() {
    let mut runner = Runner::running(defaults());
    let [quiet, busy] = [(); 2].map(|()| runner.world.spawn(INIT, "proxy"));
    let long_folder = format!("/{}", "x".repeat(3900));
    let mut expected = serve(&mut runner, quiet, 10, &long_folder);
    let sessions = serve(&mut runner, busy, 4000, &long_folder);
    let left = given_up(&runner, Obstacle::TooManyProfiles) as usize;
    assert!((1..1000).contains(&left) && runner.removed.is_empty(), "{left}");

    [quiet, busy].into_iter().for_each(|owner| runner.world.exit(owner, 0));
    runner.run_for(MINUTE);
    expected.extend(&sessions[left..]);
    assert_eq!(runner.removed, expected);
}

#[test]
fn a_removal_that_keeps_failing_is_given_up_on_after_about_a_day() {
    let mut runner = Runner::running(Policy { check_every: MINUTE * 60, ..defaults() });
    runner.removal = Removal::TryAgain("pid 7 uses it".to_owned());
    let (owner, _) = runner.script_with_browser();
    runner.world.exit(owner, FAILED);
    runner.run_for(MINUTE * 60 * 12);
    assert_eq!(given_up(&runner, Obstacle::RemovalFailed), 0);
    runner.run_for(MINUTE * 60 * 24);
    assert_eq!(given_up(&runner, Obstacle::RemovalFailed), 1);
}

#[test]
fn a_browser_that_is_spared_because_it_cannot_be_read_or_followed_is_counted_once() {
    let mut runner = Runner::running(defaults());
    let [(first, hung), (_, crowded), (third, _)] = [(); 3].map(|()| runner.script_with_browser());
    let ports = (1..=9).map(|number| Port { namespace: 1, number }).collect();
    runner.world.activity.insert(crowded, Activity { ports, ..Activity::default() });
    runner.world.hung.insert(hung);
    [first, third].into_iter().for_each(|owner| runner.world.exit(owner, FAILED));
    runner.run_for(MINUTE * 10);
    assert_eq!([Obstacle::ClientsUnknown, Obstacle::UseUnknown].map(|it| given_up(&runner, it)), [1, 1]);
}

#[test]
fn a_loss_of_records_every_half_hour_puts_off_only_the_browser_whose_connections_are_lost() {
    let mut runner = Runner::running(defaults());
    let [unused, visited] = [9222, 9223].map(|number| {
        let (owner, browser) = runner.script_with_browser();
        runner.world.ports.insert(browser, Port { namespace: 1, number });
        runner.world.exit(owner, 0);
        browser
    });
    for _ in 0..4 {
        runner.run_for(MINUTE * 30);
        runner.world.is_full = true;
        runner.world.connect(INIT, visited);
        runner.world.hang_up(INIT);
        runner.world.is_full = false;
    }
    assert_eq!(runner.signalled, [unused]);
}

#[test]
fn an_orphan_whose_owner_dies_during_the_first_sweep_is_suspected_and_one_whose_owner_lives_is_not() {
    for dies in [true, false] {
        let mut runner = Runner::new(defaults());
        let owner = runner.world.spawn(INIT, "node script.js");
        let browser = runner.world.spawn(owner, THROWAWAY);
        runner.start();
        runner.turn();
        runner.work();
        if dies {
            runner.world.exit(owner, FAILED);
        }
        runner.run_for(Duration::from_secs(1));
        assert_eq!(runner.rules_of("workload-suspected", browser) == [13], dies);
        assert_eq!(runner.signalled, []);
    }
}
