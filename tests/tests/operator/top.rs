//! `top`, in a real terminal.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use procwarden_tests::{Daemon, Event, Launch, Signal, isolated, process, procwarden, wait_for};

use crate::{ask, assert_has, command_as, scene};

fn tmux(words: &[&str]) -> String {
    process::run(
        &Launch::new(["tmux", "-u", "-f", "/dev/null"].iter().chain(words)).env("TMUX", "").env("SHELL", "/bin/sh"),
    )
}

/// When `top` ends, its shell shows how, and what state the terminal was left in.
fn start_top(daemon: &Daemon) {
    let top = format!("{} top --interval 100ms --socket {}", procwarden().argv[0], daemon.setup.socket().display());
    tmux(&["new-session", "-d", "-x", "80", "-y", "24", &format!("{top}; echo status $?; stty -a; sleep 600")]);
}

#[track_caller]
fn screen_with(part: &str) -> String {
    wait_for(&format!("{part:?} on the screen"), || {
        Some(tmux(&["capture-pane", "-p"])).filter(|text| text.contains(part))
    })
}

#[test]
fn top_follows_a_browser_from_start_to_verdict_at_any_size() {
    isolated(|| {
        let daemon = Daemon::start();
        start_top(&daemon);
        screen_with("0 workloads");
        let (owner, browser) = scene(&daemon);
        let screen = screen_with("1 workload, 4 processes");
        assert_has(
            &screen,
            &["healthy", &format!("script (pid {}, root)", owner.pid), "└─ chromium", "owned", "MiB", "█"],
        );

        tmux(&["send-keys", "Enter"]);
        screen_with("the owner");
        tmux(&["send-keys", "Enter"]);
        for (columns, rows, part) in [("10", "3", "procwarden"), ("1", "1", "\n"), ("200", "60", &"─".repeat(150))] {
            tmux(&["resize-window", "-x", columns, "-y", rows]);
            screen_with(part);
        }
        owner.kill();
        screen_with(&format!("reaped chromium {}, rule 7: its owner script", browser.pid));
        tmux(&["send-keys", "q"]);
        assert_has(&screen_with("icanon"), &["status 0", " icanon"]);
    });
}

#[test]
fn top_outlasts_a_restart_of_the_daemon_and_restores_the_terminal_when_killed() {
    isolated(|| {
        let mut daemon = Daemon::start();
        start_top(&daemon);
        screen_with("healthy");
        daemon.stop();
        screen_with("Stale: no daemon is listening");
        let _daemon = daemon.setup.start();
        screen_with("healthy");

        let top = process::find(|pid| process::name(pid) == "procwarden" && process::words(pid)[1] == "top");
        process::signal(top[0], Signal::SIGTERM);
        assert_has(&screen_with("icanon"), &[" icanon"]);
    });
}

#[test]
fn without_a_terminal_top_prints_json_or_says_what_to_use() {
    isolated(|| {
        let daemon = Daemon::start();
        let (_, browser) = scene(&daemon);
        assert_has(&ask(&daemon, "top").error(), &["needs a terminal", "--json"]);

        let mut command = command_as(0, "top --json --interval 100ms --socket");
        let mut top = command.arg(daemon.setup.socket()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(top.stdout.take().unwrap()).lines();
        let samples: Vec<Event> = lines.take(2).map(|line| Event::parse(&line.unwrap())).collect();
        assert_eq!(samples[1]["workloads"][0]["pid"], browser.pid);
        assert!(samples[1].number("status.uptime_ms") > samples[0].number("status.uptime_ms"));
        assert!(top.wait().unwrap().success());
    });
}
