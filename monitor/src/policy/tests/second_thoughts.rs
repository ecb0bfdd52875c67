//! Verdicts that meet a reload, a keep mark, a passing client or late news.

use std::time::Duration;

use crate::policy::Settings;
use crate::policy::tests::host::{Host, MINUTE};
use crate::policy::tests::world::{FAILED, THROWAWAY, image};

fn reload(host: &mut Host, settings: Settings) {
    host.settings = settings.clone();
    host.warden.as_mut().unwrap().reconfigure(host.world.now, settings, false);
}

#[test]
fn when_a_dry_run_ends_its_condemned_count_as_detached_and_a_keep_mark_holds() {
    let mut host = Host::running(Settings { dry_run: true, ..Settings::default() });
    let [(first, kept), (second, condemned)] = [(); 2].map(|()| host.script_with_browser());
    [first, second].into_iter().for_each(|owner| host.world.exit(owner, FAILED));
    host.run_for(MINUTE);
    assert_eq!(host.rules_of("workload-reaped", kept), [7]);
    host.warden.as_mut().unwrap().keep(kept, true).unwrap();

    reload(&mut host, Settings::default());
    host.run_for(MINUTE);
    host.crash();
    host.start();
    host.run_for(MINUTE * 59);
    assert_eq!(host.signalled, []);
    host.run_for(MINUTE * 2);
    assert_eq!(host.signalled, [condemned]);
}

#[test]
fn a_reload_that_lifts_max_age_stops_a_trial_under_way() {
    for lifts in [false, true] {
        let aging = Settings { max_age: Some(MINUTE * 10), ..Settings::default() };
        let mut host = Host::running(aging.clone());
        let (_, browser) = host.script_with_browser();
        host.world.pass(MINUTE * 10);
        host.turn();
        assert!(host.warden.as_ref().unwrap().workloads()[&browser].trial.is_some());
        reload(&mut host, if lifts { Settings::default() } else { aging });
        host.run_for(MINUTE);
        assert_eq!(host.signalled.is_empty(), lifts);
    }
}

#[test]
fn leftovers_that_a_client_saved_go_when_the_client_has() {
    let mut host = Host::running(Settings::default());
    let (owner, browser) = host.script_with_browser();
    let helper = host.spawn(browser, "chromium --type=zygote");
    host.clients.insert(browser, owner);
    host.world.kill(browser, host.world.init);
    host.run_for(MINUTE);
    assert_eq!(host.signalled, []);
    host.clients.clear();
    host.run_for(Duration::from_secs(11));
    assert_eq!(host.signalled, [helper]);
}

#[test]
fn the_display_server_of_a_dead_daemon_goes_and_that_of_a_live_one_stays() {
    let mut host = Host::running(Settings::default());
    let cli = host.spawn(host.world.init, "cli");
    let [(dead, orphan), _] = [(); 2].map(|()| {
        let daemon = host.spawn(cli, "AGENT_BROWSER_DAEMON=1 agent-browser");
        (daemon, host.spawn(daemon, "Xvfb"))
    });
    host.run_for(MINUTE);
    host.world.kill(dead, cli);
    host.run_for(MINUTE);
    assert_eq!(host.signalled, [orphan]);
}

#[test]
fn a_wrapper_whose_clean_exit_was_lost_still_hands_its_browser_off() {
    let mut host = Host::running(Settings::default());
    let owner = host.spawn(host.world.init, "node script.js");
    let [(leaving, _), (_, orphan)] = [(); 2].map(|()| {
        let wrapper = host.spawn(owner, "sh -c run");
        (wrapper, host.spawn(wrapper, THROWAWAY))
    });
    host.run_for(MINUTE);
    host.world.is_full = true;
    host.world.exit(leaving, 0);
    host.world.is_full = false;
    host.world.exit(owner, FAILED);
    host.run_for(MINUTE);
    assert_eq!(host.signalled, [orphan]);
}

#[test]
fn a_fork_that_comes_during_the_search_for_clients_is_searched_too() {
    for holds_the_connection in [false, true] {
        let mut host = Host::running(Settings::default());
        let (owner, browser) = host.script_with_browser();
        let worker = host.world.fork(owner).unwrap();
        host.world.kill(owner, host.world.init);
        host.turn();
        host.work();
        let daemonised = host.world.fork(worker).unwrap();
        host.world.exit(worker, 0);
        host.clients.extend(holds_the_connection.then_some((browser, daemonised)));
        host.run_for(MINUTE);
        assert_eq!(host.signalled.is_empty(), holds_the_connection);
    }
}

#[test]
fn a_fork_that_is_gone_by_the_time_it_is_named_as_a_client_saves_nothing() {
    for is_gone in [false, true] {
        let mut host = Host::running(Settings::default());
        let (owner, browser) = host.script_with_browser();
        let worker = host.world.fork(owner).unwrap();
        host.clients.insert(browser, worker);
        host.world.exit(owner, FAILED);
        host.work_until_inspected();
        if is_gone {
            host.world.exit(worker, FAILED);
        }
        host.run_for(MINUTE);
        assert_eq!(host.signalled.is_empty(), !is_gone);
    }
}

