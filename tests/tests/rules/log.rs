//! What the log says of a kill, and what it keeps to itself.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use procwarden_tests::{Browser, Daemon, Event, Launch, Puppet, isolated, paths, process, scene};

#[test]
fn a_kill_is_told_in_order_with_a_line_for_each_victim() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let browser = owner.open(&Browser::new().arg(&format!("--long={}", "x".repeat(2000))));
        daemon.on_workload("workload-started", browser.pid);
        let (id, least_age) = (process::id(browser.pid), process::age(browser.pid));
        owner.kill();
        daemon.profile_removed(&browser.profile);

        let story = daemon.story();
        let is_verdict = |event: &&Event| !event["procwarden.rule"].is_null() && event.action() != "profile-removed";
        let verdicts: Vec<&Event> =
            story.iter().filter(is_verdict).filter(|event| event.action() != "workload-ended").collect();
        let killed = "process-killed";
        let actions: Vec<&str> = verdicts.iter().map(|event| event.action()).collect();
        assert_eq!(actions, ["owner-died", killed, killed, killed, killed, "workload-reaped"]);
        for event in verdicts {
            assert_eq!((event.rule(), event.text("procwarden.workload.id")), (7, id.as_str()));
            assert_eq!(event["procwarden.owner.pid"], owner.pid);
            assert_eq!(event["procwarden.death.ending.signal"], 9);
            assert_eq!(event["procwarden.dry_run"], false);
            assert!(event.text("message").contains("pid "), "{event:?}");
            event.evidence("no-client");
        }
        assert_eq!(daemon.subjects("owner-died"), [owner.pid]);

        let victim = daemon.about(killed, browser.pid);
        assert!(u128::from(victim.number("procwarden.age_ms")) + 10 >= least_age.as_millis(), "{victim:?}");
        let command_line = victim.text("process.command_line");
        assert!(command_line.starts_with("/run/bin/chromium --headless") && command_line.ends_with('…'));
        assert!(command_line.len() < 300);
    });
}

#[test]
fn each_level_adds_to_the_one_before() {
    isolated(|| {
        let mut expected = BTreeSet::new();
        let findings = [
            "monitor-started",
            "owner-died",
            "process-killed",
            "workload-reaped",
            "profile-removed",
            "monitor-stopped",
        ];
        for (level, added) in [
            ("findings", &findings[..]),
            ("workloads", &["workload-started", "workload-ended"]),
            ("all", &["fork", "exec", "end"]),
        ] {
            let mut daemon = Daemon::setup().flags(&["--events", level]).start();
            daemon.let_removals_finish();
            daemon.stop();
            expected.extend(added.iter().map(|action| action.to_string()));
            let logged: BTreeSet<String> = daemon.events().iter().map(|event| event.action().to_owned()).collect();
            assert_eq!(logged, expected, "at {level}");
        }
    });
}

#[test]
fn a_quiet_host_logs_nothing() {
    isolated(|| {
        let daemon = Daemon::setup().checking_often(&[r#"reconcile_every = "1s""#]).start();
        let mut script = Puppet::start("script");
        script.fork().kill();
        script.exit(1);
        daemon.let_checks_pass();
        daemon.let_checks_pass();
        assert_eq!(daemon.story().len(), 1, "{:#?}", daemon.story());
        assert_eq!(daemon.stderr(), "");
    });
}

#[test]
fn awkward_arguments_stay_text_on_a_line_of_at_most_16_kib() {
    isolated(|| {
        let mut daemon = Daemon::setup().flags(&["--events", "all"]).start();
        let exec_with = |arguments: &[&[u8]]| {
            let mut command = Launch::new(["/bin/true"]).command();
            let mut child = command.args(arguments.iter().copied().map(OsStr::from_bytes)).spawn().unwrap();
            child.wait().unwrap();
            daemon.about("exec", child.id())
        };
        let awkward = exec_with(&[b"a\nb\x1b[2J\xff\"}"]);
        assert_eq!(awkward["process.args"][1], "a␊b␛[2J\u{fffd}\"}");
        assert_eq!(awkward["procwarden.truncated"], false);
        for long in [exec_with(&[&[b'x'; 100_000]]), exec_with(&[&b"\x01\"\xff"[..]; 5000])] {
            assert_eq!(long["procwarden.truncated"], true);
        }
        daemon.stop();

        for line in fs::read_to_string(&daemon.log).unwrap().split_terminator('\n') {
            assert!(line.len() < 16 << 10 && !line.contains(char::is_control));
        }
    });
}

#[test]
fn no_credential_reaches_the_log_or_a_stored_file() {
    isolated(|| {
        let mut daemon = Daemon::setup().flags(&["--events", "all"]).start();
        let browser = || {
            let browser = Browser::new().arg("--proxy-server=http://bob:hunter2@proxy.test").arg("--password=hunter2");
            browser.arg("--api-key").arg("hunter2").arg("https://a.test/?token=hunter2")
        };
        let mut owner = Puppet::start("script");
        owner.open_as(&browser(), |launch| launch.in_shell(r#""$@"; : --secret hunter2"#));
        daemon.expect_reaped(&scene::orphan(&browser()), 7);
        daemon.stop();

        for file in [daemon.log.clone(), daemon.setup.state_dir().join("ledger.json")] {
            assert!(fs::read_to_string(&file).unwrap().contains("[redacted]"), "{}", file.display());
        }
        let found = Launch::new(["grep", "-rl", "hunter2", paths::WORK]).command().output().unwrap();
        assert_eq!(found.status.code(), Some(1), "{found:?}");
    });
}
