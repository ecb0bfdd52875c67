//! Programs that run browsers for someone else.

use procwarden_tests::scene::Selenium;
use procwarden_tests::{Daemon, Group, Puppet, isolated, process};

#[test]
fn a_killed_script_takes_its_driver_and_browser_whose_own_connection_is_no_client() {
    isolated(|| {
        let daemon = Daemon::start();
        let neighbour = Selenium::start();
        for name in ["chromedriver", "geckodriver"] {
            let leak = Selenium::with(name, Group::Inherited);
            leak.script.kill();
            let reaped = daemon.on_workload("workload-reaped", leak.driver.pid);
            assert_eq!((reaped.rule(), reaped.text("procwarden.workload.kind")), (7, "driver"));
            process::wait_gone(&[leak.driver.pid]);
            daemon.expect_reaped(&leak.browser, 7);
        }
        daemon.expect_spared(&neighbour.browser);
        assert!(process::is_alive(neighbour.driver.pid));
    });
}

#[test]
fn a_killed_driver_takes_its_browser_and_not_its_script() {
    isolated(|| {
        let daemon = Daemon::start();
        let selenium = Selenium::start();
        selenium.driver.kill();
        assert_eq!(daemon.expect_reaped(&selenium.browser, 7)["procwarden.owner.name"], "chromedriver");
        assert!(process::is_alive(selenium.script.pid));
    });
}

#[test]
fn a_client_of_the_driver_spares_driver_and_browser() {
    isolated(|| {
        let daemon = Daemon::start();
        let selenium = Selenium::start();
        Puppet::start("client").connect(selenium.driver_port);
        selenium.script.kill();

        assert_eq!(daemon.on_workload("workload-detached", selenium.driver.pid).rule(), 5);
        daemon.expect_spared(&selenium.browser);
        assert!(process::is_alive(selenium.driver.pid));
    });
}

#[test]
fn a_client_of_the_browser_spares_it_when_its_driver_is_reaped() {
    isolated(|| {
        let daemon = Daemon::start();
        let selenium = Selenium::start();
        Puppet::start("client").connect(selenium.browser.port);
        selenium.script.kill();

        process::wait_gone(&[selenium.driver.pid]);
        daemon.expect_detached(&selenium.browser, 5);
    });
}

#[test]
fn only_chromedriver_detaches_a_browser_by_giving_it_a_process_group() {
    isolated(|| {
        let daemon = Daemon::start();
        let (detached, other) = (Selenium::with("chromedriver", Group::Own), Selenium::with("geckodriver", Group::Own));
        detached.script.kill();
        other.script.kill();

        daemon.expect_reaped(&other.browser, 7);
        process::wait_gone(&[detached.driver.pid]);
        daemon.expect_detached(&detached.browser, 6);
    });
}
