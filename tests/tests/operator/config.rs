//! The configuration file: checking it, its place among the flags, and reloading it.

use std::fs;
use std::io::Write;
use std::os::fd::AsFd;

use procwarden_tests::{Browser, Daemon, Puppet, Signal, isolated, paths, process, wait_for, wait_until};

use crate::{Ran, ask, assert_has, command_as, run, scene, with_etc};

pub fn check(content: impl AsRef<[u8]>) -> Ran {
    fs::write("/tmp/config.toml", content).unwrap();
    run("check-config /tmp/config.toml")
}

/// Returns once the daemon has written `outcome` once more.
pub fn reload(daemon: &Daemon, config: &str, outcome: &str) {
    let before = daemon.stderr().matches(outcome).count();
    fs::write(daemon.setup.directory.join("config.toml"), config).unwrap();
    process::signal(daemon.pid(), Signal::SIGHUP);
    wait_until(outcome, || daemon.stderr().matches(outcome).count() > before);
}

#[test]
fn check_config_names_the_line_of_each_mistake() {
    isolated(|| {
        let mistakes: [(&[u8], &str, &str); _] = [
            (b"[policy]\n\nidle_afer = '1h'", "line 3", "idle_after"),
            (b"# a comment\r\n[polcy]\r\n", "line 2", "polcy"),
            (b"[policy]\nidle_after = 60", "line 2", "\"30s\""),
            (b"[policy]\nmax_age = '0s'", "line 2", "not a duration"),
            (b"[policy]\nmax_idle = 'never'", "line 2", "or \"none\" for no limit"),
            (b"[policy]\nidle_after = 'none'", "line 2", "not a duration"),
            (b"[policy]\nmax_memory = 4", "line 2", "\"4GiB\""),
            (b"[policy]\nmax_memory = '4096'", "line 2", "with its unit"),
            (b"[policy]\nmax_memory = '0GiB'", "line 2", "at least 1MiB"),
            (b"[policy]\nmax_memory = '-4GiB'", "line 2", "not a size"),
            (b"[policy]\nmax_memory = '1,5GiB'", "line 2", "not a size"),
            (b"[policy]\nprotect = 'kiosk'", "line 2", "between [ and ]"),
            (b"[policy]\ndry_run = true", "line 2", "top of the file"),
            (b"\n[[forward]]\nkind = 'syslog'\nurl = 'tcp://localhost'", "line 2", "`path` in [log]"),
            (b"[policy]\ncheck_every = 'soon'", "line 2", "not a duration"),
            (b"dry_run = true\npreset = 'desktop'", "line 2", "headless-server"),
            (b"[log]\nkeep = 1\nkeep = 2", "line 3", "duplicate"),
            (
                b"\n\n[[forward]]\nkind = 'splunk-hec'\nurl = 'https://collector'",
                "line 3",
                "`token_file` or `token_env`",
            ),
            (b"[[forward]]\nfingerprint = 'AB:CD'", "line 2", "openssl x509"),
            (b"[[forward]]\nfingerprint = []", "line 2", "openssl x509"),
            (b"[[forward]]\nproxy = 'socks5://proxy'", "line 2", "\"none\""),
            (b"[[forward]]\nkind = 'syslog'\nurl = 'tcp://a'\nproxy = 'none'", "line 1", "no proxy"),
            (b"[catalogue]\nprofiles = ['*']", "line 2", "wildcards"),
            (b"[[catalogue.generated_profiles]]\nprefix = ''", "line 2", "the start of a name"),
            (b"[[catalogue.generated_profiles]]\nlength = [8, 4]", "line 2", "the fewest"),
            (b"[[catalogue.workload]]\nclosing = { signal = 'SIGTERM', after = '1h' }", "line 2", "at most"),
            (b"[[catalogue.workload]]\nclosing = { signal = 'SIGKILL' }", "line 2", "SIGTERM"),
            (b"[[catalogue.workload]]\ndaemon.marker = 'DAEMON'", "line 2", "its value"),
            (b"[[catalogue.workload]]\ndaemon.idle_timeout_variable = 'A=B'", "line 2", "name of a variable"),
            (b"[[catalogue.workload]]\ndaemon.socket_directories = ['~/.d']", "line 2", "$HOME/"),
            (b"[[catalogue.workload]]\ndaemon.socket_directories = ['${HOME}/.d']", "line 2", "$HOME/"),
            (b"[[catalogue.workload]]\ndaemon.socket_directories = ['/run/$USER']", "line 2", "no other"),
            ("dry_run\u{a0}= true".as_bytes(), "line 1", "no-break spaces"),
            ("[policy]\nmax_age = “1h”".as_bytes(), "line 2", "curly quotes"),
            (b"\n# caf\xe9", "line 2", "UTF-8"),
        ];
        for (content, line, hint) in mistakes {
            assert_has(&check(content).error(), &["/tmp/config.toml", line, hint]);
        }
        assert_has(&check(vec![b'#'; 2 << 20]).error(), &["1 MiB"]);
        assert_has(&run("check-config /tmp/missing.toml").error(), &["cannot read /tmp/missing.toml"]);

        check("\u{feff}[policy]\r\n\r\n\tidle_after = \"1h 30m\"  # long\r\n").text();
        assert_eq!(run("check-config /tmp/config.toml --json").json()["valid"], true);
        check("nonsense").error();
        let ran = run("check-config /tmp/config.toml --json");
        assert_has(&ran.stdout, &["\"valid\":false", "line 1"]);
        ran.error();
    });
}

