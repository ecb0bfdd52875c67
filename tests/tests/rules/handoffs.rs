//! Browsers left on purpose, and marks that protect.

use procwarden_tests::{Browser, Daemon, Order, Puppet, Signal, isolated, process};

#[test]
fn a_shell_that_exits_before_its_browser_starts_has_left_it_behind() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let late = r#"(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; exec "$@") &"#;
        let plan = Browser::new();
        process::wait_gone(&[owner.spawn(plan.launch().in_shell(late))]);
        owner.order(Order::Reap);
        let browser = plan.running();
        daemon.expect_detached(&browser, 9);
        owner.kill();
        daemon.expect_spared(&browser);
    });
}

#[test]
fn nohup_and_setsid_hand_a_browser_off() {
    isolated(|| {
        let daemon = Daemon::start();
        for wrapper in [&["nohup"][..], &["setsid"], &["setsid", "--fork"], &["nohup", "sh", "-c", r#""$@"; :"#, "sh"]]
        {
            let mut owner = Puppet::start("script");
            let browser = owner.open_as(&Browser::new(), |launch| launch.behind(wrapper));
            owner.kill();
            daemon.expect_detached(&browser, 6).evidence("left-through");
        }
    });
}

#[test]
fn the_browser_of_a_script_under_nohup_is_reaped_when_the_script_is_killed() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut scraper = Puppet::start_as(&Puppet::launch("node").in_shell(r#"nohup "$@" >/dev/null &"#));
        let browser = scraper.open(&Browser::new());
        daemon.expect_spared(&browser);
        scraper.kill();
        daemon.expect_reaped(&browser, 7);
    });
}

#[test]
fn a_background_job_outlives_an_interactive_shell_but_not_a_script() {
    isolated(|| {
        let daemon = Daemon::start();
        let [interactive, scripted] = ["-ic", "-c"].map(|flags| {
            let browser = Browser::new();
            let shell = process::spawn(&browser.launch().behind(&["bash", "--norc", flags, r#""$@" & wait"#, "bash"]));
            let running = browser.running();
            process::signal(shell, Signal::SIGKILL);
            running
        });
        daemon.expect_reaped(&scripted, 7);
        daemon.expect_detached(&interactive, 6);
    });
}

#[test]
fn the_keep_variable_spares_a_browser_only_when_it_is_1() {
    isolated(|| {
        let daemon = Daemon::start();
        let [kept, unmarked] = [1, 0].map(|value| {
            let mut owner = Puppet::start_as(&Puppet::launch("script").env("PROCWARDEN_KEEP", value));
            let browser = owner.open(&Browser::new());
            owner.kill();
            browser
        });
        daemon.expect_reaped(&unmarked, 7);
        daemon.expect_detached(&kept, 1).evidence("keep-mark");
    });
}

#[test]
fn the_keep_variable_of_an_owner_holds_though_it_gives_its_browser_another_environment() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start_as(&Puppet::launch("script").env("PROCWARDEN_KEEP", 1));
        let browser = owner.open_as(&Browser::new(), |launch| launch.behind(&["env", "-i"]));
        daemon.barrier();
        owner.kill();
        daemon.expect_detached(&browser, 1);
    });
}

#[test]
fn protect_spares_what_it_matches_and_the_ancestors_of_that() {
    isolated(|| {
        let daemon = Daemon::setup().policy(&[r#"protect = ["--kiosk-*", "backup"]"#]).start();
        let mut owner = Puppet::start("script");
        let matching = owner.open(&Browser::new().arg("--kiosk-lobby"));
        let (ancestor, mut main) = owner.open_obedient(&Browser::new());
        main.spawn_puppet(Puppet::launch("backup"));
        let (near_miss, mut main) = owner.open_obedient(&Browser::new().arg("--no--kiosk-lobby"));
        main.spawn_puppet(Puppet::launch("backups"));
        owner.kill();

        daemon.expect_reaped(&near_miss, 7);
        daemon.expect_detached(&matching, 1);
        daemon.expect_detached(&ancestor, 1);
    });
}
