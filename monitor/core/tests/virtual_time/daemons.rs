//! A daemon is catalogue data, under any name.

use monitor_core::Policy;

use crate::runner::{MINUTE, Runner, classifier};
use crate::world::{INIT, THROWAWAY};

/// Whether a driver called `pilot`, with these keys and this environment, goes with its browser in two idle hours.
fn is_reaped(keys: &str, environment: &str) -> bool {
    let entry = format!("[[workload]]\nname = 'pilot'\nkind = 'driver'\nexecutables = ['pilot']\n{keys}");
    let mut runner = Runner::running(Policy::with(classifier(toml::from_str(&entry).unwrap(), &[], false)));
    let cli = runner.world.spawn(INIT, "cli");
    let daemon = runner.world.spawn(cli, &format!("{environment} pilot"));
    let browser = runner.world.spawn(daemon, THROWAWAY);
    runner.run_for(MINUTE * 120);
    assert!(runner.signalled.is_empty() || runner.signalled == [daemon, browser]);
    runner.rules_of("workload-reaped", daemon) == [11]
}

#[test]
fn a_daemon_table_gives_the_marker_and_the_timeout_their_names() {
    let keys = "daemon = { marker = 'PILOT=serve', idle_timeout_variable = 'PILOT_IDLE' }";
    assert!(is_reaped(keys, "PILOT=serve"));
    assert!(!is_reaped(keys, "PILOT=serve PILOT_IDLE=0"));
    assert!(!is_reaped(keys, "PILOT=server"));
    assert!(!is_reaped(keys, "AGENT_BROWSER_DAEMON=1"));
}

#[test]
fn the_released_key_stands_for_all_that_agent_browser_does() {
    let keys = "agent_browser_daemon = true";
    assert!(is_reaped(keys, "AGENT_BROWSER_DAEMON=1"));
    assert!(!is_reaped(keys, "AGENT_BROWSER_DAEMON=1 AGENT_BROWSER_IDLE_TIMEOUT_MS=0"));
    assert!(!is_reaped(keys, "AGENT_BROWSER_DAEMON=1 AGENT_BROWSER_SESSION_NAME=work"));
    assert!(!is_reaped(keys, "OTHER=1"));
}
