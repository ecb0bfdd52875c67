//! Browsers that are alive and of no use. They are flagged, never killed.

use std::fs;
use std::time::Duration;

use procwarden_tests::{Browser, Daemon, Group, Order, Puppet, Signal, isolated, meanwhile, paths, process};

#[test]
fn a_stopped_browser_is_wedged_and_its_replaced_executable_is_noted() {
    isolated(|| {
        let daemon = Daemon::setup().checking_often(&[]).start();
        let mut owner = Puppet::start("script");
        let (current, outdated) = (owner.open(&Browser::new()), owner.open(&Browser::new().named("chrome")));
        fs::rename(paths::stand_in("upgrade"), paths::stand_in("chrome")).unwrap();

        for (browser, replaced) in [(current, false), (outdated, true)] {
            process::stop(browser.pid);
            let wedged = daemon.about("browser-wedged", browser.pid);
            assert_eq!(wedged["procwarden.symptom"], "stopped");
            assert_eq!(wedged["procwarden.executable_replaced"], replaced);
            daemon.let_checks_pass();
            process::signal(browser.pid, Signal::SIGCONT);
            daemon.cleared("browser-wedged", browser.pid);
            browser.assert_untouched();
        }
    });
}

#[test]
fn a_browser_that_leaves_its_port_or_pipe_unread_is_wedged() {
    isolated(|| {
        let daemon = Daemon::setup().checking_often(&[]).start();
        let mut owner = Puppet::start("script");
        let mut deaf = [Browser::new(), Browser::new().piped()].map(|browser| owner.open_obedient(&browser));
        let hearing = owner.open(&Browser::new());
        owner.connect(deaf[0].0.port);
        owner.connect(hearing.port);
        deaf.iter_mut().for_each(|(_, main)| _ = main.order(Order::Deaf(true)));
        owner.order(Order::Send(2000));

        for (browser, main) in &mut deaf {
            assert_eq!(daemon.about("browser-wedged", browser.pid)["procwarden.symptom"], "channel-unread");
            main.order(Order::Deaf(false));
            daemon.cleared("browser-wedged", browser.pid);
        }
        assert_eq!(daemon.subjects("browser-wedged").len(), 2);
    });
}

#[test]
fn a_browser_that_burns_cpu_is_wedged_only_while_it_gets_no_commands() {
    isolated(|| {
        let daemon = Daemon::setup().checking_often(&[]).start();
        let mut owner = Puppet::start("script");
        let plan = Browser::new();
        let mut main = owner.spawn_puppet(plan.launch().arg("--stand-in-obey").group(Group::Session));
        let browser = plan.running();
        process::favour(main.pid);
        owner.connect(browser.port);
        main.order(Order::Spin(true));

        assert_eq!(daemon.about("browser-wedged", browser.pid)["procwarden.symptom"], "spinning");
        meanwhile(
            Duration::from_millis(100),
            || _ = owner.order(Order::Send(300)),
            || {
                daemon.cleared("browser-wedged", browser.pid);
            },
        );
        browser.assert_untouched();
    });
}
