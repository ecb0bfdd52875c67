//! Rules 19 and 20, which reap a browser whose owner lives.

use std::time::Duration;

use monitor_core::Policy;
use monitor_core::domain::ProcessId;
use monitor_core::messages::Window;

use crate::runner::{MINUTE, Runner, defaults};
use crate::world::{INIT, THROWAWAY};

const MAX_IDLE: Duration = Duration::from_mins(10);
const CHECK_EVERY: Duration = Duration::from_secs(10);

fn with_max_idle(idle_after: Duration) -> Policy {
    let mut policy = Policy { check_every: CHECK_EVERY, reconcile_every: MINUTE * 60, ..defaults() };
    policy.default.max_idle = Some(MAX_IDLE);
    policy.default.idle_after = idle_after;
    policy
}

/// Returns the owner, which holds a connection or a pipe to it, and the browser.
fn driven_browser(runner: &mut Runner, is_piped: bool) -> (ProcessId, ProcessId) {
    let owner = runner.world.spawn(INIT, "node script.js");
    let flag = if is_piped { "--remote-debugging-pipe" } else { "--remote-debugging-port=9222" };
    let browser = runner.world.spawn(owner, &format!("{THROWAWAY} {flag}"));
    runner.world.add_channel(owner, browser).is_pipe = is_piped;
    if !is_piped {
        runner.world.listen(browser, 9222);
    }
    (owner, browser)
}

/// Returns between the check that finds it idle and the inspection for the verdict.
fn run_until_tried_as_idle(runner: &mut Runner, browser: ProcessId) {
    runner.run_for(MAX_IDLE - MINUTE);
    while !runner.core().host().workloads.get(browser).unwrap().is_judged() {
        assert!(runner.world.now.since(browser.started()) < MAX_IDLE + MINUTE, "it is never tried");
        runner.run_until_checked();
    }
}

#[test]
fn a_command_between_the_last_check_and_the_verdict_stops_rule_19() {
    for (is_piped, has_command) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut runner = Runner::running(with_max_idle(MINUTE * 60));
        let (owner, browser) = driven_browser(&mut runner, is_piped);
        run_until_tried_as_idle(&mut runner, browser);
        if has_command {
            runner.world.send_command(owner);
        }
        runner.run_for(MAX_IDLE - MINUTE);
        assert_eq!(runner.signalled.is_empty(), has_command, "piped: {is_piped}");

        runner.run_for(MINUTE * 2);
        assert_eq!(runner.rules_of("workload-reaped", browser), [19]);
    }
}

#[test]
fn a_command_stops_rule_19_although_a_connection_that_had_sent_as_many_bytes_closes() {
    for is_on_a_new_connection in [false, true] {
        let mut runner = Runner::running(with_max_idle(MINUTE * 60));
        let (owner, browser) = driven_browser(&mut runner, false);
        let leaving = runner.world.spawn(owner, "node helper.js");
        runner.world.add_channel(leaving, browser);
        run_until_tried_as_idle(&mut runner, browser);
        runner.world.hang_up(leaving);
        // Nothing reports the new connection, as when it was opened earlier and has been silent until now.
        match is_on_a_new_connection {
            true => _ = runner.world.add_channel(owner, browser),
            false => runner.world.send_command(owner),
        }
        runner.run_for(MAX_IDLE - MINUTE);
        assert_eq!(runner.signalled, [], "on a new connection: {is_on_a_new_connection}");

        runner.run_for(MINUTE * 2);
        assert_eq!(runner.rules_of("workload-reaped", browser), [19]);
    }
}

#[test]
fn a_spare_under_rule_12_does_not_delay_rule_19() {
    let mut runner = Runner::running(with_max_idle(MAX_IDLE - MINUTE));
    let (_, browser) = driven_browser(&mut runner, false);
    runner.run_for(MAX_IDLE - CHECK_EVERY);
    assert_eq!((runner.rules_of("workload-idle", browser), runner.signalled.len()), (vec![12], 0));

    runner.run_for(CHECK_EVERY * 3);
    assert_eq!(runner.rules_of("workload-reaped", browser), [19]);
}

#[test]
fn a_spare_under_rule_19_does_not_delay_the_finding_that_it_is_idle() {
    let idle_after = MAX_IDLE + CHECK_EVERY;
    let mut runner = Runner::running(with_max_idle(idle_after));
    let owner = runner.world.spawn(INIT, "node script.js");
    let persons = runner.world.spawn(owner, "chromium --enable-automation --user-data-dir=/srv/mine");
    runner.run_for(idle_after + CHECK_EVERY * 2);
    assert_eq!((runner.rules_of("workload-idle", persons), runner.signalled), (vec![3], vec![]));
}

#[test]
fn rule_20_takes_two_checks_in_a_row_above_the_limit_and_counts_the_helpers() {
    let mut policy = defaults();
    policy.default.max_memory = Some(1000);
    let mut runner = Runner::running(policy);
    let (_, browser) = runner.script_with_browser();
    let helper = runner.world.spawn(browser, "chromium --type=renderer");
    runner.world.task(browser).memory_bytes = 600;
    for bytes in [401, 400, 401, 400, 400, 401, 401] {
        assert_eq!(runner.signalled, []);
        runner.world.task(helper).memory_bytes = bytes;
        runner.run_until_checked();
        runner.run_for(Duration::from_secs(1));
    }
    runner.run_for(MINUTE);
    assert_eq!(runner.rules_of("workload-reaped", browser), [20]);
}

#[test]
fn max_idle_counts_from_when_a_viewer_has_left_whether_that_was_before_the_limit_or_after() {
    for viewed_for in [Duration::ZERO, MAX_IDLE - CHECK_EVERY, MAX_IDLE * 3] {
        let mut runner = Runner::running(with_max_idle(MINUTE * 60));
        let owner = runner.world.spawn(INIT, "node script.js");
        let browser = runner.world.spawn(owner, &THROWAWAY.replace("--headless", "--enable-automation"));
        runner.world.windows.insert(browser, Window::Shared(1));
        runner.run_for(viewed_for);
        runner.world.windows.insert(browser, Window::Hidden);

        runner.run_for(MAX_IDLE - MINUTE * 2);
        assert_eq!(runner.signalled, [], "viewed for {viewed_for:?}");
        runner.run_for(MINUTE * 4);
        assert_eq!(runner.rules_of("workload-reaped", browser), [19], "viewed for {viewed_for:?}");
    }
}

#[test]
fn a_check_above_a_lower_limit_does_not_count_once_the_limit_is_raised() {
    let with_max_memory = |bytes| {
        let mut policy = defaults();
        policy.default.max_memory = Some(bytes);
        policy
    };
    let mut runner = Runner::running(with_max_memory(1000));
    let (_, browser) = runner.script_with_browser();
    runner.world.task(browser).memory_bytes = 1500;
    runner.run_until_checked();
    runner.world.task(browser).memory_bytes = 2500;
    runner.reload(with_max_memory(2000));
    runner.run_for(Duration::from_secs(1));
    assert_eq!(runner.signalled, []);

    runner.run_for(MINUTE);
    assert_eq!(runner.rules_of("workload-reaped", browser), [20]);
}
