//! Three incidents in which no owner died, and the healthy work that must not be taken for one.

use std::fs;
use std::net::TcpListener;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use procwarden_tests::script::{Script, TITLE, agent_browser, agent_browser_cli, launcher};
use procwarden_tests::{Daemon, Launch, Puppet, Signal};
use procwarden_tests::{chromium, isolated, meanwhile, paths, process, procwarden, wait_until};

#[test]
fn crashes_under_an_idle_proxy_are_found_with_their_zombies_and_sockets() {
    isolated(|| {
        let mut proxy = Script::start(&launcher("proxy.py", "4"));
        let daemon = Daemon::setup().checking_often(&[r#"zombie_after = "2s""#, r#"close_wait_after = "2s""#]).start();
        let browsers = chromium::mains();
        assert_eq!(browsers.len(), 4);
        // It is announced once its port is known.
        browsers.iter().for_each(|&browser| drop(daemon.on_workload("workload-started", browser)));
        browsers.iter().for_each(|&browser| process::signal(browser, Signal::SIGKILL));

        for &browser in &browsers {
            let crashed = daemon.about("browser-crashed", browser);
            assert_eq!(crashed["procwarden.owner.pid"], proxy.pid);
            assert_eq!(crashed["procwarden.ending.culprit.pid"], std::process::id());
        }
        process::wait_gone(&browsers);
        daemon.let_checks_pass();
        let all_seen = Instant::now();
        chromium::wait_all_gone();
        assert!(daemon.about("zombie-found", proxy.pid)["procwarden.programs"].to_string().contains("chromium"));
        let peer = &daemon.about("close-wait-found", proxy.pid)["procwarden.peers"][0];
        assert_eq!((&peer["name"], &peer["ending"]["signal"]), (&"chromium".into(), &9.into()));
        wait_until("the last to be old enough", || all_seen.elapsed() > Duration::from_secs(2));
        daemon.let_checks_pass();

        assert_eq!(proxy.work(), "4");
        for finding in ["zombie-found", "close-wait-found"] {
            assert_eq!(daemon.cleared(finding, proxy.pid)["procwarden.count"], 4, "{finding}");
        }
    });
}

/// Chromium's executable in a place where the test may replace it, beside links to its resources.
fn replaceable_chromium() -> String {
    let copy = r#"cp -rs /usr/lib/chromium/. "$1"; cp --remove-destination /usr/lib/chromium/chromium "$1""#;
    let directory = paths::scratch("chromium");
    process::run(&Launch::new(["sh", "-ec", copy, "sh"]).arg(directory.display()));
    format!("{}/chromium", directory.display())
}

#[test]
fn five_agent_browsers_that_a_live_gateway_forgot_are_reaped_and_the_one_in_use_is_not() {
    isolated(|| {
        let executable = replaceable_chromium();
        let session = |launch: Launch, name: &str| launch.env("AGENT_BROWSER_SESSION", name);
        let outdated = |launch: Launch| session(launch, "spinning").env("AGENT_BROWSER_EXECUTABLE_PATH", &executable);
        let mut forgotten = vec![Script::start(&outdated(agent_browser("old")))];
        let (spinning, its_renderers) = (chromium::main(), chromium::renderers());
        forgotten.extend(["a", "b", "c", "d"].map(|name| Script::start(&session(agent_browser("old"), name))));
        let leaked = chromium::processes();
        let mut in_use = Script::start(&session(agent_browser("old"), "in-use"));
        process::run(&outdated(agent_browser_cli("old")).arg("eval").arg("setTimeout(() => { for (;;); }, 500)"));
        its_renderers.into_iter().for_each(process::favour);
        fs::remove_file(&executable).unwrap();
        fs::write(&executable, "a newer version").unwrap();

        let daemon = Daemon::setup().checking_often(&[r#"idle_after = "15s""#]).start();
        meanwhile(
            Duration::from_secs(1),
            || assert_eq!(in_use.work(), TITLE),
            || {
                let wedged = daemon.about("browser-wedged", spinning);
                assert_eq!(wedged["procwarden.symptom"], "spinning");
                assert_eq!(wedged["procwarden.executable_replaced"], true);
                for script in &forgotten {
                    assert_eq!(daemon.on_workload("workload-reaped", script.owner).rule(), 11);
                }
                process::wait_gone(&leaked);
                daemon.let_checks_pass();
            },
        );
        assert!(process::is_alive(in_use.owner) && daemon.victims(chromium::main()).is_empty());
    });
}

#[test]
fn a_screenshot_run_that_never_ends_is_flagged_and_the_preset_kills_it() {
    isolated(|| {
        let silent_site = TcpListener::bind("127.0.0.1:8080").unwrap();
        let mut daemon = Daemon::setup().checking_often(&[r#"idle_after = "3s""#]).start();
        let mut server = Puppet::start("server");
        let screenshot = chromium::unsandboxed("/tmp/lighthouse.Ab3dEfg").arg("--screenshot=/tmp/page.png");
        let browser = server.spawn(screenshot.arg("http://127.0.0.1:8080/"));
        let _request = silent_site.accept().unwrap();
        assert_eq!(daemon.about("workload-idle", browser).rule(), 12);
        daemon.stop();

        let sweep = || procwarden().arg("sweep").arg("--preset").arg("headless-server");
        assert_eq!(process::run(&sweep()), "");
        fs::write("/run/work/sweep.toml", "[policy]\nmax_age = \"3s\"").unwrap();
        let printed = process::run(&sweep().arg("--config").arg("/run/work/sweep.toml"));
        assert!(printed.contains(&format!("pid {browser}")), "{printed}");
        chromium::wait_all_gone();
        assert!(process::is_alive(server.pid));
    });
}

#[test]
fn busy_and_healthy_launchers_give_no_finding() {
    isolated(|| {
        let limits = [r#"idle_after = "10s""#, r#"zombie_after = "5s""#, r#"close_wait_after = "5s""#];
        let daemon = Daemon::setup().checking_often(&limits).start();
        let launches = [
            launcher("puppeteer.js", "port"),
            launcher("playwright.js", "launch"),
            launcher("with_selenium.py", "stay"),
            agent_browser("new"),
        ];
        // A browser that takes longer than `idle_after` to start is idle indeed. So they start in turn, and favoured.
        nix::unistd::setsid().unwrap();
        process::favour(std::process::id());
        let turn = Mutex::new(());
        let keep_busy = |launch: &Launch| {
            let mut script = turn.lock().map(|_turn| Script::start(launch)).unwrap();
            let started = Instant::now();
            // Longer than every limit above, and than it takes to be called wedged.
            while started.elapsed() < Duration::from_secs(12) {
                assert_eq!(script.work(), TITLE);
                std::thread::sleep(Duration::from_millis(100));
            }
            script.tell("close");
            script.finish();
        };
        std::thread::scope(|scope| launches.iter().for_each(|launch| drop(scope.spawn(|| keep_busy(launch)))));
        chromium::wait_all_gone();
        daemon.let_checks_pass();

        assert_eq!(daemon.subjects("workload-started").len(), 6, "four browsers and two drivers");
        let is_routine = |action: &str| {
            ["monitor-started", "workload-started", "workload-ended", "profile-removed"].contains(&action)
        };
        let findings: Vec<_> = daemon.story().into_iter().filter(|event| !is_routine(event.action())).collect();
        assert!(findings.is_empty(), "{findings:#?}");
    });
}

#[test]
fn a_real_browser_is_idle_until_its_next_command_on_a_port_a_pipe_or_a_driver() {
    isolated(|| {
        let launches = [("puppeteer.js", "port"), ("playwright.js", "launch"), ("with_selenium.py", "stay")];
        let scripts = launches.map(|(file, mode)| {
            let others = chromium::mains();
            let script = Script::start(&launcher(file, mode));
            (script, chromium::mains().into_iter().find(|main| !others.contains(main)).unwrap())
        });
        let daemon = Daemon::setup().checking_often(&[r#"idle_after = "3s""#]).start();
        for (mut script, browser) in scripts {
            assert_eq!(daemon.about("workload-idle", browser).rule(), 12);
            assert_eq!(script.work(), TITLE);
            daemon.about("finding-cleared", browser);
        }
        assert_eq!(daemon.subjects("process-killed"), [0; 0]);
    });
}
