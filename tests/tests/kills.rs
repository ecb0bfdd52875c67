//! Who is killed when an owner dies, and who is not. These also run on older kernels in `cargo xtask vm`, so they use
//! only the stand-in and busybox.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::{Duration, Instant};

use procwarden_tests::orders::{Call, Wakener};
use procwarden_tests::project::known_as;
use procwarden_tests::scene::{self, AgentBrowser};
use procwarden_tests::{Browser, Daemon, Group, Launch, Order, Puppet, Signal};
use procwarden_tests::{doctor, isolated, paths, process, procwarden, wait_until};

#[test]
fn kills_the_whole_tree_with_its_crash_handler_and_stopped_members() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let browser = owner.open_as(&Browser::new(), |launch| launch.group(Group::Session));
        owner.connect(browser.port);
        process::stop(browser.pid);
        process::stop(browser.helpers[0]);
        owner.kill();

        let reaped = daemon.expect_reaped(&browser, 7);
        assert_eq!(daemon.victims(browser.pid), browser.pids());
        assert_eq!(reaped["procwarden.processes"], 4);
        assert_eq!(reaped["procwarden.owner.pid"], owner.pid);
        daemon.profile_removed(&browser.profile);
        assert!(!browser.profile.exists());
    });
}

#[test]
fn reaps_after_an_exit_with_an_error_and_spares_after_a_clean_one() {
    isolated(|| {
        let daemon = Daemon::start();
        let clean = scene::left_behind(&Browser::new());
        let mut failing = Puppet::start("script");
        let failed = failing.open(&Browser::new());
        failing.exit(1);

        assert_eq!(daemon.expect_reaped(&failed, 7)["procwarden.death.ending.code"], 1);
        daemon.expect_detached(&clean, 9);
        clean.visit();
    });
}

#[test]
fn reaps_a_pipe_only_browser_however_its_owner_ends() {
    isolated(|| {
        let daemon = Daemon::start();
        daemon.expect_reaped(&scene::orphan(&Browser::new().piped()), 7);
        daemon.expect_reaped(&scene::left_behind(&Browser::new().piped()), 7);
    });
}

#[test]
fn reaps_an_orphan_that_a_subreaper_adopts() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut subreaper = Puppet::start("session");
        subreaper.order(Order::BecomeSubreaper);
        let mut owner = subreaper.spawn_puppet(Puppet::launch("script"));
        let browser = owner.open(&Browser::new());
        assert_eq!(process::parent(browser.crash_handler), Some(subreaper.pid));
        owner.kill();

        daemon.expect_reaped(&browser, 7);
        assert!(process::is_alive(subreaper.pid));
    });
}

#[test]
fn looks_through_wrappers_for_the_owner_and_never_signals_them() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let script = r#""$@"; touch /run/work/carried-on"#;
        let browser = owner.open_as(&Browser::new(), |launch| launch.behind(&["env"]).in_shell(script));
        owner.kill();

        assert_eq!(daemon.expect_reaped(&browser, 7)["procwarden.owner.pid"], owner.pid);
        assert_eq!(daemon.victims(browser.pid), browser.pids());
        wait_until("the wrapper's next command", || fs::exists("/run/work/carried-on").unwrap());
    });
}

#[test]
fn a_killed_wrapper_dooms_its_browser_unless_the_owner_is_connected() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let [used, unused] = [(); 2].map(|()| owner.open_as(&Browser::new(), |launch| launch.in_shell(r#""$@"; :"#)));
        owner.connect(used.port);
        for browser in [&used, &unused] {
            process::signal(process::parent(browser.pid).unwrap(), Signal::SIGKILL);
        }

        assert_eq!(daemon.expect_reaped(&unused, 7)["procwarden.death.is_wrapper"], true);
        assert_eq!(daemon.on_workload("owner-died", used.pid).rule(), 5);
        daemon.expect_spared(&used);
        owner.kill();
        daemon.expect_reaped(&used, 7);
    });
}

#[test]
fn spares_the_browser_of_a_launcher_that_survives_a_signal() {
    isolated(|| {
        let daemon = Daemon::start();
        let script = r#"trap 'echo >>/run/work/caught' HUP TERM; "$@" & while :; do wait; done"#;
        let browser = Puppet::start("script").open_as(&Browser::new(), |launch| launch.in_shell(script));
        let shell = process::parent(browser.pid).unwrap();
        daemon.on_workload("workload-started", browser.pid);
        for (earlier, signal) in [Signal::SIGHUP, Signal::SIGTERM].into_iter().enumerate() {
            process::signal(shell, signal);
            wait_until("the trap to run", || fs::read("/run/work/caught").is_ok_and(|lines| lines.len() > earlier));
        }
        daemon.expect_spared(&browser);

        process::signal(shell, Signal::SIGKILL);
        daemon.expect_reaped(&browser, 7);
    });
}

