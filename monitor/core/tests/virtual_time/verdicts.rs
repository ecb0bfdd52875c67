//! Verdicts that meet a reload, a keep mark, a passing client or late news.

use std::time::Duration;

use monitor_core::domain::{Port, ProcessId};
use monitor_core::{Input, Policy};

use crate::driver::{Driver, MINUTE, classifier, defaults, with_preset};
use crate::world::{FAILED, INIT, THROWAWAY};

#[test]
fn when_a_dry_run_ends_its_condemned_count_as_detached_and_a_keep_mark_holds() {
    let mut driver = Driver::running(Policy { dry_run: true, ..defaults() });
    let [(first, kept), (second, condemned)] = [(); 2].map(|()| driver.script_with_browser());
    [first, second].into_iter().for_each(|owner| driver.world.exit(owner, FAILED));
    driver.run_for(MINUTE);
    assert_eq!(driver.rules_of("workload-reaped", kept), [7]);
    assert_eq!(driver.give(Input::Keep { workload: kept, keep: true }).refusal, None);

    driver.reload(defaults());
    driver.run_for(MINUTE);
    driver.crash();
    driver.start();
    driver.run_for(MINUTE * 59);
    assert_eq!(driver.signalled, []);
    driver.run_for(MINUTE * 2);
    assert_eq!(driver.signalled, [condemned]);
}

#[test]
fn a_reload_that_lifts_max_age_stops_a_trial_under_way() {
    for lifts in [false, true] {
        let aging = Policy { max_age: Some(MINUTE * 10), ..defaults() };
        let mut driver = Driver::running(aging.clone());
        let (_, browser) = driver.script_with_browser();
        driver.world.pass(MINUTE * 10);
        driver.turn();
        assert!(driver.core().host().workloads.get(browser).unwrap().is_judged());
        driver.reload(if lifts { defaults() } else { aging });
        driver.run_for(MINUTE);
        assert_eq!(driver.signalled.is_empty(), lifts);
    }
}

#[test]
fn leftovers_that_a_client_saved_go_when_the_client_has() {
    let mut driver = Driver::running(defaults());
    let (owner, browser) = driver.script_with_browser();
    let helper = driver.world.spawn(browser, "chromium --type=zygote");
    driver.world.kill(browser, INIT);
    driver.world.finish_the_dying();
    // The helper has inherited the socket.
    driver.world.add_channel(owner, browser);
    driver.run_for(MINUTE);
    assert_eq!(driver.signalled, []);
    driver.world.channels.clear();
    driver.run_for(Duration::from_secs(11));
    assert_eq!(driver.signalled, [helper]);
}

#[test]
fn the_display_server_of_a_dead_daemon_goes_and_that_of_a_live_one_stays() {
    let mut driver = Driver::running(defaults());
    let cli = driver.world.spawn(INIT, "cli");
    let [(dead, orphan), _] = [(); 2].map(|()| {
        let daemon = driver.world.spawn(cli, "AGENT_BROWSER_DAEMON=1 agent-browser");
        (daemon, driver.world.spawn(daemon, "Xvfb"))
    });
    driver.run_for(MINUTE);
    driver.world.kill(dead, cli);
    driver.run_for(MINUTE);
    assert_eq!(driver.signalled, [orphan]);
}

#[test]
fn a_wrapper_whose_clean_exit_was_lost_still_hands_its_browser_off() {
    let mut driver = Driver::running(defaults());
    let owner = driver.world.spawn(INIT, "node script.js");
    let [(leaving, _), (_, orphan)] = [(); 2].map(|()| {
        let wrapper = driver.world.spawn(owner, "sh -c run");
        (wrapper, driver.world.spawn(wrapper, THROWAWAY))
    });
    driver.run_for(MINUTE);
    driver.world.is_full = true;
    driver.world.exit(leaving, 0);
    driver.world.is_full = false;
    driver.world.exit(owner, FAILED);
    driver.run_for(MINUTE);
    assert_eq!(driver.signalled, [orphan]);
}

#[test]
fn a_fork_that_comes_during_the_search_for_clients_is_searched_too() {
    for holds_the_connection in [false, true] {
        let mut driver = Driver::running(defaults());
        let (owner, browser) = driver.script_with_browser();
        let worker = driver.world.fork(owner);
        driver.world.kill(owner, INIT);
        driver.turn();
        driver.work();
        let daemonised = driver.world.fork(worker);
        driver.world.exit(worker, 0);
        if holds_the_connection {
            driver.world.add_channel(daemonised, browser);
        }
        driver.run_for(MINUTE);
        assert_eq!(driver.signalled.is_empty(), holds_the_connection);
    }
}

