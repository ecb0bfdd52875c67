//! Each workload has the policy of its scope, and what is in a dry run is not harmed by way of what is not.

use std::sync::Arc;
use std::time::Duration;

use monitor_core::catalogue::{Catalogue, Classifier, Globs};
use monitor_core::domain::{LeakClass, ProcessId, Text};
use monitor_core::{Policy, Scope, Selectors, WorkloadPolicy};

use crate::runner::{MINUTE, Runner, classifier, defaults, with_preset};
use crate::world::{CI_UID, FAILED, INIT, THROWAWAY, UID};

const CI: &str = "/ci.slice";

fn with_scope(mut policy: Policy, selectors: Selectors, settings: WorkloadPolicy) -> Policy {
    policy.scopes.push(Scope { selectors, policy: WorkloadPolicy { scope: Some(Text::new("ci")), ..settings } });
    policy
}

fn by_cgroup() -> Selectors {
    Selectors { cgroups: Globs::of(&[CI]), ..Selectors::default() }
}

fn by_user() -> Selectors {
    Selectors { users: Globs::of(&["ci"]), ..Selectors::default() }
}

fn only_watching(selectors: Selectors) -> Policy {
    with_scope(defaults(), selectors, WorkloadPolicy { dry_run: true, ..WorkloadPolicy::default() })
}

/// Returns the script and the driver.
fn script_with_driver(runner: &mut Runner) -> (ProcessId, ProcessId) {
    let owner = runner.world.spawn(INIT, "node script.js");
    let driver = runner.world.spawn(owner, "chromedriver");
    runner.run_for(MINUTE);
    (owner, driver)
}

#[test]
fn a_one_off_sweep_reaps_for_the_max_age_of_a_cgroup_only_what_is_known_to_be_in_it() {
    for line in [THROWAWAY, "node puppeteer.js"] {
        let settings = WorkloadPolicy { max_age: Some(MINUTE * 10), ..WorkloadPolicy::default() };
        let mut runner = Runner::new(with_scope(with_preset(), by_cgroup(), settings));
        let start_in = |runner: &mut Runner, cgroup| {
            let owner = runner.world.spawn(INIT, "node script.js");
            runner.world.move_to(owner, cgroup);
            runner.world.spawn(owner, line)
        };
        let [old, _outside, hidden] = ["/ci.slice/job", "/ci.slice2", CI].map(|it| start_in(&mut runner, it));
        runner.world.task(hidden).hides_cgroup = true;
        runner.world.pass(MINUTE * 10);
        let _young = start_in(&mut runner, CI);
        runner.mode.one_off = true;
        runner.mode.with_probes = false;
        runner.start();
        runner.run_for(Duration::from_secs(20));

        assert_eq!((runner.rules_of("workload-reaped", old), &runner.signalled[..]), (vec![2], &[old][..]), "{line}");
        assert_eq!(runner.events_of("workload-reaped", old)[0].scope, Some(Text::new("ci")));
        assert!(runner.core().is_settled());
    }
}

#[test]
fn a_driver_is_not_reaped_while_it_has_a_browser_in_a_dry_run_even_one_that_a_pretended_death_has_detached() {
    for uid in [UID, CI_UID] {
        let mut runner = Runner::running(only_watching(by_user()));
        let (owner, driver) = script_with_driver(&mut runner);
        let browser = runner.world.spawn_as(driver, uid, THROWAWAY);
        runner.world.listen(browser, 9222);
        let viewer = runner.world.spawn(INIT, "viewer");
        runner.world.connect(viewer, browser);
        runner.run_for(MINUTE);
        runner.world.exit(owner, FAILED);
        runner.run_for(MINUTE);
        runner.reload(only_watching(by_user()));
        runner.run_for(MINUTE * 90);
        assert_eq!(runner.signalled, if uid == UID { vec![driver] } else { vec![] });
    }
}

#[test]
fn a_driver_that_starts_a_browser_in_a_dry_run_just_after_its_verdict_is_not_signalled() {
    for uid in [UID, CI_UID] {
        let mut runner = Runner::running(only_watching(by_user()));
        let (owner, driver) = script_with_driver(&mut runner);
        runner.world.exit(owner, FAILED);
        runner.work_until_inspected();
        let victims = runner.name_victims();
        assert_eq!(victims.len(), 1);
        runner.world.spawn_as(driver, uid, THROWAWAY);
        runner.signal(victims);
        runner.run_for(MINUTE);
        assert_eq!(runner.signalled.contains(&driver), uid == UID);
    }
}

