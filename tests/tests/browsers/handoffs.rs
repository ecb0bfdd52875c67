//! Each way in which a launcher leaves a browser on purpose: the browser is spared, and then used again.

use std::net::TcpStream;

use procwarden_tests::script::{Script, TITLE, agent_browser, agent_browser_cli, launcher, visit};
use procwarden_tests::{Daemon, Signal, chromium, isolated, process, wait_until};

/// Checks that the daemon, having judged all that has happened, killed nothing.
#[track_caller]
fn expect_no_kill(daemon: &Daemon) {
    daemon.barrier();
    assert_eq!(daemon.subjects("process-killed"), [0; 0]);
}

/// Lets the script end, and uses its browser once that is detached under `rule`.
#[track_caller]
fn hand_off(daemon: &Daemon, file: &str, mode: &str, rule: u64) -> Script {
    let mut script = Script::start(&launcher(file, mode));
    script.finish();
    assert_eq!(daemon.on_workload("workload-detached", chromium::main()).rule(), rule);
    if let Some(address) = script.endpoint.strip_prefix("http://") {
        wait_until("the browser to listen", || TcpStream::connect(address).is_ok());
    }
    expect_no_kill(daemon);
    visit("cdp", &script.endpoint);
    script
}

#[test]
fn the_agent_browser_cli_leaves_its_browser_to_its_daemon() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut script = Script::start(&agent_browser("old"));
        let browser = chromium::main();
        expect_no_kill(&daemon);
        assert_eq!(script.work(), TITLE);
        assert_eq!(chromium::main(), browser);
        daemon.expect_no_findings();
    });
}

#[test]
fn a_nohup_browser_outlives_its_shell_and_an_agent_browser_that_borrows_it() {
    isolated(|| {
        let daemon = Daemon::start();
        let script = hand_off(&daemon, "shell.sh", "nohup", 6);
        let borrower = || agent_browser_cli("new").arg("--cdp").arg("9222");
        process::run(&borrower().arg("open").arg("about:blank"));
        let borrowing = process::find(|pid| process::name(pid).starts_with("agent-browser"));
        process::signal(borrowing[0], Signal::SIGKILL);
        process::wait_gone(&borrowing);

        expect_no_kill(&daemon);
        visit("cdp", &script.endpoint);
    });
}

#[test]
fn chrome_launcher_leaves_a_browser_with_unref() {
    isolated(|| drop(hand_off(&Daemon::start(), "chrome-launcher.js", "unref", 9)));
}

#[test]
fn selenium_leaves_a_browser_with_detach() {
    isolated(|| drop(hand_off(&Daemon::start(), "with_selenium.py", "detach", 6)));
}

#[test]
fn puppeteer_leaves_a_browser_when_its_exit_hook_is_removed() {
    isolated(|| drop(hand_off(&Daemon::start(), "puppeteer.js", "hand-off", 9)));
}

#[test]
fn puppeteer_disconnects_and_comes_back_and_its_own_kill_at_exit_is_no_crash() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut script = Script::start(&launcher("puppeteer.js", "disconnect"));
        let browser = chromium::main();
        expect_no_kill(&daemon);
        visit("cdp", &script.endpoint);
        daemon.expect_no_findings();

        script.finish();
        daemon.on_workload("workload-ended", browser);
        assert_eq!(daemon.subjects("browser-crashed"), [0; 0]);
    });
}

#[test]
fn playwrights_server_keeps_its_browser_between_clients() {
    isolated(|| {
        let daemon = Daemon::start();
        let server = Script::start(&launcher("playwright.js", "server"));
        visit("playwright", &server.endpoint);
        expect_no_kill(&daemon);
        visit("playwright", &server.endpoint);
        daemon.expect_no_findings();
    });
}

#[test]
fn a_selenium_script_that_daemonizes_keeps_its_browser_until_the_fork_is_killed() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut script = Script::start(&launcher("with_selenium.py", "daemonize"));
        assert_eq!(daemon.about("owner-died", script.pid).rule(), 5);
        expect_no_kill(&daemon);
        assert_eq!(script.work(), TITLE);

        process::signal(script.owner, Signal::SIGKILL);
        chromium::wait_all_gone();
    });
}

#[test]
fn a_script_under_nohup_does_not_hand_its_browser_off() {
    isolated(|| {
        let daemon = Daemon::start();
        let scraper = Script::start(&launcher("puppeteer.js", "port").behind(&["nohup"]));
        let browser = chromium::main();
        process::signal(scraper.owner, Signal::SIGKILL);
        assert_eq!(daemon.on_workload("workload-reaped", browser).rule(), 7);
        chromium::wait_all_gone();
    });
}