#[test]
fn a_fork_that_is_gone_by_the_time_it_is_named_as_a_client_saves_nothing() {
    for is_gone in [false, true] {
        let mut driver = Driver::running(defaults());
        let (owner, browser) = driver.script_with_browser();
        let worker = driver.world.fork(owner);
        driver.world.add_channel(worker, browser);
        driver.world.exit(owner, FAILED);
        driver.work_until_inspected();
        if is_gone {
            driver.world.exit(worker, FAILED);
        }
        driver.run_for(MINUTE);
        assert_eq!(driver.signalled.is_empty(), !is_gone);
    }
}

#[test]
fn after_lost_events_a_client_that_is_not_in_the_table_saves_the_browser_though_it_hangs_up() {
    let mut driver = Driver::running(defaults());
    let (owner, browser) = driver.script_with_browser();
    driver.world.is_full = true;
    driver.world.spawn(INIT, "sleep");
    driver.world.is_full = false;
    driver.run_for(MINUTE);
    let unknown = driver.world.spawn(INIT, "viewer");
    driver.world.ring.clear();
    driver.world.add_channel(unknown, browser);
    driver.world.exit(owner, FAILED);
    driver.work_until_inspected();
    driver.world.channels.clear();
    driver.run_for(MINUTE);
    assert_eq!((driver.rules_of("workload-detached", browser), driver.signalled), (vec![5], vec![]));
}

#[test]
fn a_browser_finds_its_owner_though_the_forks_of_both_were_lost() {
    let mut driver = Driver::running(defaults());
    driver.world.is_full = true;
    let owner = driver.world.spawn(INIT, "node script.js");
    let browser = driver.world.fork(owner);
    driver.world.is_full = false;
    driver.world.exec(browser, THROWAWAY);
    driver.run_for(MINUTE);
    driver.world.exit(owner, FAILED);
    driver.run_for(MINUTE);
    assert_eq!(driver.signalled, [browser]);
}

#[test]
fn a_dry_runs_verdict_of_age_does_not_get_a_suspect_reaped_later() {
    let mut driver = Driver::new(Policy { dry_run: true, max_age: Some(MINUTE), ..with_preset() });
    let (suspect, stray) = (driver.world.spawn(INIT, THROWAWAY), driver.world.spawn(INIT, "node puppeteer.js"));
    driver.start();
    driver.run_for(MINUTE * 2);
    assert_eq!(driver.rules_of("workload-reaped", suspect), [2]);
    assert_eq!(driver.rules_of("workload-reaped", stray), [2]);

    driver.reload(defaults());
    driver.run_for(MINUTE * 120);
    assert_eq!(driver.signalled, []);
}

#[test]
fn a_member_that_left_while_procwarden_was_down_takes_its_children_with_it() {
    let mut driver = Driver::running(defaults());
    let (owner, browser) = driver.script_with_browser();
    let [(leaver, _), (stayer, child)] = [(); 2].map(|()| {
        let helper = driver.world.spawn(browser, "chromium --type=zygote");
        (helper, driver.world.spawn(helper, "chrome_crashpad_handler"))
    });
    driver.run_for(MINUTE);
    driver.crash();
    driver.world.exec(leaver, "editor");
    driver.start();
    driver.run_for(MINUTE);
    driver.world.exit(owner, FAILED);
    driver.run_for(MINUTE);
    assert_eq!(driver.signalled, [browser, stayer, child]);
}

#[test]
fn a_dry_runs_verdict_of_age_does_not_detach_a_browser_that_never_had_an_owner_in_scope() {
    let mut driver = Driver::new(Policy { dry_run: true, max_age: Some(MINUTE), ..defaults() });
    let entered = driver.world.spawn(INIT, THROWAWAY);
    driver.world.task(entered).parent = None;
    driver.start();
    driver.run_for(Duration::from_secs(1));
    let owner = driver.world.spawn(INIT, "node script.js");
    let handed_off = driver.world.spawn(owner, THROWAWAY);
    driver.run_for(Duration::from_secs(1));
    driver.world.exit(owner, 0);
    driver.run_for(MINUTE * 2);
    assert_eq!([entered, handed_off].map(|id| driver.rules_of("workload-reaped", id)), [[2], [2]]);

    driver.reload(defaults());
    driver.run_for(MINUTE * 120);
    assert_eq!(driver.signalled, [handed_off]);
}