#[test]
fn after_lost_events_a_client_that_is_not_in_the_table_saves_the_browser_though_it_hangs_up() {
    let mut host = Host::running(Settings::default());
    let (owner, browser) = host.script_with_browser();
    host.world.is_full = true;
    host.spawn(host.world.init, "sleep");
    host.world.is_full = false;
    host.run_for(MINUTE);
    let unknown = host.spawn(host.world.init, "viewer");
    host.world.ring.clear();
    host.clients.insert(browser, unknown);
    host.world.exit(owner, FAILED);
    host.work_until_inspected();
    host.clients.clear();
    host.run_for(MINUTE);
    assert_eq!((host.rules_of("workload-detached", browser), host.signalled), (vec![5], vec![]));
}

#[test]
fn a_browser_finds_its_owner_though_the_forks_of_both_were_lost() {
    let mut host = Host::running(Settings::default());
    host.world.is_full = true;
    let owner = host.spawn(host.world.init, "node script.js");
    let browser = host.world.fork(owner).unwrap();
    host.world.is_full = false;
    host.world.exec(browser, &image(&host.classifier, THROWAWAY));
    host.run_for(MINUTE);
    host.world.exit(owner, FAILED);
    host.run_for(MINUTE);
    assert_eq!(host.signalled, [browser]);
}

#[test]
fn a_dry_runs_verdict_of_age_does_not_turn_a_suspect_into_prey() {
    let mut host = Host::new(Settings { dry_run: true, max_age: Some(MINUTE), ..Settings::default() }, true);
    let (suspect, stray) = (host.spawn(host.world.init, THROWAWAY), host.spawn(host.world.init, "node puppeteer.js"));
    host.start();
    host.run_for(MINUTE * 2);
    assert_eq!(host.rules_of("workload-reaped", suspect), [2]);
    assert_eq!(host.rules_of("workload-reaped", stray), [2]);

    reload(&mut host, Settings::default());
    host.run_for(MINUTE * 120);
    assert_eq!(host.signalled, []);
}

#[test]
fn a_member_that_left_while_procwarden_was_down_takes_its_children_with_it() {
    let mut host = Host::running(Settings::default());
    let (owner, browser) = host.script_with_browser();
    let [(leaver, _), (stayer, child)] = [(); 2].map(|()| {
        let helper = host.spawn(browser, "chromium --type=zygote");
        (helper, host.spawn(helper, "chrome_crashpad_handler"))
    });
    host.run_for(MINUTE);
    host.crash();
    host.world.exec(leaver, &image(&host.classifier, "editor"));
    host.start();
    host.run_for(MINUTE);
    host.world.exit(owner, FAILED);
    host.run_for(MINUTE);
    assert_eq!(host.signalled, [browser, stayer, child]);
}

#[test]
fn a_dry_runs_verdict_of_age_does_not_detach_a_browser_that_never_had_an_owner_in_scope() {
    let mut host = Host::new(Settings { dry_run: true, max_age: Some(MINUTE), ..Settings::default() }, false);
    let entered = host.spawn(host.world.init, THROWAWAY);
    host.world.tasks.get_mut(&entered).unwrap().parent = None;
    host.start();
    host.run_for(Duration::from_secs(1));
    let owner = host.spawn(host.world.init, "node script.js");
    let handed_off = host.spawn(owner, THROWAWAY);
    host.run_for(Duration::from_secs(1));
    host.world.exit(owner, 0);
    host.run_for(MINUTE * 2);
    assert_eq!([entered, handed_off].map(|id| host.rules_of("workload-reaped", id)), [[2], [2]]);

    reload(&mut host, Settings::default());
    host.run_for(MINUTE * 120);
    assert_eq!(host.signalled, [handed_off]);
}

#[test]
fn an_orphan_of_a_dead_daemon_counts_as_detached_when_a_dry_run_ends() {
    let mut host = Host::new(Settings { dry_run: true, ..Settings::default() }, false);
    let line = "AGENT_BROWSER_DAEMON=1 chromium --headless --user-data-dir=/tmp/agent-browser-chrome-1";
    let (orphan, _suspect) = (host.spawn(host.world.init, line), host.spawn(host.world.init, THROWAWAY));
    host.world.session = 999;
    host.start();
    host.run_for(MINUTE);
    assert_eq!(host.rules_of("workload-reaped", orphan), [8]);

    reload(&mut host, Settings::default());
    host.run_for(MINUTE * 120);
    assert_eq!(host.signalled, [orphan]);
}

#[test]
fn the_child_of_a_member_that_left_stays_out_after_a_crash_of_procwarden() {
    let mut host = Host::running(Settings::default());
    let (owner, browser) = host.script_with_browser();
    let [(leaver, _), (stayer, child)] = [(); 2].map(|()| {
        let helper = host.spawn(browser, "chromium --type=zygote");
        (helper, host.spawn(helper, "chrome_crashpad_handler"))
    });
    host.run_for(MINUTE);
    let saves = host.saves;
    host.world.exec(leaver, &image(&host.classifier, "editor"));
    host.run_for(Duration::from_secs(1));
    assert_eq!(host.saves, saves + 1);
    host.crash();
    host.world.exit(leaver, 0);
    host.start();
    host.run_for(MINUTE);
    host.world.exit(owner, FAILED);
    host.run_for(MINUTE);
    assert_eq!(host.signalled, [browser, stayer, child]);
}
