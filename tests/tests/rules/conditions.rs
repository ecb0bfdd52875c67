//! Starting, stopping, and working without the probes.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use procwarden_tests::paths::NOBODY;
use procwarden_tests::{Browser, Daemon, Disk, Event, Launch, Order, Puppet, Setup, Signal};
use procwarden_tests::{isolated, process, procwarden, scene, wait_until};

fn without_the_privilege() -> Setup {
    Daemon::setup().behind(&["setpriv", "--bounding-set", "-bpf,-perfmon,-sys_admin"]).degraded()
}

fn without_btf() -> Setup {
    let hide = r#"mount -t tmpfs tmpfs /sys/kernel/btf && exec "$@""#;
    Daemon::setup().behind(&["unshare", "--mount", "sh", "-c", hide, "sh"]).degraded()
}

/// Its description of itself has none of what the probes read.
fn on_a_strange_kernel() -> Setup {
    let hide = r#"mount --bind /dev/null /sys/kernel/btf/vmlinux && exec "$@""#;
    Daemon::setup().behind(&["unshare", "--mount", "sh", "-c", hide, "sh"]).degraded()
}

/// Runs the daemon to its end, which must be a failure, and returns what it said.
fn refusal(setup: &Setup) -> String {
    let output = setup.command().output().unwrap();
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn without_the_probes_it_says_why_and_how_to_cure_it_or_refuses_if_told_to() {
    isolated(|| {
        for (setup, cure) in [
            (without_the_privilege(), "CAP_BPF"),
            (without_btf(), "CONFIG_DEBUG_INFO_BTF"),
            (on_a_strange_kernel(), "Linux 5.10"),
        ] {
            let mut daemon = setup.start();
            let started = &daemon.events()[0];
            assert_eq!(started["procwarden.degraded"], true);
            assert!(started.text("procwarden.degraded_because").contains(cure), "{started:?}");
            assert!(daemon.stderr().contains(cure));
            daemon.stop();

            let said = refusal(&setup.flags(&["--require-ebpf"]));
            assert!(said.contains(cure), "{said}");
        }
    });
}

#[test]
fn without_the_probes_the_same_rules_hold() {
    isolated(|| {
        let daemon = without_the_privilege().start();
        // An exit status can be read from procfs only while the parent has not collected it.
        let mut parent = Puppet::start("parent");
        let [mut killed, mut clean] = [(); 2].map(|()| parent.spawn_puppet(Puppet::launch("script")));
        let (orphan, shared) = (killed.open(&Browser::new()), killed.open(&Browser::new()));
        let left = clean.open(&Browser::new());
        Puppet::start("client").connect(shared.port);
        daemon.on_workload("workload-started", left.pid);
        killed.kill();
        clean.exit(0);

        daemon.expect_swept_and_reaped(&orphan, 7);
        daemon.expect_detached(&shared, 5);
        daemon.expect_detached(&left, 9);
    });
}

#[test]
fn an_ordinary_user_can_run_it_for_their_own_browsers() {
    isolated(|| {
        let daemon = Daemon::setup().user(NOBODY).start();
        let [mut killed, mut living] = [(); 2].map(|()| Puppet::start_as(&Puppet::launch("script").user(NOBODY)));
        let mut roots_owner = Puppet::start("script");
        let [roots, in_use, orphan] =
            [&mut roots_owner, &mut living, &mut killed].map(|owner| owner.open(&Browser::new().piped()));
        daemon.on_workload("workload-started", orphan.pid);
        roots_owner.kill();
        killed.kill();

        daemon.on_workload("workload-reaped", orphan.pid);
        process::wait_gone(&[orphan.pid]);
        daemon.expect_spared(&in_use);
        assert!(daemon.events().iter().all(|event| event.workload() != Some(roots.pid)), "it judged root's browser");
    });
}

#[test]
fn a_second_daemon_on_the_same_state_directory_is_refused() {
    isolated(|| {
        let daemon = Daemon::start();
        let said = refusal(&daemon.setup);
        assert!(said.contains(daemon.setup.state_dir().to_str().unwrap()), "{said}");
        assert!(daemon.setup.socket().exists());
        daemon.expect_reaped(&scene::orphan(&Browser::new()), 7);
    });
}

#[test]
fn sigterm_and_sigint_flush_the_log_and_leave_the_browsers_running() {
    isolated(|| {
        for signal in [Signal::SIGTERM, Signal::SIGINT] {
            let mut daemon = Daemon::setup().flags(&["--events", "all"]).start();
            let mut owner = Puppet::start("script");
            let browser = owner.open(&Browser::new());
            let mut last = Puppet::start("last");
            last.exit(0);
            assert_eq!(daemon.end_with(signal).code(), Some(0));

            assert!(daemon.subjects("end").contains(&last.pid));
            assert_eq!(daemon.events().last().unwrap().action(), "monitor-stopped");
            browser.assert_untouched();
        }
    });
}

#[test]
fn it_needs_no_config_and_logs_to_standard_output() {
    isolated(|| {
        let run = procwarden().arg("run").arg("--state-dir").arg("/run/work/state");
        let mut child = run.command().stdout(Stdio::piped()).spawn().unwrap();
        let mut events = BufReader::new(child.stdout.take().unwrap()).lines().map(|line| Event::parse(&line.unwrap()));
        assert_eq!(events.next().unwrap().action(), "monitor-started");
        scene::orphan(&Browser::new()).wait_gone();
        process::signal(child.id(), Signal::SIGTERM);
        assert!(events.any(|event| event.action() == "process-killed"));
        assert!(child.wait().unwrap().success());
    });
}

#[test]
fn it_never_signals_its_own_ancestors() {
    isolated(|| {
        let mut owner = Puppet::start("script");
        let ((ancestor, mut main), other) = (owner.open_obedient(&Browser::new()), owner.open(&Browser::new()));
        let log = "/run/work/log";
        main.spawn(procwarden().arg("run").arg("--state-dir=/run/work/state").arg("--log").arg(log));
        let logged = |text: &str| std::fs::read_to_string(log).is_ok_and(|lines| lines.contains(text));
        wait_until("the daemon to start", || logged("monitor-started"));
        owner.kill();

        process::wait_gone(&[other.pid]);
        wait_until("the verdict on the ancestor", || logged("protected-process"));
        ancestor.assert_untouched();
    });
}

#[test]
fn a_victim_that_cannot_die_is_reported_and_holds_up_no_other_kill() {
    isolated(|| {
        let (daemon, disk) = (Daemon::start(), Disk::mount(&[]));
        let mut owner = Puppet::start("script");
        let (browser, mut main) = owner.open_obedient(&Browser::new());
        disk.freeze();
        main.tell(&Order::CreateFile(format!("{}/file", disk.path)));
        wait_until("the browser to get stuck", || process::state(main.pid) == Some('D'));
        owner.kill();

        daemon.barrier();
        let reaped = daemon.on_workload("workload-reaped", browser.pid);
        assert_eq!(reaped["procwarden.unkillable"], serde_json::json!([main.pid]));
        assert!(browser.profile.exists());
        drop(disk);
        browser.wait_gone();
        daemon.profile_removed(&browser.profile);
    });
}

#[test]
fn a_disk_that_hangs_under_the_log_the_ledger_and_a_removal_delays_no_kill() {
    isolated(|| {
        // Declared first so that it is dropped last: it cannot end while the disk is frozen.
        let daemon;
        let (mut setup, disk) = (Daemon::setup(), Disk::mount(&[]));
        setup.directory = disk.path.clone().into();
        daemon = setup.start();
        let mut owner = Puppet::start_as(&Puppet::launch("script").env("TMPDIR", &disk.path));
        let on_disk = owner.open(&Browser::new().profile(format!("{}/puppeteer_dev_profile-Ab3dEf", disk.path)));
        daemon.barrier();
        disk.freeze();
        owner.kill();
        on_disk.wait_gone();

        let threads = || std::fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap().flatten();
        let is_stuck = |thread: &std::fs::DirEntry| {
            thread.file_name().to_str().and_then(|id| process::state(id.parse().ok()?)) == Some('D')
        };
        wait_until("the log, the ledger and the removal to hang", || threads().filter(is_stuck).count() >= 3);
        scene::orphan(&Browser::new()).wait_gone();
        drop(disk);
        daemon.profile_removed(&on_disk.profile);
    });
}

#[test]
fn the_table_stays_small_under_a_long_line_of_descendants() {
    isolated(|| {
        let _daemon = Daemon::setup().config("[metrics]").start();
        let beget = r#"if [ "$1" = 0 ]; then touch /run/work/last; else sh -c "$0" "$0" $(($1 - 1)) & fi"#;
        process::spawn(&Launch::new(["sh", "-c", beget, beget, "4000"]));
        wait_until("the last generation", || std::fs::exists("/run/work/last").unwrap());
        scene::orphan(&Browser::new()).wait_gone();

        let page =
            process::run(&Launch::new(["/bin/busybox", "wget", "-Y", "off", "-qO-", "http://127.0.0.1:9477/metrics"]));
        let entries = page.lines().find_map(|line| line.strip_prefix("procwarden_table_entries ")).unwrap();
        assert!((1..2000).contains(&entries.parse::<u32>().unwrap()), "{entries}");
    });
}