#[test]
fn an_orphan_of_a_dead_daemon_counts_as_detached_when_a_dry_run_ends() {
    let mut driver = Driver::new(Policy { dry_run: true, ..defaults() });
    let line = "AGENT_BROWSER_DAEMON=1 chromium --headless --user-data-dir=/tmp/agent-browser-chrome-1";
    let (orphan, suspect) = (driver.world.spawn(INIT, line), driver.world.spawn(INIT, THROWAWAY));
    for id in [orphan, suspect] {
        driver.world.task(id).session = 999;
    }
    driver.start();
    driver.run_for(MINUTE);
    assert_eq!(driver.rules_of("workload-reaped", orphan), [8]);

    driver.reload(defaults());
    driver.run_for(MINUTE * 120);
    assert_eq!(driver.signalled, [orphan]);
}

#[test]
fn the_child_of_a_member_that_left_stays_out_after_a_crash_of_procwarden() {
    let mut driver = Driver::running(defaults());
    let (owner, browser) = driver.script_with_browser();
    let [(leaver, _), (stayer, child)] = [(); 2].map(|()| {
        let helper = driver.world.spawn(browser, "chromium --type=zygote");
        (helper, driver.world.spawn(helper, "chrome_crashpad_handler"))
    });
    driver.run_for(MINUTE);
    let saves = driver.saves;
    driver.world.exec(leaver, "editor");
    driver.run_for(Duration::from_secs(1));
    assert_eq!(driver.saves, saves + 1);
    driver.crash();
    driver.world.exit(leaver, 0);
    driver.start();
    driver.run_for(MINUTE);
    driver.world.exit(owner, FAILED);
    driver.run_for(MINUTE);
    assert_eq!(driver.signalled, [browser, stayer, child]);
}

#[test]
fn an_inspection_that_times_out_spares_under_rules_2_and_7() {
    for rule in [2, 7] {
        let mut driver = Driver::running(Policy { max_age: (rule == 2).then_some(MINUTE * 5), ..defaults() });
        // Both have had a good inspection, so neither is spared for an environment that is unread.
        let [(first, hung), (second, answering)] = [(); 2].map(|()| driver.script_with_browser());
        driver.world.hung.insert(hung);
        if rule == 7 {
            driver.world.exit(first, FAILED);
            driver.world.exit(second, FAILED);
        }
        driver.run_for(MINUTE * 20);
        assert_eq!(driver.signalled, [answering]);
        assert_eq!(driver.rules_of("workload-reaped", answering), [rule]);
    }
}

/// A browser that has had its SIGINT, and takes longer to close than it is given.
fn slowly_closing_browser(driver: &mut Driver) -> ProcessId {
    let owner = driver.world.spawn(INIT, "node script.js");
    driver.world.fork(owner);
    let browser = driver.world.spawn(owner, "chromium --headless --user-data-dir=/srv/valued");
    driver.run_for(MINUTE);
    driver.world.exit(owner, FAILED);
    driver.run_for(Duration::from_secs(1));
    assert!(driver.signalled == [browser] && driver.world.is_running(browser));
    browser
}

#[test]
fn a_protected_descendant_that_comes_after_the_verdict_ends_the_reap() {
    for (program, survives) in [("precious", true), ("editor", false)] {
        let mut driver = Driver::running(defaults());
        let browser = slowly_closing_browser(&mut driver);
        let child = driver.world.spawn(browser, program);
        driver.run_for(MINUTE);
        driver.world.exit(child, 0);
        driver.run_for(MINUTE);
        assert_eq!(driver.world.is_running(browser), survives);
    }
}

fn protecting(name: &str) -> Policy {
    Policy::with(classifier(Default::default(), &[name], false))
}

#[test]
fn a_reload_of_protect_stops_a_reap_though_its_sweep_is_slow() {
    for (name, survives) in [("valued", true), ("other", false)] {
        let mut driver = Driver::running(defaults());
        let browser = slowly_closing_browser(&mut driver);
        driver.reload(protecting(name));
        driver.world.pass(Duration::from_secs(5));
        driver.turn();
        driver.run_for(MINUTE);
        assert_eq!(driver.world.is_running(browser), survives);
    }
}

#[test]
fn a_reload_of_protect_covers_a_fork_that_comes_during_its_sweep() {
    for (name, survives) in [("valued", true), ("other", false)] {
        let mut driver = Driver::running(Policy { check_every: MINUTE * 60, ..defaults() });
        let (owner, browser) = driver.script_with_browser();
        let parent = driver.world.spawn(browser, "valued");
        driver.run_for(MINUTE);
        driver.reload(protecting(name));
        driver.turn();
        (0..2).for_each(|_| driver.work());
        driver.world.fork(parent);
        driver.run_for(MINUTE);
        driver.world.exit(parent, 0);
        driver.world.exit(owner, FAILED);
        driver.run_for(MINUTE);
        assert_eq!(driver.world.is_running(browser), survives);
    }
}