#[test]
fn spares_another_owners_browser_in_the_same_process_group() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut neighbour = Puppet::start("script");
        let mut owner = Puppet::start("script");
        let (innocent, orphan) = (neighbour.open(&Browser::new()), owner.open(&Browser::new()));
        assert_eq!(process::stat_field(innocent.pid, 5), process::stat_field(orphan.pid, 5));
        owner.kill();

        daemon.expect_reaped(&orphan, 7);
        daemon.expect_spared(&innocent);
    });
}

#[test]
fn spares_a_browser_whose_spawning_thread_exits() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let browser = owner.open_as(&Browser::new(), |launch| Launch { from_thread: true, ..launch });
        daemon.expect_spared(&browser);
        daemon.expect_no_findings();

        owner.kill();
        daemon.expect_reaped(&browser, 7);
    });
}

#[test]
fn spares_an_agent_browser_without_its_cli_and_reaps_it_however_its_daemon_ends() {
    isolated(|| {
        let daemon = Daemon::start();
        let (killed, mut exiting) = (AgentBrowser::start(), AgentBrowser::start());
        daemon.expect_spared(&killed.browser);
        daemon.expect_no_findings();

        killed.daemon.kill();
        daemon.expect_reaped(&killed.browser, 7);
        daemon.expect_spared(&exiting.browser);
        exiting.daemon.exit(0);
        daemon.expect_reaped(&exiting.browser, 7);
    });
}

#[test]
fn the_first_sweep_reaps_only_the_orphan_that_is_bound_to_a_dead_agent_browser() {
    isolated(|| {
        let (dead, healthy, borrowed) = (AgentBrowser::start(), AgentBrowser::start(), AgentBrowser::start());
        Puppet::start("client").connect(borrowed.browser.port);
        dead.daemon.kill();
        borrowed.daemon.kill();
        let unbound = scene::orphan(&Browser::new());
        let same_name = scene::orphan(&Browser::new().profile("/tmp/agent-browser-chrome-imitation"));

        let daemon = Daemon::start();
        daemon.expect_swept_and_reaped(&dead.browser, 8);
        for browser in [&unbound, &same_name] {
            assert_eq!(daemon.on_workload("workload-suspected", browser.pid).rule(), 13);
        }
        for browser in [&healthy.browser, &borrowed.browser, &unbound, &same_name] {
            daemon.expect_spared(browser);
        }
    });
}

#[test]
fn a_browser_older_than_the_daemon_is_reaped_when_its_parent_dies() {
    isolated(|| {
        let mut owner = Puppet::start("script");
        let browser = owner.open(&Browser::new());
        let daemon = Daemon::start();
        daemon.expect_spared(&browser);
        owner.kill();
        daemon.expect_swept_and_reaped(&browser, 7);
    });
}

