//! Control ports that come into sight late.

use std::time::Duration;

use monitor_common::Port;

use crate::model::observation::Observation;
use crate::policy::Settings;
use crate::policy::tests::host::{Host, MINUTE};
use crate::policy::tests::world::FAILED;

const PORT: Port = Port { namespace: 1, number: 9222 };

#[test]
fn a_client_that_comes_unheard_to_a_port_which_only_the_trial_found_saves_the_browser() {
    for has_client in [false, true] {
        let mut host = Host::running(Settings::default());
        let (owner, browser) = host.script_with_browser();
        let client = host.spawn(host.world.init, "viewer");
        host.ports.push(PORT);
        host.world.exit(owner, FAILED);
        host.work_until_inspected();
        assert_eq!(host.found_client.get(&browser), Some(&None));
        host.clients.extend(has_client.then_some((browser, client)));
        host.run_for(MINUTE);
        assert_eq!(host.signalled.is_empty(), has_client);
    }
}

#[test]
fn a_listener_that_is_heard_before_it_is_in_the_table_is_found_and_then_the_looking_stops() {
    let mut host = Host::running(Settings::default());
    let (_, browser) = host.script_with_browser();
    host.world.ring.push_back((host.world.now, Observation::Listening(browser)));
    host.run_for(Duration::from_millis(1));
    host.ports.push(PORT);
    host.run_for(Duration::from_secs(1));
    assert_eq!(host.warden.as_ref().unwrap().workloads()[&browser].ports, [PORT]);

    let inspections = host.inspections;
    host.run_for(MINUTE);
    assert_eq!(host.inspections, inspections);
}
