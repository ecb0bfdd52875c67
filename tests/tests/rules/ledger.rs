//! What the daemon remembers across its own restarts and crashes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use procwarden_tests::{Browser, Daemon, Puppet, Running, isolated, process, procwarden, scene, wait_until};
use serde_json::Value;

fn ledger(daemon: &Daemon) -> PathBuf {
    daemon.setup.state_dir().join("ledger.json")
}

fn wait_recorded(daemon: &Daemon, browser: &Running) {
    let ids = [process::id(browser.pid), process::id(browser.crash_handler)];
    let holds_all = |text: String| ids.iter().all(|id| text.contains(id));
    wait_until("the ledger to be written", || fs::read_to_string(ledger(daemon)).is_ok_and(holds_all));
}

#[test]
fn fork_history_and_owners_survive_a_restart_and_a_crash() {
    isolated(|| {
        let mut daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let before_restart = owner.open(&Browser::new());
        daemon.restart();
        // Its wrapper dies, so that procfs no longer shows whose it is.
        let before_crash = owner.open_as(&Browser::new(), |launch| launch.in_shell(r#""$@"; :"#));
        owner.connect(before_crash.port);
        process::signal(process::parent(before_crash.pid).unwrap(), procwarden_tests::Signal::SIGKILL);
        daemon.on_workload("owner-died", before_crash.pid);
        wait_recorded(&daemon, &owner.open(&Browser::new()));
        daemon.kill();

        let daemon = daemon.setup.start();
        daemon.expect_spared(&before_crash);
        owner.kill();
        for browser in [before_restart, before_crash] {
            assert_eq!(daemon.expect_reaped(&browser, 7)["procwarden.owner.pid"], owner.pid);
            assert_eq!(daemon.victims(browser.pid), browser.pids());
        }
    });
}

#[test]
fn keep_marks_and_hand_offs_survive_a_restart() {
    isolated(|| {
        let mut daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let (kept, ordinary) = (owner.open(&Browser::new()), owner.open(&Browser::new()));
        let handed_off = owner.open_as(&Browser::new(), |launch| launch.behind(&["nohup"]));
        daemon.on_workload("workload-started", kept.pid);
        process::run(&procwarden().arg("keep").arg(kept.pid).arg("--socket").arg(daemon.setup.socket().display()));
        daemon.restart();
        owner.kill();

        daemon.expect_reaped(&ordinary, 7);
        daemon.expect_detached(&kept, 1);
        daemon.expect_detached(&handed_off, 6);
    });
}

#[test]
fn a_keep_mark_is_stored_by_the_time_that_the_command_returns() {
    isolated(|| {
        let mut daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let [first, second, ordinary] = [(); 3].map(|()| owner.open(&Browser::new()));
        daemon.on_workload("workload-started", ordinary.pid);
        for kept in [&first, &second] {
            process::run(&procwarden().arg("keep").arg(kept.pid).arg("--socket").arg(daemon.setup.socket().display()));
        }
        daemon.kill();
        let daemon = daemon.setup.start();
        owner.kill();

        daemon.expect_reaped(&ordinary, 7);
        daemon.expect_detached(&first, 1);
        daemon.expect_detached(&second, 1);
    });
}

#[test]
fn keep_fails_and_says_why_if_the_mark_cannot_be_stored_and_the_mark_holds_meanwhile() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let browser = owner.open(&Browser::new());
        daemon.on_workload("workload-started", browser.pid);
        let draft = daemon.setup.state_dir().join("ledger.json.new");
        wait_until("the ledger's draft to be blocked", || std::fs::create_dir(&draft).is_ok());
        let keep = procwarden().arg("keep").arg(browser.pid).arg("--socket").arg(daemon.setup.socket().display());
        let output = keep.command().output().unwrap();
        assert!(!output.status.success());
        assert!(String::from_utf8_lossy(&output.stderr).contains("could not write its ledger"), "{output:?}");
        owner.kill();
        daemon.expect_detached(&browser, 1);
    });
}

#[test]
fn a_death_while_the_daemon_was_down_only_detaches_and_idleness_then_decides() {
    isolated(|| {
        let mut daemon = Daemon::setup().checking_often(&[r#"idle_after = "2s""#]).start();
        let mut owner = Puppet::start("script");
        let browser = owner.open(&Browser::new());
        daemon.stop();
        owner.kill();
        wait_until("the owner to be collected", || process::state(owner.pid).is_none());

        let daemon = daemon.setup.start();
        let detached = daemon.on_workload("workload-detached", browser.pid);
        assert_eq!((detached.rule(), detached.text("procwarden.death.ending.how")), (9, "unseen"));
        daemon.expect_reaped(&browser, 10);
    });
}

#[test]
fn the_ledger_is_private_versioned_and_replaced_whole() {
    isolated(|| {
        let daemon = Daemon::start();
        wait_recorded(&daemon, &scene::left_behind(&Browser::new()));
        let first = fs::File::open(ledger(&daemon)).unwrap();
        wait_recorded(&daemon, &scene::left_behind(&Browser::new()));

        let (old, new) = (first.metadata().unwrap(), fs::metadata(ledger(&daemon)).unwrap());
        assert_ne!(old.ino(), new.ino(), "it was rewritten in place");
        assert_eq!((new.uid(), new.mode() & 0o077), (0, 0));
        let content: Value = serde_json::from_reader(first).unwrap();
        assert_eq!(content["version"], 1);
        assert_eq!(content["boot_id"], fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap().trim());
    });
}

/// Restarts the daemon on a spoiled ledger. A sound one would have had the orphan reaped for idleness.
fn restart_with(spoil: impl Fn(String) -> String) -> (Daemon, String) {
    let mut daemon = Daemon::setup().checking_often(&[r#"idle_after = "500ms""#]).start();
    let mut owner = Puppet::start("script");
    let orphan = owner.open(&Browser::new());
    wait_recorded(&daemon, &orphan);
    daemon.stop();
    owner.kill();
    let spoiled = spoil(fs::read_to_string(ledger(&daemon)).unwrap());
    fs::write(ledger(&daemon), &spoiled).unwrap();

    let daemon = daemon.setup.start();
    daemon.on_workload("workload-suspected", orphan.pid);
    daemon.let_checks_pass();
    daemon.expect_spared(&orphan);
    (daemon, spoiled)
}

#[test]
fn a_damaged_ledger_is_set_aside_with_a_warning_and_kills_nothing() {
    isolated(|| {
        let (daemon, spoiled) = restart_with(|text| text[..text.len() - 20].to_owned());
        assert_eq!(fs::read_to_string(ledger(&daemon).with_extension("json.damaged")).unwrap(), spoiled);
        assert!(daemon.stderr().contains("ledger.json.damaged"));
    });
}

#[test]
fn a_ledger_from_another_boot_or_version_is_not_believed() {
    isolated(|| {
        for (key, value) in [("boot_id", Value::from("00000000-0000-4000-8000-000000000000")), ("version", 999.into())]
        {
            restart_with(|text| {
                let mut content: Value = serde_json::from_str(&text).unwrap();
                content[key] = value.clone();
                content.to_string()
            });
        }
    });
}
