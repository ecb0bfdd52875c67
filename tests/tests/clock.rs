//! The wall clock is stepped. No namespace has a wall clock of its own, so this needs a virtual machine.

use std::fs;
use std::time::Duration;

use nix::time::ClockId;
use procwarden_tests::{Browser, Daemon, Puppet, assert_disposable_machine, isolated, process, scene};

const YEAR: Duration = Duration::from_hours(365 * 24);

fn set_clock(time: Duration) {
    assert_disposable_machine();
    ClockId::CLOCK_REALTIME.set_time(time.into()).unwrap();
}

#[test]
fn a_step_of_the_wall_clock_ages_nothing_and_stalls_nothing() {
    isolated(|| {
        let today = Duration::from(ClockId::CLOCK_REALTIME.now().unwrap());
        let mut daemon = Daemon::setup().checking_often(&[r#"max_age = "1h""#, r#"idle_after = "1h""#]).start();
        let detached = scene::left_behind(&Browser::new());
        daemon.expect_detached(&detached, 9);
        let mut owner = Puppet::start("script");
        let owned = owner.open(&Browser::new());
        daemon.on_workload("workload-started", owned.pid);

        for time in [today + YEAR, today - YEAR] {
            set_clock(time);
            daemon.let_checks_pass();
            daemon.expect_spared(&detached);
            daemon.expect_spared(&owned);
            assert_eq!(daemon.subjects("workload-idle"), [0; 0]);
        }

        // A directory from before the step back seems to have been made after its browser started.
        let old = Browser::new();
        set_clock(today);
        fs::create_dir(&old.profile).unwrap();
        set_clock(today - YEAR);
        daemon.expect_reaped(&scene::orphan(&old), 7);
        daemon.let_removals_finish();
        assert!(old.profile.exists());

        // The ledger's times and ids are as good as before.
        daemon.restart();
        daemon.expect_spared(&detached);
        let id = process::id(owned.pid);
        owner.kill();
        assert_eq!(daemon.expect_reaped(&owned, 7)["procwarden.workload.id"], id);
        daemon.profile_removed(&owned.profile);
        set_clock(today);
    });
}

/// On Linux 5.10, tmpfs does not record when a directory was made.
#[test]
fn an_old_profile_with_a_launchers_name_stays_although_it_was_listed_and_written_to_just_now() {
    isolated(|| {
        let today = Duration::from(ClockId::CLOCK_REALTIME.now().unwrap());
        let (old, new) = (Browser::new(), Browser::new());
        for (browser, time) in [(&old, today - YEAR), (&new, today)] {
            set_clock(time);
            fs::create_dir(&browser.profile).unwrap();
            fs::write(browser.profile.join("First Run"), "").unwrap();
        }
        assert_eq!(fs::read_dir(&old.profile).unwrap().count(), 1);

        let daemon = Daemon::start();
        for browser in [&old, &new] {
            daemon.expect_reaped(&scene::orphan(browser), 7);
        }
        daemon.profile_removed(&new.profile);
        daemon.let_removals_finish();
        assert!(old.profile.join("First Run").exists());
    });
}