#[test]
fn spares_a_browser_that_runs_as_a_service() {
    isolated(|| {
        let daemon = Daemon::start();
        for name in ["supervisord", "systemd", "containerd-shim-runc-v2"] {
            let mut supervisor = Puppet::start(name);
            let browser = supervisor.open_as(&Browser::new(), |launch| launch.in_shell(r#""$@"; :"#));
            supervisor.kill();
            daemon.expect_detached(&browser, 4);
        }
    });
}

#[test]
fn spares_a_persons_browser() {
    isolated(|| {
        let daemon = Daemon::start();
        let windowed = || Browser::new().without("--headless");
        let everyday = scene::orphan(&windowed().without("--remote-debugging-port").arg("https://a.test/--headless"));
        let debugged = scene::orphan(&windowed().profile_worth_keeping());
        let (automated, headless) = (scene::orphan(&windowed()), scene::orphan(&Browser::new()));

        daemon.expect_reaped(&headless, 7);
        daemon.expect_detached(&automated, 3).evidence("window-on-screen");
        daemon.expect_detached(&debugged, 3);
        daemon.expect_spared(&everyday);
        assert!(!daemon.subjects("workload-started").contains(&everyday.pid));
    });
}

#[test]
fn spares_another_executable_with_chromes_arguments_argv0_and_comm() {
    isolated(|| {
        let daemon = Daemon::start();
        let impostor = Browser::new().named("editor");
        let link = paths::scratch("links").join("chromium");
        symlink(paths::stand_in("editor"), &link).unwrap();
        let mut owner = Puppet::start("script");
        let genuine = owner.open(&Browser::new());
        let impostor = owner.open_as(&impostor, |mut launch| {
            launch.argv[0] = link.display().to_string();
            launch
        });
        assert_eq!(fs::read_to_string(format!("/proc/{}/comm", impostor.pid)).unwrap(), "chromium\n");
        owner.kill();

        daemon.expect_reaped(&genuine, 7);
        daemon.expect_spared(&impostor);
        assert_eq!(daemon.subjects("workload-started"), [genuine.pid]);
    });
}

#[test]
fn spares_a_process_that_reuses_a_victims_pid() {
    isolated(|| {
        let daemon = Daemon::start();
        let (mut owner, mut stranger) = (Puppet::start("script"), Puppet::start("stranger"));
        let browser = owner.open(&Browser::new());
        daemon.barrier();

        // The daemon wakes to the owner's death, while its table still has the crash handler alive.
        process::stop(daemon.pid());
        owner.kill();
        process::signal(browser.crash_handler, Signal::SIGKILL);
        wait_until("the pid to be free", || process::state(browser.crash_handler).is_none());
        let twin = Launch::new([paths::stand_in("chrome_crashpad_handler").as_str(), "idle"]);
        fs::write("/proc/sys/kernel/ns_last_pid", (browser.crash_handler - 1).to_string()).unwrap();
        assert_eq!(stranger.spawn(twin), browser.crash_handler);
        process::signal(daemon.pid(), Signal::SIGCONT);

        daemon.on_workload("workload-reaped", browser.pid);
        process::wait_gone(&browser.family());
        daemon.barrier();
        assert!(process::is_alive(browser.crash_handler));
    });
}

#[test]
fn spares_an_unrelated_program_that_the_browser_opened_and_its_children() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let (browser, mut main) = owner.open_obedient(&Browser::new());
        let mut editor = main.spawn_puppet(Puppet::launch("editor"));
        let (editors_child, unexecuted) = (editor.fork(), main.fork());
        owner.kill();

        daemon.expect_reaped(&browser, 7);
        process::wait_gone(&[unexecuted.pid]);
        daemon.barrier();
        assert!(process::is_alive(editor.pid) && process::is_alive(editors_child.pid));
    });
}

#[test]
fn a_client_spares_the_browser_and_an_heir_becomes_its_owner() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let (shared, inherited) = (owner.open(&Browser::new()), owner.open(&Browser::new()));
        let mut client = Puppet::start("client");
        client.connect(shared.port);
        owner.connect(inherited.port);
        let heir = owner.fork();
        owner.kill();

        assert_eq!(daemon.expect_detached(&shared, 5).evidence("client")["pid"], client.pid);
        assert_eq!(daemon.on_workload("owner-died", inherited.pid).evidence("client")["pid"], heir.pid);
        daemon.expect_spared(&inherited);

        client.kill();
        heir.kill();
        assert_eq!(daemon.expect_reaped(&inherited, 7)["procwarden.owner.pid"], heir.pid);
        daemon.expect_spared(&shared);
    });
}

#[test]
fn catches_a_helper_that_keeps_changing_its_pid() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let hopping = Browser::new().arg("--stand-in-alone").arg("--stand-in-hop=500");
        let pid = owner.spawn(hopping.launch());
        let is_hopping = || File::open("/run/work/hop").is_ok_and(|lock| lock.try_lock().is_err());
        wait_until("the helper to start", is_hopping);
        daemon.on_workload("workload-started", pid);
        owner.kill();

        daemon.on_workload("workload-reaped", pid);
        wait_until("the end of the last copy", || !is_hopping());
    });
}

#[test]
fn a_profile_worth_keeping_gets_sigint_for_its_main_process_and_five_seconds_and_stays() {
    isolated(|| {
        let daemon = Daemon::start();
        let stubborn = || Browser::new().arg("--stand-in-note-signals");
        let mut owner = Puppet::start("script");
        let (kept, throwaway) = (owner.open(&stubborn().profile_worth_keeping()), owner.open(&stubborn()));
        process::stop(kept.pid);
        let before = Instant::now();
        owner.kill();

        wait_until("a helper to end", || kept.pids().into_iter().any(|pid| !process::is_alive(pid)));
        assert!(before.elapsed() >= Duration::from_secs(5));
        assert_eq!(daemon.expect_reaped(&kept, 7)["procwarden.processes"], 4);
        assert!(kept.profile.join("got-SIGINT").exists(), "a stopped browser needs SIGCONT to see SIGINT");
        assert!(!kept.profile.join("got-SIGTERM").exists());
        assert_eq!(daemon.about("process-killed", kept.pid)["procwarden.signal"], "SIGINT");
        assert_eq!(daemon.about("process-killed", kept.helpers[0])["procwarden.signal"], "SIGKILL");
        assert_eq!(daemon.about("process-killed", throwaway.pid)["procwarden.signal"], "SIGKILL");
        daemon.let_removals_finish();
        assert!(kept.profile.join("Default/Cookies").exists());
    });
}

