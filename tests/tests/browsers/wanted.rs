//! Ordinary jobs whose browser is still wanted after its launcher has ended.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::time::Duration;

use procwarden_tests::script::{Script, installed, launcher, visit};
use procwarden_tests::site::{self, Site};
use procwarden_tests::{Browser, Daemon, Launch, Puppet, Signal, chromium, isolated, paths, process, scene};
use procwarden_tests::{meanwhile, wait_until};

const ENDPOINT: &str = "http://127.0.0.1:9222";

fn on_port_9222() -> String {
    let flags = chromium::AS_ROOT.join(" ");
    format!("--headless {flags} --remote-debugging-port=9222 --user-data-dir=/tmp/puppeteer_dev_profile-Ab3dEf")
}

fn answers(endpoint: &str) -> bool {
    let curl = Launch::new(["curl", "-sfo", "/dev/null"]).arg(format!("{endpoint}/json/version"));
    curl.command().status().expect("curl is missing: `cargo xtask test` installs it").success()
}

#[test]
fn a_browser_that_another_program_polls_outlives_its_launcher() {
    isolated(|| {
        let daemon = Daemon::start();
        let script = Script::start(&launcher("chrome-launcher.js", "stay"));
        let browser = chromium::main();
        daemon.barrier();
        let poll = || assert!(answers(&script.endpoint));
        meanwhile(Duration::from_secs(1), poll, || {
            process::signal(script.owner, Signal::SIGKILL);
            assert_eq!(daemon.on_workload("workload-detached", browser).rule(), 5);
            daemon.barrier();
        });
        visit("cdp", &script.endpoint);
    });
}

#[test]
fn a_browser_is_there_for_the_next_command_after_a_curl_that_came_too_early() {
    isolated(|| {
        let daemon = Daemon::start();
        // Nothing listens on port 9, so that curl is too early however fast the machine is.
        let command = format!("chromium {} 2>/dev/null & sleep .1; curl -s http://127.0.0.1:9/json", on_port_9222());
        assert_eq!(Launch::new(["bash", "-c", &command]).command().status().unwrap().code(), Some(7));
        let verdict = daemon.wait("the verdict", |event| event.action() == "owner-died");
        assert_eq!(verdict.rule(), 9);
        wait_until("the browser to answer", || answers(ENDPOINT));
        daemon.barrier();
        visit("cdp", ENDPOINT);
    });
}

fn check_pm2_service(start_daemon: impl FnOnce() -> Daemon) {
    let pm2 = Launch::new(["node"]).arg(installed("node_modules/pm2/bin/pm2").display());
    let start = ["start", chromium::EXECUTABLE, "--interpreter", "none", "--"].into_iter().fold(pm2, Launch::arg);
    process::run(&on_port_9222().split(' ').fold(start, Launch::arg).env("PM2_DISCRETE_MODE", true));
    chromium::wait_for_a_renderer();
    let (browser, daemon) = (chromium::main(), start_daemon());
    process::signal(process::parent(browser).unwrap(), Signal::SIGKILL);
    assert_eq!(daemon.on_workload("owner-died", browser).rule(), 4);
    daemon.barrier();
    visit("cdp", ENDPOINT);
}

#[test]
fn a_pm2_service_outlives_pm2s_daemon() {
    isolated(|| {
        let daemon = Daemon::start();
        check_pm2_service(|| daemon);
    });
}

#[test]
fn a_pm2_service_outlives_a_pm2_daemon_that_is_older_than_procwarden() {
    isolated(|| check_pm2_service(Daemon::start));
}

#[test]
fn a_job_of_a_real_xonsh_outlives_its_terminal() {
    isolated(|| {
        let daemon = Daemon::start();
        let plan = Browser::new();
        let line = format!("{} &", plan.launch().argv.join(" "));
        scene::type_at_prompt(&["/usr/bin/xonsh", "--no-rc", "--shell-type=readline"], &line);
        let browser = plan.running();
        process::signal(process::parent(browser.pid).unwrap(), Signal::SIGKILL);
        daemon.expect_detached(&browser, 6);
    });
}

#[test]
fn a_detached_browser_is_not_idle_until_its_download_is_over() {
    isolated(|| {
        let (daemon, site) = (Daemon::setup().checking_often(&[r#"idle_after = "2s""#]).start(), Site::start());
        let mut owner = Puppet::start("script");
        let launch = chromium::unsandboxed("/tmp/puppeteer_dev_profile-Ab3dEf").arg("--remote-debugging-port=0");
        let browser = owner.spawn(launch.arg(site::DOWNLOAD));
        let downloads = Path::new(paths::HOME).join("Downloads");
        wait_until("the download to begin", || fs::read_dir(&downloads).is_ok_and(|it| it.count() > 0));
        owner.exit(0);
        daemon.on_workload("workload-detached", browser);

        daemon.expect_reaped(&scene::left_behind(&Browser::new()), 10);
        daemon.barrier();
        site.finish_download();
        assert_eq!(daemon.on_workload("workload-reaped", browser).rule(), 10);
        assert_eq!(fs::metadata(downloads.join("report.bin")).unwrap().len(), site::DOWNLOAD_BYTES as u64);
    });
}

#[test]
fn a_browser_that_prints_a_page_may_finish_after_its_owner_is_killed_and_one_that_hangs_is_reaped() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let [(_, mut slow_request), (hanging, _unanswered)] = ["slow", "hanging"].map(|name| {
            let site = TcpListener::bind("127.0.0.1:0").unwrap();
            let print = chromium::unsandboxed(&format!("/tmp/{name}")).arg(format!("--print-to-pdf=/tmp/{name}.pdf"));
            let browser = owner.spawn(print.arg(format!("http://{}/", site.local_addr().unwrap())));
            (browser, site.accept().unwrap().0)
        });
        let ordinary = owner.open(&Browser::new());
        owner.kill();
        daemon.expect_reaped(&ordinary, 7);
        let explained = daemon.ask(&["explain", &hanging.to_string()]);
        assert!(explained.contains("if it has not finished") && !explained.contains("spared"), "{explained}");

        slow_request.write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\nhello").unwrap();
        wait_until("the PDF", || fs::read("/tmp/slow.pdf").is_ok_and(|pdf| pdf.trim_ascii_end().ends_with(b"%%EOF")));
        assert_eq!(daemon.on_workload("workload-reaped", hanging).rule(), 7);
        chromium::wait_all_gone();
    });
}