#[test]
fn a_section_in_the_wrong_brackets_is_told_how_to_write_them() {
    isolated(|| {
        let entry = "[[catalogue.workload]]";
        let tables = ["policy", "log", "metrics", "catalogue", "catalogue.closing"].map(|name| ("", name));
        let of_entry = ["catalogue.workload.closing", "catalogue.workload.daemon"].map(|name| (entry, name));
        for (above, name) in tables.into_iter().chain(of_entry) {
            let error = check(format!("{above}\n[[{name}]]\nidle_after = '1h'")).error();
            assert_has(&error, &["line 2", &format!("write [{name}], in single brackets")]);
        }
        for name in ["scope", "forward", "catalogue.workload", "catalogue.generated_profiles"] {
            let cure = format!("[[{name}]], in double brackets");
            for above in [String::new(), format!("[{name}]"), format!("[[{name}]]")] {
                assert_has(&check(format!("{above}\n[{name}] # ours\r\nname = 'a'")).error(), &["line 2", &cure]);
            }
            assert_has(&check(format!("\n[{name}.ours]\nusers = ['a']")).error(), &["line 2", &cure]);
        }
    });
}

#[test]
fn patterns_are_limited_over_all_lists_and_files_together() {
    isolated(|| {
        let list = |count, pattern: &str| format!("{:?}", vec![pattern; count]);
        let protect = |count, pattern: &str| format!("[policy]\nprotect = {}", list(count, pattern));
        assert_has(&check(protect(85_000, "kiosk-*")).error(), &["line 2", "10,000 patterns"]);
        assert_has(&check(protect(4097, "*ab*")).error(), &["line 2", "16 KiB"]);
        assert_has(&check(protect(1, &"*a".repeat(8193))).error(), &["line 2", "16 KiB"]);
        check(protect(4096, "*ab*")).text();
        check(protect(10_000, "kiosk-*")).text();

        fs::create_dir("/tmp/config.d").unwrap();
        for one_more in [
            "[policy]\nprotect = ['a']",
            "[[scope]]\nprotect = ['a']",
            "[[scope]]\nunits = ['a.service']",
            "[catalogue]\nwrappers = ['a']",
            "[[catalogue.workload]]\nany_arg = ['a']",
            "[[catalogue.workload]]\ndaemon.profiles = ['a']",
        ] {
            fs::write("/tmp/config.d/team.toml", one_more).unwrap();
            assert_has(&run("check-config /tmp/config.toml").error(), &["team.toml, line 2", "10,000 patterns"]);
        }
    });
}