#[test]
fn a_driver_is_reaped_though_the_scope_of_its_new_browser_was_not_known_at_the_death() {
    let mut runner = Runner::running(only_watching(by_cgroup()));
    let (owner, driver) = script_with_driver(&mut runner);
    let browser = runner.world.spawn(driver, THROWAWAY);
    runner.world.exit(owner, FAILED);
    runner.run_for(MINUTE);
    assert_eq!(runner.signalled, [driver, browser]);
}

#[test]
fn a_browser_keeps_its_scope_when_it_crashes_and_leaves_helpers_in_another_cgroup() {
    for cgroup in ["/user.slice", CI] {
        let mut runner = Runner::running(only_watching(by_cgroup()));
        let (owner, browser) = runner.script_with_browser();
        let helper = runner.world.spawn(browser, "chromium --type=zygote");
        runner.world.task(browser).cgroup = cgroup;
        runner.run_for(MINUTE);
        runner.world.kill(browser, INIT);
        runner.run_for(MINUTE);
        runner.world.exit(owner, 0);
        runner.run_for(MINUTE);
        let expected = if cgroup == CI { (vec![], vec![]) } else { (vec![helper], vec![browser]) };
        assert_eq!((runner.signalled, runner.removed), expected);
    }
}

#[test]
fn a_move_into_a_dry_run_saves_the_profile_of_a_browser_that_ends_while_the_daemon_is_down() {
    for cgroup in ["/ci.slice2", CI] {
        let mut runner = Runner::running(only_watching(by_cgroup()));
        let (owner, browser) = runner.script_with_browser();
        runner.world.move_to(browser, cgroup);
        runner.run_for(MINUTE);
        runner.crash();
        runner.world.exit(browser, 0);
        runner.world.exit(owner, 0);
        runner.start();
        runner.run_for(MINUTE);
        assert_eq!(runner.removed.is_empty(), cgroup == CI);
    }
}

#[test]
fn a_browser_is_not_reaped_while_a_user_in_a_dry_run_runs_one_of_its_helpers() {
    for uid in [UID, CI_UID] {
        let mut runner = Runner::running(only_watching(by_user()));
        let (owner, browser) = runner.script_with_browser();
        runner.world.spawn_as(browser, uid, "chromium --type=zygote");
        runner.world.exit(owner, FAILED);
        runner.run_for(MINUTE);
        let [reaped] = runner.events_of("workload-reaped", browser)[..] else { panic!("{:#?}", runner.events) };
        assert_eq!((reaped.dry_run, runner.signalled.len()), if uid == UID { (false, 2) } else { (true, 0) });
    }
}

#[test]
fn a_scope_protects_what_its_user_starts_during_the_reap_of_a_job_in_another_scope() {
    for uid in [UID, CI_UID] {
        let mut policy = with_scope(defaults(), by_user(), WorkloadPolicy::default());
        policy.default.also_reap = [LeakClass::Job].into();
        let scope_protect = vec![(Text::new("ci"), Globs::of(&["valued"]))];
        policy.classifier = Arc::new(Classifier { scope_protect, ..classifier(Catalogue::default(), &[], false) });
        let mut runner = Runner::running(policy);
        let harness = runner.world.spawn(INIT, "claude");
        // One with an odd pid ignores SIGTERM.
        let jobs = [(); 2].map(|()| runner.world.spawn(harness, "node vite.js"));
        let job = jobs.into_iter().find(|it| it.pid % 2 == 1).unwrap();
        runner.run_for(MINUTE);
        runner.world.exit(harness, 0);
        runner.run_for(Duration::from_secs(7));
        assert!(runner.signalled.contains(&job) && runner.world.is_running(job));

        let valued = runner.world.spawn_as(job, uid, "valued");
        runner.run_for(MINUTE);
        assert_eq!([job, valued].map(|it| runner.world.is_running(it)), [uid == CI_UID; 2]);
    }
}
