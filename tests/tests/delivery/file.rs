//! The log itself, on bad days.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command};

use procwarden_tests::{Disk, Event, Launch, Signal, isolated, paths, process, procwarden, wait_for, wait_until};

use crate::collector::{Collector, Kind, Mishap, section};
use crate::warden::{Warden, action, churn, forwarder, health, orphan_reaped, whole_lines};

#[test]
fn a_browser_is_reaped_with_the_disk_full_and_the_collector_hanging_and_is_logged_afterwards() {
    isolated(|| {
        let collector = Collector::start(Kind::Hec, None);
        collector.state().mishaps.push_back(Mishap::Hang);
        // The state directory is on the same small disk.
        let setup = Warden::setup(&format!("[log]\nevents = 'all'\n{}", section(Kind::Hec, "http")));
        let disk = setup.state_dir();
        fs::create_dir(&disk).unwrap();
        process::run(&Launch::new(["mount", "-t", "tmpfs", "-o", "size=1m,mode=700", "tmpfs"]).arg(disk.display()));
        let mut warden = Warden::start_on(disk.join("events.log"), setup);
        wait_until("the collector to hang", || collector.state().requests == 1);
        fs::write(disk.join("ballast"), vec![1; 1 << 20]).unwrap_err();
        churn(10, 10);
        wait_until("the log to fail", || health()["write_error"].is_string());

        let browser = orphan_reaped();
        assert!(forwarder()["error"].is_null() && collector.stored().is_empty(), "the kill waited for a timeout");
        assert_eq!(health()["status"], "degraded");
        assert!(fs::read(&warden.log).unwrap().ends_with(b"\n"));

        fs::remove_file(disk.join("ballast")).unwrap();
        warden.wait_logged("workload-reaped", browser.pid);
        warden.end_with(Signal::SIGTERM);
        let sequence: Vec<u64> = warden.events().iter().map(|event| event.number("event.sequence")).collect();
        assert_eq!(sequence, (1..=sequence.len() as u64).collect::<Vec<_>>());
        warden.start_again();
        warden.expect_delivered(|| collector.stored());
    });
}

#[test]
fn a_browser_is_reaped_while_the_logs_disk_is_frozen() {
    isolated(|| {
        let disk = Disk::mount(&[]);
        let warden = Warden::start_on(format!("{}/events.log", disk.path).into(), Warden::setup(""));
        // Declared after the daemon, so that a failing test thaws the disk before it waits for the daemon's end.
        let disk = disk;
        disk.freeze();
        orphan_reaped();
        warden.signal(Signal::SIGHUP);
        let browser = orphan_reaped();
        drop(disk);
        warden.wait_logged("workload-reaped", browser.pid);
    });
}

#[test]
fn a_blocked_standard_output_costs_no_kill_and_no_finding_and_the_loss_is_logged() {
    isolated(|| {
        let mut warden = Warden::start_on("-".into(), Warden::setup("[log]\nevents = 'all'"));
        wait_until("events to be dropped", || {
            churn(100, 4000);
            health()["dropped_events"] != 0
        });
        let browser = orphan_reaped();

        let (mut lost, mut is_reaped) = (0, false);
        for line in BufReader::new(warden.child.stdout.take().unwrap()).lines().map(Result::unwrap) {
            let event = Event::parse(&line);
            if event.action() == "events-lost" && event["procwarden.stage"] == "log" {
                lost += event.number("procwarden.count");
            }
            is_reaped |= event.is("workload-reaped", browser.pid);
            if is_reaped && health()["dropped_events"] == lost {
                return;
            }
        }
        panic!("the log ended with {lost} events reported lost");
    });
}

#[test]
fn after_a_kill_in_the_middle_of_a_line_every_line_parses() {
    isolated(|| {
        let mut warden = Warden::start("");
        warden.reap();
        warden.end_with(Signal::SIGKILL);
        // The kernel can stop a write at a page boundary, but not on demand.
        let before = fs::read(&warden.log).unwrap();
        File::options().append(true).open(&warden.log).unwrap().write_all(&before[..150]).unwrap();
        warden.start_again();
        warden.end_with(Signal::SIGTERM);
        let after = warden.events().split_off(whole_lines(&before).len());
        assert_eq!((after[0].action(), after[0].number("procwarden.count")), ("events-lost", 1));
        assert_eq!(after.last().unwrap().action(), "monitor-stopped");
    });
}

