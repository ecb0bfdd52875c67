//! A profile is removed only if a launcher made it, and only once nobody who could want it again lives.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::time::Duration;

use procwarden_tests::scene::Selenium;
use procwarden_tests::{Browser, Daemon, Puppet, Running, Signal, isolated, process};

use crate::profiles::{is_whole, wait_found};

/// Ends every process as the owner's `close` would, but leaves the profile.
fn close(owner: &mut Puppet, browser: &Running) {
    browser.pids().into_iter().for_each(|pid| owner.signal(pid, Signal::SIGKILL));
    browser.wait_gone();
}

/// File times are coarse, so what is to look newer than a process has to wait a little.
fn wait_to_age(pid: u32) {
    process::wait_to_age(pid, Duration::from_millis(100));
}

fn made_beforehand(name: &str, mode: u32) -> Browser {
    DirBuilder::new().mode(mode).create(format!("/tmp/{name}")).unwrap();
    Browser::new().profile(format!("/tmp/{name}"))
}

#[test]
fn the_profile_of_a_browser_that_left_by_itself_goes_when_its_owner_does() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let browser = owner.open(&Browser::new());
        wait_found(&daemon, &browser);
        close(&mut owner, &browser);
        daemon.on_workload("workload-ended", browser.pid);
        daemon.let_removals_finish();
        assert!(is_whole(&browser.profile));

        owner.exit(0);
        daemon.profile_removed(&browser.profile);
        assert!(!browser.profile.exists());
    });
}

#[test]
fn a_profile_that_a_live_owner_forgot_goes_after_idle_after() {
    isolated(|| {
        let daemon = Daemon::setup().checking_often(&[r#"idle_after = "1s""#]).start();
        let mut owner = Puppet::start("script");
        let (closed, open) = (owner.open(&Browser::new()), owner.open(&Browser::new()));
        wait_found(&daemon, &closed);
        close(&mut owner, &closed);

        daemon.profile_removed(&closed.profile);
        assert!(!closed.profile.exists());
        daemon.expect_spared(&open);
    });
}

#[test]
fn a_folder_that_a_slow_driver_made_in_the_profile_is_no_sign_of_earlier_use() {
    isolated(|| {
        let daemon = Daemon::start();
        let prepare = |name| {
            let plan = made_beforehand(name, 0o700);
            DirBuilder::new().create(plan.profile.join("Default")).unwrap();
            wait_to_age(Puppet::start("clock").pid);
            plan
        };
        let mut script = Puppet::start("script");
        wait_to_age(script.pid);
        let used = prepare("browser-profile-account1");
        let mut driver = script.spawn_puppet(Puppet::launch("chromedriver"));
        let fresh = prepare("browser-profile-k3_9xq2a");
        let [used, fresh] = [used, fresh].map(|plan| driver.open(&plan));
        script.kill();

        daemon.profile_removed(&fresh.profile);
        daemon.expect_reaped(&used, 7);
        daemon.let_removals_finish();
        assert!(is_whole(&used.profile));
    });
}

#[test]
fn a_name_that_a_person_might_type_counts_only_as_its_launcher_makes_it() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let used_before = Browser::new().profile("/tmp/browser-profile-account1");
        DirBuilder::new().recursive(true).mode(0o700).create(used_before.profile.join("Default")).unwrap();
        wait_to_age(Puppet::start("clock").pid);
        let generated = [
            made_beforehand("browser-profile-k3_9xq2a", 0o700),
            made_beforehand("uc_k3_9xq2a", 0o700),
            made_beforehand("lighthouse.Ab3dEfg", 0o700),
            made_beforehand("karma-40213577", 0o755),
        ];
        let typed = [
            made_beforehand("browser-profile-alice", 0o700),
            made_beforehand("browser-profile-Shopping", 0o700),
            made_beforehand("browser-profile-worker_1", 0o755),
            made_beforehand("browser-profile-personal", 0o700).piped(),
            made_beforehand("agent-browser-profile-1", 0o755),
            made_beforehand("uc_my-login", 0o700),
            made_beforehand("lighthouse.old", 0o700),
            made_beforehand("karma-login", 0o755),
            made_beforehand("karma-123456789", 0o755),
            used_before,
        ];
        let (generated, typed) = (generated.map(|it| owner.open(&it)), typed.map(|it| owner.open(&it)));
        let one_shot = owner.open(&made_beforehand("browser-profile-k3_9xq2b", 0o700).arg("--dump-dom"));
        daemon.barrier();
        owner.signal(one_shot.pid, Signal::SIGKILL);
        owner.kill();

        generated.iter().for_each(|browser| drop(daemon.profile_removed(&browser.profile)));
        typed.iter().for_each(|browser| drop(daemon.expect_reaped(browser, 7)));
        process::wait_gone(&one_shot.pids());
        daemon.let_removals_finish();
        typed.iter().chain([&one_shot]).for_each(|browser| assert!(is_whole(&browser.profile), "{browser:?}"));
    });
}

