//! A read that hangs spares what depends on it, is logged, shows in health, and holds up nothing else.

use std::path::Path;

use procwarden_tests::{Browser, Daemon, DeadMount, Disk, Launch, Puppet, Running, Signal};
use procwarden_tests::{isolated, paths, process, wait_until};
use serde_json::{Value, json};

/// One thread writes to a mapped file on a frozen disk. The other then waits to change that mapping, and meanwhile
/// holds the lock that a read of the process's arguments needs.
const LOCKS_ITS_MEMORY: &str = "
import ctypes, mmap, os, signal, sys, threading
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
file = open(sys.argv[1] + '/file', 'w+b')
file.truncate(4096)
page = mmap.mmap(file.fileno(), 4096)
address, libc = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page))), ctypes.CDLL(None)
open(sys.argv[1] + '/ready', 'w').close()
signal.sigwait([signal.SIGUSR1])
writer = threading.Thread(target=libc.memset, args=(address, 1, 1))
writer.start()
while ') D ' not in open(f'/proc/self/task/{writer.native_id}/stat').read(): pass
libc.mprotect(address, 4096, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
signal.pause()
";

fn health(daemon: &Daemon) -> Value {
    let status: Value = serde_json::from_str(&daemon.ask(&["status", "--json"])).unwrap();
    json!([status["healthy"], status["hung_reads"]])
}

fn with_profile_in(folder: &Path) -> (Puppet, Running) {
    std::fs::create_dir_all(folder).unwrap();
    let mut owner = Puppet::start_as(&Puppet::launch("script").env("TMPDIR", folder.display()));
    let browser =
        owner.open(&Browser::new().profile(folder.join(format!("puppeteer_dev_profile-{}", paths::serial()))));
    (owner, browser)
}

#[test]
fn a_browser_on_a_dead_mount_is_spared_and_the_same_users_other_browser_is_reaped() {
    isolated(|| {
        let daemon = Daemon::setup().config("[metrics]").start();
        let [dead, live] = ["dead", "live"].map(paths::scratch);
        let on_dead_mount: Vec<_> = (0..6).map(|_| with_profile_in(&dead)).collect();
        let (owner, orphan) = with_profile_in(&live);
        daemon.barrier();
        assert_eq!(health(&daemon)[0], true);

        let mount = DeadMount::over(&dead);
        on_dead_mount.iter().for_each(|(owner, _)| owner.kill());
        owner.kill();
        daemon.expect_reaped(&orphan, 7);
        daemon.profile_removed(&orphan.profile);
        let what = format!("the folder {}", dead.display());
        for (_, browser) in &on_dead_mount {
            let verdict = daemon.about("workload-detached", browser.pid);
            assert_eq!(
                (verdict.rule(), &verdict.evidence("unreadable")["what"]),
                (5, &json!("its profile (timed out)"))
            );
        }
        let timeouts = daemon.all("read-timed-out");
        assert_eq!(timeouts.iter().map(|event| event.text("procwarden.what")).collect::<Vec<_>>(), [&what]);
        assert_eq!(health(&daemon), json!([false, [what]]));
        assert!(daemon.ask(&["status"]).contains(&what));
        wait_until("the health route to tell", || {
            let page = process::run(&Launch::new(["curl", "--silent", "http://127.0.0.1:9477/healthz"]));
            page.contains(r#""status":"degraded""#) && page.contains(r#""hung_reads":1"#)
        });

        // While it still hangs, a later death is judged as usual.
        let (owner, orphan) = with_profile_in(&live);
        owner.kill();
        daemon.expect_reaped(&orphan, 7);
        drop(mount);
        wait_until("the read to come back", || health(&daemon) == json!([true, []]));
        on_dead_mount.iter().for_each(|(_, browser)| daemon.expect_spared(browser));
    });
}

#[test]
fn a_browser_that_could_not_save_its_lasting_profile_is_spared_and_one_that_can_is_closed() {
    isolated(|| {
        let daemon = Daemon::start();
        let [dead, live] = ["dead", "live"].map(paths::scratch);
        let mut owner = Puppet::start("script");
        let [stalled, closed] = [&dead, &live].map(|folder| owner.open(&Browser::new().profile(folder.join("login"))));
        let [partly_stalled, linked] = [&dead, &live].map(|folder| {
            let profile = paths::scratch(&format!("profile-{}", paths::serial()));
            std::os::unix::fs::symlink(folder, profile.join("Default")).unwrap();
            owner.open(&Browser::new().profile(profile))
        });
        daemon.barrier();

        let mount = DeadMount::over(&dead);
        owner.kill();
        daemon.expect_reaped(&closed, 7);
        daemon.expect_reaped(&linked, 7);
        for browser in [&stalled, &partly_stalled] {
            let verdict = daemon.about("workload-detached", browser.pid);
            assert_eq!(verdict.evidence("unreadable")["what"], "its profile (timed out)");
        }
        drop(mount);
        daemon.expect_spared(&stalled);
        daemon.expect_spared(&partly_stalled);
    });
}

#[test]
fn a_dead_mount_spares_no_lasting_profile_beside_it_however_many_it_holds() {
    isolated(|| {
        let daemon = Daemon::start();
        let folder = paths::scratch("profiles");
        let [dead, link] = ["dead", "link"].map(|name| folder.join(name));
        std::fs::create_dir_all(dead.join("linked")).unwrap();
        std::os::unix::fs::symlink(dead.join("linked"), &link).unwrap();
        let [mut first, mut second] = ["script"; 2].map(Puppet::start);
        let profiles = (0..5).map(|job| dead.join(format!("job{job}/login"))).chain([dead.clone(), link.clone()]);
        let stalled: Vec<_> = profiles.map(|profile| first.open(&Browser::new().profile(profile))).collect();
        let neighbour = second.open(&Browser::new().profile(folder.join("login")));
        daemon.barrier();

        let mount = DeadMount::over(&dead);
        first.kill();
        stalled.iter().for_each(|browser| drop(daemon.about("workload-detached", browser.pid)));
        second.kill();
        assert_eq!(daemon.on_workload("owner-died", neighbour.pid).rule(), 7);
        daemon.expect_reaped(&neighbour, 7);
        let hung = [&dead, &link].map(|it| format!("the folder {}", it.display()));
        assert_eq!(health(&daemon), json!([false, hung]));
        drop(mount);
        stalled.iter().for_each(|browser| daemon.expect_spared(browser));
    });
}

#[test]
fn a_profile_on_a_dead_mount_waits_for_it_and_the_same_users_other_profile_does_not() {
    isolated(|| {
        let daemon = Daemon::start();
        let [dead, live] = ["dead", "live"].map(paths::scratch);
        let waiting: Vec<_> = (0..5).map(|job| with_profile_in(&dead.join(format!("job{job}")))).collect();
        let (owner, removed) = with_profile_in(&live);
        daemon.barrier();
        for browser in waiting.iter().map(|(_, browser)| browser).chain([&removed]) {
            wait_until("its profile to be known", || {
                daemon.ask(&["explain", &browser.pid.to_string()]).contains("(throwaway)")
            });
            browser.pids().into_iter().for_each(|pid| process::signal(pid, Signal::SIGKILL));
            daemon.on_workload("workload-ended", browser.pid);
        }

        let mount = DeadMount::over(&dead);
        waiting.iter().for_each(|(owner, _)| owner.kill());
        let timeout = daemon.wait("the timeout", |event| event.action() == "read-timed-out");
        assert_eq!(timeout.text("procwarden.what"), format!("the folder {}", dead.display()));
        owner.kill();
        daemon.profile_removed(&removed.profile);
        drop(mount);
        waiting.iter().for_each(|(_, browser)| drop(daemon.profile_removed(&browser.profile)));
    });
}

#[test]
fn a_sweep_passes_over_a_process_whose_memory_hangs() {
    isolated(|| {
        let disk = Disk::mount(&[]);
        let locked = process::spawn(&Launch::new(["/usr/bin/python3", "-c", LOCKS_ITS_MEMORY, &disk.path]));
        let (owner, orphan) = with_profile_in(Path::new("/tmp"));
        wait_until("the file to be mapped", || Path::new(&disk.path).join("ready").exists());
        disk.freeze();
        process::signal(locked, Signal::SIGUSR1);
        wait_until("its memory to be locked", || {
            std::fs::read_to_string(format!("/proc/{locked}/syscall"))
                .unwrap()
                .starts_with(&format!("{} ", libc::SYS_mprotect))
        });

        let daemon = Daemon::start();
        let what = format!("the memory of pid {locked}");
        assert_eq!(
            daemon.wait("the timeout", |event| event.action() == "read-timed-out").text("procwarden.what"),
            what
        );
        assert_eq!(health(&daemon), json!([false, [what]]));
        owner.kill();
        process::wait_gone(&orphan.family());
        drop(disk);
        wait_until("the read to come back", || health(&daemon) == json!([true, []]));
        assert!(process::is_alive(locked));
    });
}
