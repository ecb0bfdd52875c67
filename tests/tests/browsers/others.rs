//! What the tables of docs/launchers.md have no column for.

use std::net::TcpStream;

use procwarden_tests::script::{Script, TITLE, installed, launcher};
use procwarden_tests::{Daemon, Launch, Puppet, Signal, chromium, isolated, process, wait_until};

#[test]
fn playwrights_browser_is_reaped_though_a_forked_worker_keeps_the_driver_from_closing_it() {
    isolated(|| {
        let daemon = Daemon::start();
        // What a page sends through the driver is no command.
        let chatty = "data:text/html,<script>setInterval(console.log, 100, 'tick')</script>";
        let killed = Script::start(&launcher("with_playwright.py", "fork").env("PAGE", chatty));
        let orphan = chromium::main();
        let mut living = Script::start(&launcher("with_playwright.py", "fork"));
        process::signal(killed.owner, Signal::SIGKILL);

        let reaped = daemon.on_workload("workload-reaped", orphan);
        assert_eq!((reaped.rule(), reaped.number("procwarden.owner.pid")), (7, killed.owner.into()));
        daemon.barrier();
        assert_eq!(living.work(), TITLE);
    });
}

#[test]
#[ignore = "slow: `cargo xtask test --all` runs it"]
fn testcafes_browser_is_its_own_though_the_shell_between_them_exits_at_once() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut script = Script::start(&launcher("slow/testcafe.js", "headless"));
        let browser = chromium::main();
        daemon.barrier();
        assert_eq!(script.work(), TITLE);
        // As when a whole job is killed, TestCafe's own cleaner goes too.
        let cleaners = process::find(|pid| pid != browser && process::parent(pid) == Some(script.owner));
        cleaners.into_iter().chain([script.owner]).for_each(|pid| process::signal(pid, Signal::SIGKILL));
        let reaped = daemon.on_workload("workload-reaped", browser);
        assert_eq!(reaped.rule(), 7);
        daemon.profile_removed(reaped.text("procwarden.workload.profile").as_ref());
    });
}

#[test]
#[ignore = "slow: `cargo xtask test --all` runs it"]
fn the_lasting_profiles_of_drissionpage_and_playwright_mcp_stay() {
    isolated(|| {
        let daemon = Daemon::start();
        for (file, mode) in [("slow/with_drissionpage.py", "lasting"), ("slow/playwright-mcp.js", "persistent")] {
            let script = Script::start(&launcher(file, mode));
            let profile = crate::launchers::profile_of(chromium::main());
            process::signal(script.owner, Signal::SIGKILL);
            chromium::wait_all_gone();
            daemon.let_removals_finish();
            assert!(std::fs::exists(format!("{profile}/Default/Preferences")).unwrap(), "{profile}");
        }
    });
}

#[test]
#[ignore = "slow: `cargo xtask test --all` runs it"]
fn lightpanda_is_reaped_with_its_owner_unless_it_has_a_client() {
    isolated(|| {
        let daemon = Daemon::start();
        let python = Launch::new([installed("slow/.venv/bin/python").display()]).arg("-c");
        let folder = process::run(&python.arg("import lightpanda; print(lightpanda.__path__[0])"));
        let serve = Launch::new([format!("{}/lightpanda", folder.trim())]).arg("serve").arg("--port");
        let mut owner = Puppet::start("script");
        let [orphan, used] = [9222, 9223].map(|port| {
            let pid = owner.spawn(serve.clone().arg(port).env("LIGHTPANDA_DISABLE_TELEMETRY", true));
            let listeners = Launch::new(["ss", "-Hltn"]).arg(format!("sport = {port}"));
            wait_until("Lightpanda to listen", || !process::run(&listeners).is_empty());
            pid
        });
        let _client = TcpStream::connect("127.0.0.1:9223").unwrap();
        owner.kill();

        assert_eq!(daemon.on_workload("workload-reaped", orphan)["procwarden.workload.name"], "lightpanda");
        assert_eq!(daemon.on_workload("workload-detached", used).rule(), 5);
        daemon.barrier();
        assert!(!process::is_alive(orphan) && process::is_alive(used));
    });
}
