//! A browser with a window is spared wherever a person could be in front of it, and reaped on a bare Xvfb.

use std::io::Read;
use std::net::TcpStream;
use std::path::Path;

use procwarden_tests::script::{Script, TITLE, agent_browser, launcher, visit};
use procwarden_tests::{Daemon, Event, Launch, Signal, chromium, isolated, process, wait_for, wait_until};

const VIRTUAL: &str = ":1";
const SCREEN: &str = ":2";

fn start_display(server: Launch, display: &str) {
    process::spawn(&server.arg(display).arg("-noreset").in_shell(r#"exec "$@" 2>/dev/null"#));
    wait_until("the X server to listen", || Path::new(&format!("/tmp/.X11-unix/X{}", &display[1..])).exists());
}

fn start_xvfb() {
    start_display(Launch::new(["Xvfb"]), VIRTUAL);
}

/// Any X server but Xvfb stands for one with a screen. Xephyr needs no hardware.
fn start_screen() {
    start_xvfb();
    start_display(Launch::new(["Xephyr"]).env("DISPLAY", VIRTUAL), SCREEN);
}

/// Kills the script, and returns the verdict on its browser once that has been carried out.
#[track_caller]
fn kill_owner(daemon: &Daemon, launch: Launch) -> Event {
    let others = chromium::mains();
    let script = Script::start(&launch);
    let browser = chromium::mains().into_iter().find(|pid| !others.contains(pid)).unwrap();
    process::signal(script.owner, Signal::SIGKILL);
    let verdict = daemon.on_workload("owner-died", browser);
    daemon.barrier();
    assert_eq!(process::is_alive(browser), verdict.rule() != 7, "{verdict:?}");
    if verdict.rule() != 7 {
        visit("cdp", &script.endpoint);
    }
    verdict
}

fn puppeteer_on(display: &str) -> Launch {
    launcher("puppeteer.js", "port").env("DISPLAY", display)
}

#[test]
fn a_window_on_a_screen_outlives_its_script_and_one_on_xvfb_does_not() {
    isolated(|| {
        let daemon = Daemon::start();
        start_screen();
        assert_eq!(kill_owner(&daemon, puppeteer_on(VIRTUAL)).rule(), 7);
        let verdict = kill_owner(&daemon, puppeteer_on(SCREEN));
        assert_eq!(verdict.rule(), 3);
        verdict.evidence("window-on-screen");
    });
}

#[test]
fn a_window_on_xvfb_is_spared_only_while_a_vnc_viewer_is_connected() {
    isolated(|| {
        let daemon = Daemon::start();
        start_xvfb();
        let vnc = Launch::new(["x11vnc", "-display", VIRTUAL, "-localhost", "-forever", "-nopw", "-noshm", "-quiet"]);
        let vnc = process::spawn(&vnc.arg("-rfbport").arg(5900).in_shell(r#"exec "$@" >/dev/null 2>&1"#));
        wait_until("the VNC server to listen", || {
            !process::run(&Launch::new(["ss", "-Hltn", "sport = 5900"])).is_empty()
        });
        assert_eq!(kill_owner(&daemon, puppeteer_on(VIRTUAL)).rule(), 7);

        let mut viewer = wait_for("the VNC server to answer", || TcpStream::connect("127.0.0.1:5900").ok());
        viewer.read_exact(&mut [0; 12]).unwrap();
        assert_eq!(kill_owner(&daemon, puppeteer_on(VIRTUAL)).evidence("display-shared")["pid"], vnc);
    });
}

#[test]
fn on_xvfb_a_fresh_mktemp_profile_counts_as_temporary_and_stays_and_any_other_is_a_persons() {
    isolated(|| {
        let daemon = Daemon::start();
        start_xvfb();
        let fresh = process::run(&Launch::new(["mktemp", "-d"]));
        assert_eq!(kill_owner(&daemon, puppeteer_on(VIRTUAL).env("PROFILE", fresh.trim())).rule(), 7);
        daemon.let_removals_finish();
        assert!(Path::new(fresh.trim()).join("Default").exists());
        kill_owner(&daemon, puppeteer_on(VIRTUAL).env("PROFILE", "/tmp/logins")).evidence("headed-with-kept-profile");
    });
}

#[test]
fn undetected_chromedrivers_window_is_reaped_on_xvfb_with_its_driver_and_spared_on_a_screen() {
    isolated(|| {
        let daemon = Daemon::start();
        start_screen();
        let undetected_on = |display| launcher("undetected.py", "window").env("DISPLAY", display);
        assert_eq!(kill_owner(&daemon, undetected_on(VIRTUAL)).rule(), 7);
        chromium::wait_all_gone();
        assert_eq!(kill_owner(&daemon, undetected_on(SCREEN)).rule(), 3);
    });
}

#[test]
fn a_display_on_which_another_job_has_had_a_window_stays_when_its_starter_is_killed() {
    isolated(|| {
        let daemon = Daemon::start();
        let displays = || process::find(|pid| process::name(pid) == "Xvfb");
        let sharing = Script::start(&launcher("virtual_display.py", "window"));
        let shared = displays();
        let alone = Script::start(&launcher("virtual_display.py", "window"));
        // With `-displayfd`, the first server takes the number 0.
        let mut guest = Script::start(&puppeteer_on(":0"));
        daemon.barrier();
        guest.tell("close");
        guest.finish();

        [sharing, alone].iter().for_each(|script| process::signal(script.owner, Signal::SIGKILL));
        chromium::wait_all_gone();
        assert_eq!(daemon.on_workload("owner-died", shared[0]).rule(), 5);
        daemon.barrier();
        wait_until("only the shared display to be left", || displays() == shared);
    });
}

#[test]
fn an_idle_agent_browser_with_a_window_or_a_borrowed_browser_is_only_flagged() {
    isolated(|| {
        let daemon = Daemon::setup().checking_often(&[r#"idle_after = "2s""#]).start();
        start_xvfb();
        let session = |name| agent_browser("new").env("AGENT_BROWSER_SESSION", name);
        let mut headed = Script::start(&session("headed").env("AGENT_BROWSER_HEADED", 1).env("DISPLAY", VIRTUAL));
        let lender = Script::start(&launcher("chrome-launcher.js", "stay"));
        let mut attached = Script::start(&session("attached").env("AGENT_BROWSER_CDP", &lender.endpoint));
        let headless = Script::start(&session("headless"));

        assert_eq!(daemon.on_workload("workload-reaped", headless.owner).rule(), 11);
        daemon.about("workload-idle", headed.owner).evidence("browser-has-window");
        daemon.about("workload-idle", attached.owner).evidence("attached-to-browser");
        daemon.barrier();
        assert!(process::is_alive(headed.owner) && process::is_alive(attached.owner));
        assert_eq!([headed.work(), attached.work()], [TITLE; 2]);
    });
}