#[test]
fn the_example_is_valid_as_it_ships_and_with_every_key_turned_on() {
    isolated(|| {
        let example = fs::read_to_string(paths::checkout().join("packaging/config.toml")).unwrap();
        check(&example).text();
        let enable = |line| str::strip_prefix(line, '#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line);
        let enabled: Vec<&str> = example.lines().map(enable).collect();
        check(enabled.join("\n")).text();

        // The error for an unknown key lists the known ones.
        for table in ["", "[policy]", "[[scope]]", "[log]", "[metrics]"] {
            let error = check(format!("{table}\nunknown = 1")).error();
            for key in error.split_once("expected").unwrap().1.split('`').skip(1).step_by(2) {
                let sets_it = |line: &&str| line.trim_matches(['[', ']']).split(' ').next() == Some(key);
                assert!(enabled.iter().any(sets_it), "the example lacks {table} {key}");
            }
        }
    });
}

#[test]
fn the_daemon_and_the_commands_find_the_default_file_and_flags_win_over_it() {
    isolated(|| {
        with_etc(None);
        assert_has(&run("check-config").text(), &["defaults apply"]);
        with_etc(Some(
            "socket = '/run/work/s'\nstate_dir = '/run/work/state'\n[log]\npath = '/run/work/file.log'\nevents = 'all'",
        ));
        assert_has(&run("check-config").text(), &["/etc/procwarden/config.toml is valid"]);

        let mut daemon = command_as(0, "run --log /run/work/flag.log").spawn().unwrap();
        wait_until("the daemon to answer", || run("status").code == Some(0));
        // The command that was answered may have been forked before the probes were attached.
        run("status").text();
        wait_until("a fork to be logged", || fs::read_to_string("/run/work/flag.log").unwrap().contains("\"fork\""));
        assert!(!fs::exists("/run/work/file.log").unwrap());
        process::signal(daemon.id(), Signal::SIGTERM);
        assert!(daemon.wait().unwrap().success());

        with_etc(Some("\ndry_run = 'yes'"));
        assert_has(&run("run").error(), &["/etc/procwarden/config.toml, line 2"]);
    });
}

#[test]
fn sighup_applies_a_good_file_and_a_bad_one_leaves_the_old_settings_in_force() {
    isolated(|| {
        let daemon = Daemon::start();
        let (owner, browser) = scene(&daemon);
        reload(&daemon, "dry_run = true", "reloaded");
        reload(&daemon, "dry_run = false\n[policy]\nidle_afer = '1h'", "old settings stay in force");
        assert_has(&daemon.stderr(), &["line 3", "idle_afer"]);
        assert_eq!(ask(&daemon, "status --json").json()["dry_run"], true);
        owner.kill();
        assert_eq!(daemon.on_workload("workload-reaped", browser.pid)["procwarden.dry_run"], true);
        browser.assert_untouched();

        reload(&daemon, "", "reloaded");
        let (owner, browser) = scene(&daemon);
        owner.kill();
        daemon.expect_reaped(&browser, 7);
    });
}

#[test]
fn a_reload_protects_a_browser_that_is_already_running_and_flags_still_win() {
    isolated(|| {
        let daemon = Daemon::setup().flags(&["--events", "workloads"]).start();
        let mut owner = Puppet::start("script");
        let (protected, twin) = (owner.open(&Browser::new().named("msedge")), owner.open(&Browser::new()));
        daemon.on_workload("workload-started", twin.pid);
        reload(&daemon, "[policy]\nprotect = ['msedge']\n[log]\nevents = 'findings'", "reloaded");

        owner.kill();
        daemon.expect_reaped(&twin, 7);
        daemon.on_workload("workload-ended", twin.pid);
        daemon.expect_spared(&protected);
    });
}

#[test]
fn a_standard_error_that_nobody_reads_does_not_hold_up_a_kill() {
    isolated(|| {
        let (_unread, mut pipe) = std::io::pipe().unwrap();
        let capacity = nix::fcntl::fcntl(pipe.as_fd(), nix::fcntl::F_GETPIPE_SZ).unwrap();
        pipe.write_all(&vec![0; capacity as usize]).unwrap();
        let setup = Daemon::setup();
        let mut daemon = setup.command().args(["--log", "/run/work/log"]).stderr(pipe).spawn().unwrap();
        let log = || fs::read_to_string("/run/work/log").unwrap_or_default();
        wait_until("the start", || log().contains("monitor-started"));

        fs::remove_file("/run/work/log").unwrap();
        process::signal(daemon.id(), Signal::SIGHUP);
        wait_until("the reload, which writes a diagnostic", || fs::exists("/run/work/log").unwrap());
        let mut owner = Puppet::start("script");
        let browser = owner.open(&Browser::new());
        owner.kill();
        browser.wait_gone();
        process::signal(daemon.id(), Signal::SIGTERM);
        assert!(wait_for("the daemon to end", || daemon.try_wait().unwrap()).success());
    });
}