#[test]
fn sighup_reopens_a_moved_log_with_mode_0640_and_the_forwarder_follows() {
    isolated(|| {
        let collector = Collector::start(Kind::Bulk, None);
        let setup = Warden::setup(&section(Kind::Bulk, "http")).behind(&["sh", "-c", r#"umask 077; exec "$@""#, "sh"]);
        let warden = Warden::start_on(paths::scratch("logs").join("events.log"), setup);
        fs::rename(&warden.log, warden.rotated(1)).unwrap();
        let before = warden.reap();
        warden.signal(Signal::SIGHUP);
        wait_until("a new log", || warden.log.exists());
        let after = warden.reap();

        let reaped = |path| -> Vec<u32> {
            let events = whole_lines(&fs::read(path).unwrap());
            events.iter().filter(|event| event.action() == "workload-reaped").map(Event::pid).collect()
        };
        assert_eq!([reaped(warden.rotated(1)), reaped(warden.log.clone())], [[before.pid], [after.pid]]);
        assert_eq!(fs::metadata(&warden.log).unwrap().permissions().mode() & 0o777, 0o640);
        warden.expect_delivered(|| collector.stored());
    });
}

#[test]
fn sighup_reopens_the_log_even_when_the_configuration_is_broken() {
    isolated(|| {
        let warden = Warden::start("");
        for (number, broken) in
            [(1, "[log"), (2, "[[forward]]\nkind = 'syslog'\nurl = 'tls://127.0.0.1'\nca_file = '/none'")]
        {
            fs::rename(&warden.log, warden.rotated(number)).unwrap();
            warden.reconfigure(broken);
            wait_until("a new log", || warden.log.exists());
            warden.reap();
        }
    });
}

#[test]
fn format_ocsf_tells_a_reaping_as_activity_and_remediation() {
    isolated(|| {
        let setup = Warden::setup("").flags(&["--format", "ocsf"]);
        let warden = Warden::start_on(setup.directory.join("events.log"), setup);
        let browser = warden.reap();
        let events = warden.events();
        let of = |wanted: &'static str| events.iter().filter(move |event| action(event) == wanted);
        assert_eq!(of("owner-died").map(|event| event.number("type_uid")).collect::<Vec<_>>(), [100_702]);
        let reaped = of("workload-reaped").next().unwrap();
        assert_eq!((reaped.number("type_uid"), reaped.number("unmapped.procwarden.rule")), (700_302, 7));
        let mut victims: Vec<u32> = of("process-killed")
            .filter(|event| event["command_uid"] == reaped["command_uid"])
            .map(Event::pid)
            .collect();
        victims.sort_unstable();
        assert_eq!(victims, browser.pids());
    });
}

/// Starts `command`, which reads its config from `path`, and holds it in that read until the pipe is dropped.
fn held_at_its_config(command: &mut Command, path: &Path) -> (Child, File) {
    process::run(&Launch::new(["mkfifo"]).arg(path.display()));
    // A pipe that has no writer yet is refused as empty, so it is opened first. Opening it both ways does not wait.
    let mut pipe = File::options().read(true).write(true).open(path).unwrap();
    pipe.write_all(b"[log]").unwrap();
    let child = command.spawn().unwrap();
    wait_until("the config to be read", || rustix::io::ioctl_fionread(&pipe).unwrap() == 0);
    (child, pipe)
}

#[test]
fn a_sighup_before_the_configuration_has_been_read_is_a_reload() {
    isolated(|| {
        let setup = Warden::setup("");
        let (mut command, config) = (setup.command(), setup.directory.join("config.toml"));
        // The daemon waits at this pipe, so the signal comes at the very start however fast the machine is.
        fs::remove_file(&config).unwrap();
        let log = setup.directory.join("events.log");
        let (child, pipe) = held_at_its_config(command.arg("--log").arg(&log), &config);
        let warden = Warden { child, setup, log };
        fs::remove_file(&config).unwrap();
        warden.reconfigure("[metrics]");
        drop(pipe);

        wait_until("the new settings to serve the health route", || health()["status"] == "ok");
        warden.reap();
    });
}

#[test]
fn sighup_still_ends_any_other_command() {
    isolated(|| {
        let pipe = paths::scratch("pipe").join("config.toml");
        let mut command = procwarden().arg("check-config").arg(pipe.display()).command();
        let (mut child, _held) = held_at_its_config(&mut command, &pipe);
        process::signal(child.id(), Signal::SIGHUP);
        let status = wait_for("the command to end", || child.try_wait().unwrap());
        assert_eq!(status.signal(), Some(Signal::SIGHUP as i32));
    });
}
