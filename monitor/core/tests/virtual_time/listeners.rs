//! Control ports that come into sight late.

use std::time::Duration;

use monitor_core::Input;
use monitor_core::domain::Port;

use crate::driver::{Driver, MINUTE, defaults};
use crate::world::{FAILED, INIT};

const PORT: Port = Port { namespace: 1, number: 9222 };

#[test]
fn a_client_that_comes_unheard_to_a_port_which_only_the_trial_found_saves_the_browser() {
    for has_client in [false, true] {
        let mut driver = Driver::running(defaults());
        let (owner, browser) = driver.script_with_browser();
        let client = driver.world.spawn(INIT, "viewer");
        driver.world.ports.insert(browser, PORT);
        driver.world.exit(owner, FAILED);
        driver.work_until_inspected();
        assert!(driver.core().host().workloads.get(browser).unwrap().is_judged() && driver.world.channels.is_empty());
        if has_client {
            driver.world.add_channel(client, browser);
        }
        driver.run_for(MINUTE);
        assert_eq!(driver.signalled.is_empty(), has_client);
    }
}

#[test]
fn a_listener_that_is_heard_before_it_is_in_the_table_is_found_and_then_the_looking_stops() {
    let mut driver = Driver::running(defaults());
    let (_, browser) = driver.script_with_browser();
    driver.world.ring.push((driver.world.now, Input::Listening(browser)));
    driver.run_for(Duration::from_millis(1));
    driver.world.ports.insert(browser, PORT);
    driver.run_for(Duration::from_secs(1));
    assert_eq!(driver.core().host().workloads.get(browser).unwrap().ports(), [PORT]);

    let inspections = driver.inspections;
    driver.run_for(MINUTE);
    assert_eq!(driver.inspections, inspections);
}
