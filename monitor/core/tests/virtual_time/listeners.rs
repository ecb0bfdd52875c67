//! Control ports that come into sight late.

use std::time::Duration;

use monitor_core::Input;
use monitor_core::domain::Port;

use crate::runner::{MINUTE, Runner, defaults};
use crate::world::{FAILED, INIT};

const PORT: Port = Port { namespace: 1, number: 9222 };

#[test]
fn a_client_that_comes_unheard_to_a_port_which_only_the_trial_found_saves_the_browser() {
    for has_client in [false, true] {
        let mut runner = Runner::running(defaults());
        let (owner, browser) = runner.script_with_browser();
        let client = runner.world.spawn(INIT, "viewer");
        runner.world.ports.insert(browser, PORT);
        runner.world.exit(owner, FAILED);
        runner.work_until_inspected();
        assert!(runner.core().host().workloads.get(browser).unwrap().is_judged() && runner.world.channels.is_empty());
        if has_client {
            runner.world.add_channel(client, browser);
        }
        runner.run_for(MINUTE);
        assert_eq!(runner.signalled.is_empty(), has_client);
    }
}

#[test]
fn a_listener_that_is_heard_before_it_is_in_the_table_is_found_and_then_the_looking_stops() {
    let mut runner = Runner::running(defaults());
    let (_, browser) = runner.script_with_browser();
    runner.world.ring.push((runner.world.now, Input::Listening(browser)));
    runner.run_for(Duration::from_millis(1));
    runner.world.ports.insert(browser, PORT);
    runner.run_for(Duration::from_secs(1));
    assert_eq!(runner.core().host().workloads.get(browser).unwrap().ports(), [PORT]);

    let inspections = runner.inspections;
    runner.run_for(MINUTE);
    assert_eq!(runner.inspections, inspections);
}
