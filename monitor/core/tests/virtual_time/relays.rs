//! A relay that has outlived its owner keeps its browser only while commands still come through it.

use std::time::Duration;

use crate::runner::{MINUTE, Runner, defaults};
use crate::world::{FAILED, INIT, THROWAWAY};

#[test]
fn a_command_keeps_a_relays_browser_although_a_connection_that_had_sent_as_many_bytes_closes() {
    for has_command in [false, true] {
        let mut runner = Runner::running(defaults());
        let owner = runner.world.spawn(INIT, "python3 main.py");
        let relay = runner.world.spawn(owner, "node cli.js run-driver");
        let browser = runner.world.spawn(relay, &format!("{THROWAWAY} --remote-debugging-port=9222"));
        runner.world.listen(browser, 9222);
        runner.world.add_channel(relay, browser);
        runner.run_for(MINUTE);
        runner.world.exit(owner, FAILED);
        runner.run_for(Duration::from_secs(2));
        if has_command {
            runner.world.hang_up(relay);
            runner.world.add_channel(relay, browser);
        }
        runner.run_for(MINUTE);
        assert_eq!(runner.signalled.contains(&browser), !has_command, "with a command: {has_command}");
    }
}
