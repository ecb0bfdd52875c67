//! `status`, `tree`, `explain`, `keep` and `reap`.

use std::fs;

use procwarden_tests::paths::NOBODY;
use procwarden_tests::{Browser, Daemon, Launch, Order, Puppet, isolated, paths, process, wait_for, wait_until};
use serde_json::json;

use crate::{ask, ask_as, assert_has, scene};

#[test]
fn status_counts_workloads_and_lists_open_findings() {
    isolated(|| {
        let daemon = Daemon::setup().policy(&["check_every = '100ms'", "zombie_after = '100ms'"]).start();
        let (mut owner, _) = scene(&daemon);
        owner.spawn(Launch::new(["true"]));
        let found = daemon.about("zombie-found", owner.pid);

        let status = ask(&daemon, "status --json").json();
        assert_eq!((&status["healthy"], status.text("source")), (&json!(true), "ebpf"));
        assert_eq!((status.number("pid"), status.number("workloads.owned")), (daemon.pid().into(), 1));
        assert_eq!(status["findings"][0]["subject"], found["process.entity_id"]);
        let text = ask(&daemon, "status").text();
        assert_has(&text, &["Health healthy", "Source eBPF", "Workloads 1 owned", "Findings 1 open", "zombie-found"]);

        owner.order(Order::Reap);
        daemon.about("finding-cleared", owner.pid);
        assert_has(&ask(&daemon, "status").text(), &["Findings 0 open"]);
    });
}

#[test]
fn status_says_when_the_daemon_is_degraded_in_a_dry_run_or_cannot_deliver() {
    isolated(|| {
        let degraded = Daemon::setup().user(NOBODY).flags(&["--dry-run"]).start();
        let text = ask_as(NOBODY, &degraded, "status").text();
        assert_has(&text, &["Health degraded", "procfs, because", "dry run"]);

        let cut_off = Daemon::setup().config("[[forward]]\nkind = 'syslog'\nurl = 'tcp://127.0.0.1:6514'").start();
        wait_until("the forwarder to fail", || ask(&cut_off, "status --json").json()["healthy"] == false);
        assert_has(
            &ask(&cut_off, "status").text(),
            &["Health degraded (forwarder-failing)", "syslog to tcp://127.0.0.1:6514", "Connection refused"],
        );
        assert!(!ask_as(NOBODY, &cut_off, "status --json").text().contains("6514"));
    });
}

#[test]
fn tree_puts_a_browser_under_its_driver_and_the_driver_under_its_owner() {
    isolated(|| {
        let daemon = Daemon::start();
        assert_eq!(ask(&daemon, "tree").text(), "No workloads.\n");
        let mut owner = Puppet::start("script");
        let mut driver = owner.spawn_puppet(Puppet::launch("chromedriver"));
        let browser = driver.open(&Browser::new());
        let started = daemon.on_workload("workload-started", browser.pid);

        let text = ask(&daemon, "tree").text();
        let rows: Vec<&str> = text.lines().collect();
        assert_eq!(rows[1], format!("script (pid {}, root)", owner.pid));
        assert!(rows[2].starts_with("└─ chromedriver ") && rows[3].starts_with("   └─ chromium "), "{text}");
        assert_has(rows[3], &[&format!("{} owned", started.text("procwarden.workload.id"))]);
        assert_has(&text, &["2 workloads, 5 processes"]);
    });
}

#[test]
fn tree_counts_memory_that_processes_share_only_once() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut driver = Puppet::start("chromedriver");
        driver.order(Order::HoldMegabytes(64));
        let copies = [driver.fork(), driver.fork(), driver.fork()];
        let resident: u64 =
            copies.iter().map(|copy| process::stat_field(copy.pid, 24).unwrap().parse::<u64>().unwrap()).sum();
        assert!(resident * 4096 > 180 << 20);

        let tree = ask(&daemon, "tree --json").json();
        assert_eq!(tree["workloads"][0]["members"].as_array().unwrap().len(), 4);
        let megabytes = tree["workloads"][0]["memory_bytes"].as_u64().unwrap() >> 20;
        assert!((60..80).contains(&megabytes), "{megabytes} MiB");
    });
}

#[test]
fn tree_all_shows_every_process_under_its_creator_and_not_its_adopter() {
    isolated(|| {
        let daemon = Daemon::start();
        let (_, browser) = scene(&daemon);
        let crowd: Vec<_> = (0..300).map(|_| Launch::new(["sleep", "600"]).command().spawn().unwrap()).collect();

        let tree = ask(&daemon, "tree --all --json").json();
        let processes = tree["processes"].as_array().unwrap();
        let with_pid = |pid: u32| {
            let found: Vec<_> = processes.iter().filter(|process| process["pid"] == pid).collect();
            assert_eq!(found.len(), 1, "pid {pid}");
            found[0]
        };
        assert!(crowd.iter().all(|child| with_pid(child.id())["creator"] == with_pid(std::process::id())["id"]));
        assert_eq!(process::parent(browser.crash_handler), Some(1));
        assert_eq!(with_pid(browser.crash_handler)["living_ancestor"], with_pid(browser.pid)["id"]);
        assert_has(&ask(&daemon, "tree --all").text(), &["─ chrome_crashpad_handler"]);
    });
}