#[test]
fn a_profile_waits_for_the_owner_of_a_driver_or_relay_and_for_a_wrapper_also_across_a_restart() {
    isolated(|| {
        let mut daemon = Daemon::start();
        let mut selenium = Selenium::start();
        let mut python = Puppet::start("python3");
        let relay = Puppet::launch("node").arg("run-driver").obeying();
        let mut relay = python.spawn_puppet(relay);
        let relayed = relay.open(&Browser::new());
        let mut owner = Puppet::start("script");
        let wrapped = owner.open_as(&Browser::new(), |launch| launch.in_shell(r#""$@"; sleep 600; :"#));
        let wrapper = process::parent(wrapped.pid).unwrap();
        let browsers = [selenium.browser.clone(), relayed, wrapped];
        browsers.iter().for_each(|browser| wait_found(&daemon, browser));
        for (browser, owner) in browsers.iter().zip([&mut selenium.driver, &mut relay, &mut owner]) {
            close(owner, browser);
            owner.exit(0);
        }
        daemon.let_removals_finish();
        daemon.restart();

        for (browser, maker) in browsers.iter().zip([selenium.script.pid, python.pid, wrapper]) {
            daemon.let_removals_finish();
            assert!(is_whole(&browser.profile), "{browser:?}");
            process::signal(maker, Signal::SIGKILL);
            daemon.profile_removed(&browser.profile);
        }
    });
}

#[test]
fn a_profile_that_a_script_hands_to_one_child_after_another_waits_for_the_script() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut script = Puppet::start("script");
        wait_to_age(script.pid);
        let profile = made_beforehand("browser-profile-k3_9xq2a", 0o700).profile;
        for _ in 0..2 {
            let mut step = script.spawn_puppet(Puppet::launch("step"));
            wait_to_age(step.pid);
            let browser = step.open(&Browser::new().profile(&profile));
            daemon.barrier();
            close(&mut step, &browser);
            step.exit(0);
            daemon.let_removals_finish();
            assert!(is_whole(&profile));
        }
        script.exit(0);
        daemon.profile_removed(&profile);
    });
}

#[test]
fn a_keep_mark_or_protect_covers_the_profile() {
    isolated(|| {
        let mut daemon =
            Daemon::setup().policy(&[r#"protect = ["--kiosk", "/tmp/puppeteer_dev_profile-named"]"#]).start();
        let mut owner = Puppet::start("script");
        let by_variable = owner.open_as(&Browser::new(), |launch| launch.env("PROCWARDEN_KEEP", 1));
        let by_argument = owner.open(&Browser::new().arg("--kiosk"));
        let by_path = owner.open(&Browser::new().profile("/tmp/puppeteer_dev_profile-named"));
        let [by_command, by_reload, unseen_end, unmarked] = [(); 4].map(|()| owner.open(&Browser::new()));
        for browser in [&by_command, &unseen_end] {
            daemon.ask(&["keep", &browser.pid.to_string()]);
        }
        wait_found(&daemon, &unseen_end);
        for browser in [&by_variable, &by_argument, &by_path, &by_command, &by_reload, &unmarked] {
            wait_found(&daemon, browser);
            close(&mut owner, browser);
        }
        daemon.barrier();
        daemon.reload(&format!("[policy]\nprotect = [\"--user-data-dir={}\"]", by_reload.profile.display()));
        daemon.stop();
        close(&mut owner, &unseen_end);
        let daemon = daemon.setup.start();
        owner.exit(0);

        daemon.profile_removed(&unmarked.profile);
        daemon.let_removals_finish();
        for browser in [by_variable, by_argument, by_path, by_command, by_reload, unseen_end] {
            assert!(is_whole(&browser.profile), "{browser:?}");
        }
    });
}

#[test]
fn a_profile_that_waits_is_not_removed_once_the_catalogue_no_longer_names_it() {
    isolated(|| {
        let mut daemon = Daemon::setup().config("[catalogue]\nprofiles = ['browser-profile-*']").start();
        let mut owner = Puppet::start("script");
        let [renamed, plain] = [Browser::new().profile("/tmp/browser-profile-alice"), Browser::new()].map(|plan| {
            let browser = owner.open(&plan);
            wait_found(&daemon, &browser);
            close(&mut owner, &browser);
            browser
        });
        daemon.barrier();
        daemon.reload("");
        owner.exit(0);
        daemon.profile_removed(&plain.profile);
        daemon.let_removals_finish();
        assert!(is_whole(&renamed.profile));
    });
}
