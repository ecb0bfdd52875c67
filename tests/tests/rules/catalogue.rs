//! What is known as a workload, and what a user can add.

use procwarden_tests::{Browser, Daemon, Group, Launch, Order, Puppet, isolated, process, scene};

const ADDITIONS: &str = r#"
[catalogue]
profiles = ["kiosk-run-*"]
supervisors = ["foreman"]
wrappers = ["run-quietly"]

[[catalogue.workload]]
name = "vivaldi"
kind = "browser"
executables = ["vivaldi-bin"]
any_arg = ["--headless"]
helpers = ["chrome_crashpad_handler"]

[[catalogue.workload]]
name = "operadriver"
kind = "driver"
executables = ["operadriver"]

[[catalogue.workload]]
name = "libreoffice"
kind = "other"
executables = ["soffice.bin"]
any_arg = ["--headless"]

[[catalogue.workload]]
name = "mcp-server"
kind = "other"
executables = ["node"]
any_arg = ["*/mcp-server.js"]
control_fds = [3]
"#;

#[test]
fn knows_each_browser_by_its_executable() {
    isolated(|| {
        let daemon = Daemon::start();
        let unknown = scene::orphan(&Browser::new().named("chromium-viewer"));
        for name in ["chrome", "chromium-browser", "msedge", "brave"] {
            daemon.expect_reaped(&scene::orphan(&Browser::new().named(name)), 7);
        }
        for name in ["headless_shell", "chrome-headless-shell", "chromium-headless-shell"] {
            let without_flags = Browser::new().named(name).without("--headless").without("--remote-debugging-port");
            daemon.expect_reaped(&scene::orphan(&without_flags), 7);
        }
        daemon.expect_spared(&unknown);
    });
}

#[test]
fn a_user_adds_a_browser_a_driver_and_a_profile_pattern() {
    isolated(|| {
        let daemon = Daemon::setup().config(ADDITIONS).start();
        let vivaldi = || Browser::new().named("vivaldi-bin");
        let windowed = scene::orphan(&vivaldi().without("--headless"));
        let headless = scene::orphan(&vivaldi().profile("/tmp/kiosk-run-1"));
        assert_eq!(daemon.expect_reaped(&headless, 7)["procwarden.workload.name"], "vivaldi");
        daemon.profile_removed(&headless.profile);
        daemon.expect_spared(&windowed);

        let selenium = scene::Selenium::with("operadriver", Group::Inherited);
        selenium.script.kill();
        daemon.expect_reaped(&selenium.browser, 7);
        process::wait_gone(&[selenium.driver.pid]);
    });
}

#[test]
fn a_user_adds_a_supervisor_and_a_wrapper() {
    isolated(|| {
        let daemon = Daemon::setup().config(ADDITIONS).start();
        let mut foreman = Puppet::start("foreman");
        let service = foreman.open(&Browser::new());
        foreman.kill();
        daemon.expect_detached(&service, 4);

        let mut owner = Puppet::start("script");
        let [wrapped, owned] =
            ["run-quietly", "worker"].map(|name| owner.spawn_puppet(Puppet::launch(name)).open(&Browser::new()));
        owner.kill();
        daemon.expect_reaped(&wrapped, 7);
        daemon.expect_spared(&owned);
    });
}

#[test]
fn a_user_adds_workloads_that_are_no_browsers() {
    isolated(|| {
        let daemon = Daemon::setup().config(ADDITIONS).start();
        let program = |name, argument| Puppet::launch(name).arg("idle").arg(argument);
        let server = || Launch { pipe: true, ..program("node", "/srv/mcp-server.js") };
        let mut owner = Puppet::start("script");
        let inherited = owner.spawn(server());
        let heir = owner.fork();
        let doomed = [program("soffice.bin", "--headless"), server()].map(|launch| owner.spawn(launch));
        let innocent = [program("soffice.bin", "letter.odt"), program("node", "/srv/app.js")];
        let innocent = innocent.map(|launch| owner.spawn(launch));
        daemon.on_workload("workload-started", doomed[1]);
        owner.kill();

        for pid in doomed {
            assert_eq!(daemon.on_workload("workload-reaped", pid)["procwarden.workload.kind"], "other");
        }
        process::wait_gone(&doomed);
        daemon.barrier();
        assert!(innocent.into_iter().chain([inherited]).all(process::is_alive));
        heir.kill();
        process::wait_gone(&[inherited]);
    });
}

#[test]
fn the_forks_of_another_kind_of_workload_go_when_its_main_process_is_killed_unless_they_carry_on_its_work() {
    isolated(|| {
        let daemon = Daemon::setup().config(ADDITIONS).start();
        let mut owner = Puppet::start("script");
        let office = Puppet::launch("soffice.bin").arg("--headless").obeying();
        let [(killed, leftover), (mut exiting, daemonised), (crashing, mut server), (failing, mut local)] = [(); 4]
            .map(|()| {
                let mut main = owner.spawn_puppet(office.clone());
                let fork = main.fork();
                (main, fork)
            });
        server.order(Order::Listen(2002));
        local.order(Order::ListenUnix("/tmp/office.sock".to_owned()));
        exiting.exit(0);
        crashing.kill();
        failing.kill();
        killed.kill();

        assert_eq!(daemon.on_workload("workload-reaped", killed.pid).rule(), 14);
        daemon.barrier();
        assert_eq!(
            [&leftover, &daemonised, &server, &local].map(|it| process::is_alive(it.pid)),
            [false, true, true, true]
        );
        owner.kill();
        process::wait_gone(&[daemonised.pid, server.pid, local.pid]);
    });
}