#[test]
fn explain_names_the_owner_the_wrappers_the_clients_and_what_will_happen() {
    isolated(|| {
        let daemon = Daemon::setup().policy(&["check_every = '100ms'"]).start();
        let (mut owner, mut viewer, planned) = (Puppet::start("script"), Puppet::start("viewer"), Browser::new());
        let shell = owner.spawn(planned.launch().behind(&["env"]).in_shell(r#""$@"; :"#));
        let browser = planned.running();
        viewer.connect(browser.port);

        let line = format!("explain {}", browser.helpers[0]);
        let text = wait_for("the client", || Some(ask(&daemon, &line).text()).filter(|text| text.contains("viewer")));
        assert_has(
            &text,
            &[
                &format!("chromium (pid {}): owned", browser.pid),
                &format!("{} (throwaway)", browser.profile.display()),
                &format!("script (pid {}, root), the owner", owner.pid),
                &format!("(pid {shell}, root), a wrapper"),
                "by way of env",
                &format!("viewer (pid {}, root) holds", viewer.pid),
                "What will happen",
                "rule 7",
            ],
        );
    });
}

#[test]
fn explain_tells_when_a_detached_browser_will_be_reaped() {
    isolated(|| {
        let daemon = Daemon::setup().policy(&["idle_after = '10h'"]).start();
        let (mut owner, browser) = scene(&daemon);
        owner.exit(0);
        daemon.expect_detached(&browser, 9);
        let text = ask(&daemon, &format!("explain {}", browser.pid)).text();
        assert_has(&text, &[": detached", "rule 9 (clean-exit)", "exited with status 0", "no one", "9h", "rule 10"]);
    });
}

#[test]
fn explain_tells_why_a_workload_was_just_reaped() {
    isolated(|| {
        let daemon = Daemon::start();
        let (owner, browser) = scene(&daemon);
        owner.kill();
        let reaped = daemon.expect_reaped(&browser, 7);
        daemon.on_workload("workload-ended", browser.pid);

        for target in [&browser.pid.to_string(), reaped.text("procwarden.workload.id")] {
            let text = ask(&daemon, &format!("explain {target}")).text();
            let death = format!("its owner script (pid {}, root) was killed by SIGKILL", owner.pid);
            assert_has(&text, &[": ended", "rule 7 (owner-died)", &death, "What happened", "4 processes"]);
        }
        let status = ask(&daemon, "status --json").json();
        assert_eq!(status["recent_verdicts"][0]["workload"], reaped["procwarden.workload.id"]);
        assert_eq!(status["recent_verdicts"][0]["outcome"], "reaped");
    });
}

#[test]
fn a_kept_browser_outlives_its_owner_and_its_twin_whose_mark_was_undone_does_not() {
    isolated(|| {
        let mut daemon = Daemon::start();
        let (mut owner, kept) = scene(&daemon);
        let twin = owner.open(&Browser::new());
        for browser in [&kept, &twin] {
            assert_eq!(ask(&daemon, &format!("keep {} --json", browser.pid)).json()["kept"], true);
        }
        assert_has(&ask(&daemon, &format!("keep --undo {}", twin.pid)).text(), &["No longer keeping"]);
        daemon.restart();

        owner.kill();
        daemon.expect_reaped(&twin, 7);
        assert_has(&ask(&daemon, &format!("reap {}", kept.pid)).error(), &["keep --undo"]);
        daemon.expect_spared(&kept);
        assert_has(&ask(&daemon, "tree").text(), &[" kept "]);
    });
}

#[test]
fn reap_kills_the_named_workload_and_neither_its_twin_nor_its_owner() {
    isolated(|| {
        let daemon = Daemon::start();
        let (mut owner, doomed) = scene(&daemon);
        let twin = owner.open(&Browser::new());

        assert_has(&ask(&daemon, &format!("reap {}", owner.pid)).error(), &["no workload"]);
        assert_has(&ask(&daemon, &format!("reap {}-1", twin.pid)).error(), &["procwarden tree"]);
        assert_has(&ask(&daemon, &format!("reap {}", doomed.pid)).text(), &["Reaping chromium"]);
        assert_eq!(daemon.expect_reaped(&doomed, 15).evidence("requested-by")["uid"], 0);
        daemon.expect_spared(&twin);
        assert!(process::is_alive(owner.pid));
    });
}

#[test]
fn reap_touches_nothing_in_a_dry_run() {
    isolated(|| {
        let daemon = Daemon::setup().flags(&["--dry-run"]).start();
        let (_, browser) = scene(&daemon);
        assert_has(&ask(&daemon, &format!("reap {}", browser.pid)).text(), &["dry run"]);
        assert_eq!(daemon.on_workload("workload-reaped", browser.pid)["procwarden.dry_run"], true);
        daemon.barrier();
        browser.assert_untouched();
    });
}

#[test]
fn other_processes_text_reaches_the_terminal_without_escapes_or_credentials() {
    isolated(|| {
        let daemon = Daemon::start();
        let name = format!("{}/ti\x1b]0;tle\x07\n\tscript", paths::BIN);
        fs::copy(paths::stand_in("script"), &name).unwrap();
        let mut owner = Puppet::start_as(&Launch::new([name]));
        let planned = Browser::new().profile("/tmp/\x1b[2J\u{9b}\u{202e}");
        let mut launch = planned.launch();
        launch.argv.insert(1, "--password=hunter2".to_owned());
        owner.spawn(launch);
        let pid = planned.running().pid;

        let explain = format!("explain {pid}");
        let mut outputs = Vec::from(["tree", "tree --all", &explain].map(|line| ask(&daemon, line).text()));
        assert_has(&outputs[2], &["--password="]);
        owner.kill();
        daemon.on_workload("workload-reaped", pid);
        outputs.push(crate::run(&format!("report {}", daemon.log.display())).text());
        for text in outputs {
            assert_has(&text, &["ti␛]0;tle␇␊␉script"]);
            assert!(
                !text.contains(|letter: char| letter.is_control() && letter != '\n' || letter == '\u{202e}'),
                "{text:?}"
            );
            assert!(!text.contains("hunter2"), "{text}");
        }
    });
}