#[test]
fn a_dry_run_logs_the_verdict_and_touches_nothing() {
    isolated(|| {
        let mut daemon = Daemon::setup().flags(&["--dry-run"]).start();
        let browser = scene::orphan(&Browser::new());
        let reaped = daemon.on_workload("workload-reaped", browser.pid);
        assert_eq!((reaped.rule(), &reaped["procwarden.dry_run"]), (7, &true.into()));
        assert_eq!(daemon.victims(browser.pid), browser.pids());
        daemon.barrier();
        browser.assert_untouched();

        browser.pids().into_iter().for_each(|pid| process::signal(pid, Signal::SIGKILL));
        daemon.on_workload("workload-ended", browser.pid);
        daemon.barrier();
        daemon.stop();
        assert!(browser.profile.join("Default/Cookies").exists());
    });
}

#[test]
fn in_any_system_call_a_worker_is_reaped_only_if_nothing_can_wake_it() {
    isolated(|| {
        let daemon = Daemon::setup().flags(&["--preset", "agent-host"]).start();
        let mut ways = vec![
            (Call::Read, Wakener::Nothing),
            (Call::Read, Wakener::Timer),
            (Call::Futex, Wakener::Nothing),
            (Call::Futex, Wakener::Timeout),
            (Call::Pause, Wakener::Signal),
        ];
        for call in [Call::Poll, Call::Select, Call::Epoll] {
            ways.extend(
                [Wakener::Nothing, Wakener::Timeout, Wakener::Timer, Wakener::Signal].map(|wakener| (call, wakener)),
            );
        }
        let start = |(call, wakener)| {
            let mut owner = Puppet::start("python3");
            let mut worker = owner.fork();
            worker.tell(&Order::Block(call, wakener));
            (owner, worker.pid, call, wakener)
        };
        let mut pools: Vec<_> = ways.into_iter().map(start).collect();
        // The guilty are orphaned last, so the others have been judged by the time that they go.
        pools.sort_by_key(|(.., wakener)| *wakener == Wakener::Nothing);
        for (_, worker, ..) in &pools {
            known_as(&daemon, "worker", *worker);
        }
        for (owner, ..) in &pools {
            owner.kill();
        }

        for (_, worker, ..) in pools.iter().filter(|(.., wakener)| *wakener == Wakener::Nothing) {
            assert_eq!(daemon.on_workload("workload-reaped", *worker).rule(), 17);
        }
        daemon.barrier();
        for (_, worker, call, wakener) in pools {
            assert_eq!(process::is_alive(worker), wakener != Wakener::Nothing, "{call:?}, to be woken by {wakener:?}");
        }
    });
}

#[test]
fn where_a_time_namespace_shifts_the_boot_clock_nothing_is_killed_and_each_command_says_why() {
    isolated(|| {
        const SHIFTED: [&str; 4] = ["unshare", "--time", "--boottime=1000", "--fork"];
        const CAUSE: &str = "this time namespace shifts the boot clock by 1000 s";
        // A shift of the other clock does no harm.
        let daemon = Daemon::setup().behind(&["unshare", "--time", "--monotonic=1000", "--fork"]).start();
        let kept = AgentBrowser::start();
        let pid = kept.browser.pid;
        daemon.on_workload("workload-started", pid);
        daemon.ask(&["keep", &pid.to_string()]);
        kept.daemon.kill();
        daemon.expect_spared(&kept.browser);

        let expect_cause = |command: &mut Command, code: i32| {
            let output = command.env("PROCWARDEN_SOCKET", daemon.setup.socket()).output().unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.code() == Some(code) && said.contains(CAUSE), "{output:?}");
        };
        let shifted = || procwarden().behind(&SHIFTED).command();
        // Under another id the browser would have no keep mark, and rule 8 would reap it.
        expect_cause(shifted().args(["sweep", "--state-dir"]).arg(daemon.setup.state_dir()), 1);
        expect_cause(shifted().arg("leaks"), 1);
        expect_cause(shifted().args(["reap", &pid.to_string()]), 1);
        expect_cause(&mut Daemon::setup().behind(&SHIFTED).command(), 1);
        expect_cause(shifted().args(["exec", "sh", "-c", "sleep 999 >/dev/null 2>&1 & exit 7"]), 7);
        doctor::assert_failures(&doctor::failures(procwarden().behind(&SHIFTED), doctor::PLACES), &[("clock", CAUSE)]);

        daemon.expect_spared(&kept.browser);
    });
}
