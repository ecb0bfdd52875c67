//! What the probes see. These also run on older kernels in `cargo xtask vm`, so they use only the stand-in and busybox.

use std::collections::BTreeMap;

use procwarden_tests::{Browser, Cgroup, Daemon, Event, Launch, Order, Puppet, Setup, Signal};
use procwarden_tests::{isolated, paths, process, scene, wait_until};
use serde_json::json;

fn logging_all() -> Setup {
    Daemon::setup().flags(&["--events", "all"])
}

fn short_process() -> Launch {
    Launch::new(["/bin/busybox", "true"])
}

fn actions_about(daemon: &Daemon, pid: u32) -> Vec<String> {
    let events = daemon.events();
    events.iter().filter(|event| event["process.pid"] == pid).map(|event| event.action().to_owned()).collect()
}

#[test]
fn ten_thousand_short_processes_each_give_one_fork_one_exec_and_one_end() {
    isolated(|| {
        // An emulated machine asks for fewer.
        let count = std::env::var("PROCWARDEN_SHORT_PROCESSES").map_or(10_000, |text| text.parse().unwrap());
        let threaded = Launch::new([paths::stand_in("threaded").as_str(), "exit", "0", "4"]);
        let mut daemon = logging_all().start();
        for serial in 0..count {
            let launch = if serial % 10 == 0 { &threaded } else { &short_process() };
            assert!(launch.command().status().unwrap().success());
        }
        daemon.stop();

        let mut lives: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        let events = daemon.events();
        for event in events.iter().filter(|event| !event.action().starts_with("monitor-")) {
            assert_ne!(event.action(), "events-lost", "{event:?}");
            lives.entry(event.text("process.entity_id")).or_default().push(event.action());
        }
        assert_eq!(lives.len(), count);
        for (id, life) in lives {
            assert_eq!(life, ["fork", "exec", "end"], "process {id}");
        }
    });
}

#[test]
fn records_the_program_the_user_and_the_status_of_a_process() {
    isolated(|| {
        let daemon = logging_all().start();
        let mut parent = Puppet::start("parent");
        let program = paths::stand_in("child");
        let pid = parent.spawn(Launch::new([program.as_str(), "exit", "7", "3"]).user(paths::NOBODY));

        let (exec, end) = (daemon.about("exec", pid), daemon.about("end", pid));
        assert_eq!(exec["process.executable"], program);
        assert_eq!(exec["process.args"], json!([program, "exit", "7", "3"]));
        assert_eq!(exec["process.parent.pid"], parent.pid);
        assert_eq!(exec["user.id"], paths::NOBODY.to_string());
        assert!(exec.number("procwarden.cgroup_id") > 0);
        assert_eq!(end["process.exit_code"], 7);
        assert_eq!(end["process.entity_id"], process::id(pid), "procfs gives the zombie another id");
    });
}

#[test]
fn a_process_keeps_its_id_and_creator_through_reparenting_and_an_exec_from_any_thread() {
    isolated(|| {
        let daemon = logging_all().start();
        let mut creator = Puppet::start("creator");
        let mut child = creator.fork();
        let (creator_id, child_id) = (process::id(creator.pid), process::id(child.pid));
        creator.exit(0);
        child.tell(&Order::ExecFromThread(Launch::new(["setsid", "/bin/busybox", "true"]).argv));

        let end = daemon.about("end", child.pid);
        assert_eq!(end["process.entity_id"], child_id);
        assert_eq!(end["procwarden.creator"], creator_id);
        assert_eq!(actions_about(&daemon, child.pid), ["fork", "exec", "exec", "end"]);
    });
}

#[test]
fn under_clone_parent_a_browser_belongs_to_its_creator_and_not_to_its_parent() {
    isolated(|| {
        let daemon = logging_all().start();
        let mut parent = Puppet::start("parent");
        let mut creator = parent.spawn_puppet(Puppet::launch("script"));
        let mut sibling = Puppet::started_by(|| creator.order(Order::ForkSibling));
        let born = daemon.about("fork", sibling.pid);
        assert_eq!(born["process.parent.pid"], parent.pid);
        assert_eq!(born["procwarden.creator"], process::id(creator.pid));

        let browser = Browser::new();
        sibling.tell(&Order::Exec(browser.launch().argv));
        let browser = browser.running();
        parent.kill();
        daemon.expect_spared(&browser);
        creator.kill();
        daemon.expect_reaped(&browser, 7);
    });
}

#[test]
fn a_process_keeps_its_id_when_the_daemon_restarts() {
    isolated(|| {
        let mut daemon = logging_all().start();
        let mut puppet = Puppet::start("script");
        let born = daemon.about("fork", puppet.pid);
        daemon.restart();
        puppet.exit(0);
        assert_eq!(daemon.about("end", puppet.pid)["process.entity_id"], born["process.entity_id"]);
    });
}