#[test]
fn an_owner_that_only_a_dry_run_killed_orphans_nothing_when_the_dry_run_ends() {
    for has_really_failed in [false, true] {
        let mut driver = Driver::running(Policy { dry_run: true, ..defaults() });
        let script = driver.world.spawn(INIT, "node script.js");
        let owner = driver.world.spawn(script, "chromedriver");
        driver.world.exit(script, FAILED);
        driver.run_for(MINUTE);
        assert_eq!(driver.rules_of("workload-reaped", owner), [7]);
        let browser = driver.world.spawn(owner, THROWAWAY);
        if has_really_failed {
            driver.world.exit(owner, FAILED);
        }
        driver.reload(defaults());
        driver.run_for(MINUTE);
        assert_eq!(driver.signalled.contains(&browser), has_really_failed);
    }
}

#[test]
fn the_mark_of_a_driver_that_ends_during_the_first_sweep_covers_its_browser() {
    for (line, is_kept) in [("PROCWARDEN_KEEP=1 chromedriver", true), ("chromedriver", false)] {
        let mut driver = Driver::new(defaults());
        driver.start();
        let owner = driver.world.spawn(INIT, line);
        let browser = driver.world.spawn(owner, THROWAWAY);
        driver.world.exit(owner, FAILED);
        driver.run_for(MINUTE);
        assert_eq!(driver.world.is_running(browser), is_kept);
    }
}

#[test]
fn a_browser_whose_owner_only_a_dry_run_killed_is_judged_once_and_stays_while_that_owner_lives() {
    let mut driver = Driver::running(Policy { dry_run: true, max_age: Some(MINUTE * 5), ..with_preset() });
    let owner = driver.world.spawn(INIT, "node puppeteer.js");
    driver.run_for(MINUTE * 3);
    let browser = driver.world.spawn(owner, THROWAWAY);
    driver.world.ports.insert(browser, Port { namespace: 1, number: 9222 });
    driver.run_for(MINUTE * 3 / 2);
    driver.world.connect(owner, browser);
    driver.run_for(MINUTE);
    assert_eq!(driver.rules_of("owner-died", browser), [5]);

    driver.reload(defaults());
    driver.world.hang_up(owner);
    driver.run_for(MINUTE * 120);
    assert_eq!(driver.signalled, []);
    driver.world.exit(owner, 0);
    driver.run_for(MINUTE * 61);
    assert_eq!(driver.signalled, [browser]);
}

#[test]
fn a_reload_that_ends_the_preset_stops_the_trial_of_a_choice_whose_main_process_has_ended() {
    for ends in [false, true] {
        let mut driver = Driver::running(Policy { max_age: Some(MINUTE * 5), ..with_preset() });
        let script = driver.world.spawn(INIT, "node puppeteer.js");
        driver.world.spawn(script, "editor");
        driver.world.pass(MINUTE * 5);
        driver.turn();
        driver.world.exit(script, 0);
        driver.reload(Policy { max_age: Some(MINUTE * 5), ..if ends { defaults() } else { with_preset() } });
        driver.run_for(MINUTE);
        assert_eq!(driver.signalled.is_empty(), ends);
    }
}

#[test]
fn a_mark_covers_the_ancestors_of_a_driver_whose_exec_and_whose_creator_were_lost() {
    for (line, is_kept) in [("PROCWARDEN_KEEP=1 chromedriver", true), ("chromedriver", false)] {
        let mut driver = Driver::running(defaults());
        let (owner, browser) = driver.script_with_browser();
        driver.world.is_full = true;
        let script = driver.world.spawn(browser, "node script.js");
        driver.world.is_full = false;
        let child = driver.world.fork(script);
        driver.world.is_full = true;
        driver.world.exec(child, line);
        driver.world.is_full = false;
        driver.world.exit(owner, FAILED);
        driver.run_for(MINUTE);
        assert_eq!(driver.world.is_running(browser), is_kept);
    }
}

#[test]
fn keeping_a_driver_covers_a_browser_that_a_dry_run_detached_from_it() {
    for keep in [false, true] {
        let mut driver = Driver::running(Policy { dry_run: true, ..defaults() });
        let script = driver.world.spawn(INIT, "node script.js");
        let owner = driver.world.spawn(script, "chromedriver");
        let browser = driver.world.spawn(owner, THROWAWAY);
        driver.world.add_channel(INIT, browser);
        driver.world.exit(script, FAILED);
        driver.run_for(MINUTE);
        assert_eq!(driver.rules_of("workload-detached", browser), [5]);
        assert_eq!(driver.give(Input::Keep { workload: owner, keep }).refusal, None);
        driver.reload(Policy { max_age: Some(MINUTE), ..defaults() });
        driver.run_for(MINUTE);
        assert_eq!(driver.world.is_running(browser), keep);
    }
}
