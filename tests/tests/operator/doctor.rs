//! `doctor`

use std::fs;

use procwarden_tests::doctor::{PLACES, assert_failures, failures};
use procwarden_tests::paths::{self, NOBODY};
use procwarden_tests::{Daemon, Launch, isolated, process, procwarden};

use crate::{Ran, ask, assert_has, command_as, run, scene, with_etc};

#[test]
fn doctor_passes_beside_a_daemon_kills_only_its_own_child_and_leaves_nothing() {
    isolated(|| {
        assert_failures(&failures(procwarden(), PLACES), &[]);
        assert_eq!(fs::read_dir("/tmp").unwrap().count(), 0);

        let daemon = Daemon::start();
        let (_, browser) = scene(&daemon);
        let before = process::find(|_| true);
        let text =
            ask(&daemon, &format!("doctor --config /dev/null --state-dir {}", daemon.setup.state_dir().display()))
                .text();
        assert_has(
            &text,
            &["pass probes", "another user, and saw its fork, exec and exit", "a daemon is listening", "warn scope"],
        );
        assert_eq!(process::find(|_| true), before);
        daemon.expect_spared(&browser);
    });
}

#[test]
fn doctor_fails_and_gives_the_cure_without_privilege_or_btf() {
    isolated(|| {
        let unable_to_kill = procwarden().behind(&["setpriv", "--bounding-set=-kill"]);
        assert_failures(
            &failures(unable_to_kill, PLACES),
            &[("privileges", "lacks CAP_KILL:"), ("kill", "cannot signal")],
        );
        let blind = procwarden().behind(&["setpriv", "--bounding-set=-sys_ptrace"]);
        assert_failures(&failures(blind, PLACES), &[("privileges", "CAP_SYS_PTRACE"), ("kill", "cannot inspect")]);

        process::run(&Launch::new(["mount", "-t", "tmpfs", "tmpfs", "/sys/kernel/btf"]));
        let cure = "CONFIG_DEBUG_INFO_BTF";
        assert_failures(&failures(procwarden(), PLACES), &[("btf", cure), ("probes", cure)]);
    });
}

#[test]
fn doctor_fails_on_a_bad_config_and_on_places_that_cannot_be_written() {
    isolated(|| {
        fs::write("/tmp/file", "\nnonsense").unwrap();
        assert_failures(&failures(procwarden(), "--config /tmp/file"), &[("config", "line 2")]);

        process::run(&Launch::new(["mount", "-t", "tmpfs", "-o", "ro", "tmpfs", "/var/tmp"]));
        let flags = "--config /dev/null --state-dir /var/tmp/state --log /tmp/missing/log --socket /tmp/file";
        let expected = [("state", "Read-only"), ("log", "/tmp/missing is missing"), ("control", "not a socket")];
        assert_failures(&failures(procwarden(), flags), &expected);
    });
}

#[test]
fn doctor_passes_an_ordinary_user_and_fails_only_what_would_stop_their_daemon() {
    isolated(|| {
        with_etc(None);
        let home = paths::scratch("home");
        std::os::unix::fs::chown(&home, Some(NOBODY), None).unwrap();
        let text = Ran::of(command_as(NOBODY, "doctor").env("HOME", &home).env_remove("XDG_STATE_HOME")).text();
        let state = format!("pass state {}/.local/state/procwarden", home.display());
        assert_has(&text, &["warn privileges", "only your own processes", "warn probes it will read procfs", &state]);

        let failures = |flags: &str| failures(procwarden().user(NOBODY), flags);
        let required = [("probes", "require_ebpf is set")];
        assert_failures(&failures(&format!("{PLACES} --require-ebpf")), &required);
        fs::write("/tmp/strict.toml", "require_ebpf = true").unwrap();
        assert_failures(&failures(&PLACES.replace("/dev/null", "/tmp/strict.toml")), &required);
        assert_failures(&failures(&PLACES.replace("/tmp/state", "/etc/state")), &[("state", "cannot write")]);

        process::run(&Launch::new(["mount", "-t", "tmpfs", "tmpfs", "/sys/kernel/btf"]));
        assert_failures(&failures(PLACES), &[]);
    });
}

#[test]
fn doctor_says_which_scopes_are_in_a_dry_run_and_when_a_config_has_warnings() {
    isolated(|| {
        let doctor = |flags: &str| run(&format!("doctor {}{flags}", PLACES.replace("/dev/null", "/tmp/c.toml"))).text();
        fs::write("/tmp/c.toml", "dry_run = true\n[[scope]]\nname = 'ci'\nusers = ['root']\ndry_run = false").unwrap();
        assert_has(&doctor(""), &["warn config", "Enforced: ci. Dry run: whatever is in no scope"]);
        assert_has(&doctor(" --dry-run"), &["warn config", "nothing is killed"]);
        fs::write("/tmp/c.toml", "[[scope]]\nname = 'ci'\nusers = ['root']\ndry_run = true").unwrap();
        assert_has(&doctor(""), &["warn config", "Enforced: whatever is in no scope. Dry run: ci"]);

        fs::write("/tmp/c.toml", "").unwrap();
        fs::create_dir("/tmp/c.d").unwrap();
        fs::write("/tmp/c.d/ci.toml", "[[scope]]\nname = 'ci'\nusers = ['no-such-user']").unwrap();
        assert_has(&doctor(""), &["warn config /tmp/c.toml and 1 drop-in, `procwarden check-config` has 1 warning"]);
    });
}