#[test]
fn a_process_lives_until_its_last_thread_ends() {
    isolated(|| {
        let daemon = logging_all().start();
        let mut owner = Puppet::start("script");
        let browser = owner.open(&Browser::new());
        owner.tell(&Order::EndMainThread);
        wait_until("the main thread to end", || process::state(owner.pid) == Some('Z'));
        daemon.expect_spared(&browser);
        assert_eq!(actions_about(&daemon, owner.pid), ["fork", "exec"]);

        owner.kill();
        daemon.expect_reaped(&browser, 7);
        assert_eq!(daemon.about("end", owner.pid)["procwarden.ending.signal"], 9);
    });
}

#[test]
fn names_who_ended_an_owner() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut sender = Puppet::start("sender");
        let sender_pid = sender.pid;
        let mut ending_after = |end: &dyn Fn(&mut Puppet, &mut Puppet)| {
            let mut owner = Puppet::start("script");
            let browser = owner.open(&Browser::new());
            daemon.on_workload("workload-started", browser.pid);
            end(&mut owner, &mut sender);
            daemon.expect_reaped(&browser, 7)["procwarden.death.ending"].clone()
        };

        for signal in [Signal::SIGKILL, Signal::SIGTERM] {
            let ending = ending_after(&|owner, sender| sender.signal(owner.pid, signal));
            assert_eq!(ending["signal"], signal as i32, "{ending}");
            assert_eq!(ending["culprit"]["pid"], sender_pid, "{ending}");
            assert_eq!(ending["culprit"]["name"], "sender", "{ending}");
        }
        let ending = ending_after(&|owner, _| owner.crash());
        assert_eq!(ending, json!({ "how": "signalled", "signal": 11, "culprit": { "kind": "fault" } }));
    });
}

#[test]
fn names_the_oom_killer_for_an_owner_and_for_a_browser() {
    isolated(|| {
        let daemon = Daemon::start();
        let oom_kill = json!({ "how": "signalled", "signal": 9, "culprit": { "kind": "oom-killer" } });
        let cgroup = Cgroup::with_memory_limit(16);
        let mut owner = Puppet::start("script");
        let (orphan, (crashed, mut main)) = (owner.open(&Browser::new()), owner.open_obedient(&Browser::new()));
        daemon.on_workload("workload-started", crashed.pid);

        cgroup.add(main.pid);
        main.tell(&Order::HoldMegabytes(64));
        assert_eq!(daemon.about("browser-crashed", crashed.pid)["procwarden.ending"], oom_kill);
        process::wait_gone(&[main.pid]);

        cgroup.add(owner.pid);
        owner.tell(&Order::HoldMegabytes(64));
        assert_eq!(daemon.expect_reaped(&orphan, 7)["procwarden.death.ending"], oom_kill);
    });
}

#[test]
fn the_probes_diagnostics_reach_standard_error() {
    isolated(|| {
        let daemon = Daemon::setup().flags(&["--verbose"]).start();
        process::run(&short_process().arg("x".repeat(20_000)));
        wait_until("the probe's message", || daemon.stderr().contains("bytes of arguments were cut short"));
    });
}

#[test]
fn sees_only_its_own_pid_namespace_and_counts_pids_as_that_does() {
    isolated(|| {
        let daemon = logging_all().behind(&["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]).start();
        let inner_daemon = process::find(|pid| process::parent(pid) == Some(daemon.pid()))[0].to_string();
        let outside = scene::orphan(&Browser::new());
        let inside = Launch::new(["/bin/busybox", "nsenter", "-t", &inner_daemon, "-p", "sh", "-c", "echo $$"]);
        let inner_pid = process::run(&inside).trim().parse().unwrap();

        daemon.about("end", inner_pid);
        let subjects: Vec<u32> = daemon.events()[1..].iter().map(Event::pid).collect();
        assert!(subjects.iter().all(|&pid| pid == inner_pid), "{subjects:?}");
        outside.assert_untouched();
    });
}

#[test]
fn counts_lost_events_and_repairs_the_tree_from_procfs() {
    isolated(|| {
        let daemon = Daemon::start();
        let (mut early_owner, mut late_owner) = (Puppet::start("script"), Puppet::start("script"));
        let early = early_owner.open(&Browser::new());
        daemon.barrier();

        process::stop(daemon.pid());
        // Each exec takes 12 KiB of a ring buffer of 8 MiB.
        for _ in 0..720 {
            short_process().arg("x".repeat(12 << 10)).command().status().unwrap();
        }
        let late = late_owner.open(&Browser::new());
        early_owner.kill();
        process::signal(daemon.pid(), Signal::SIGCONT);

        let lost = daemon.wait("events-lost", |event| event.action() == "events-lost");
        assert_eq!(lost["procwarden.stage"], "probes");
        assert!(lost.number("procwarden.count") > 0);
        daemon.expect_reaped(&early, 7);
        daemon.on_workload("workload-started", late.pid);
        daemon.expect_spared(&late);
        late_owner.kill();
        daemon.expect_swept_and_reaped(&late, 7);
    });
}
