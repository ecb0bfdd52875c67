//! The daemon is restarted while events still wait for the log.

use std::fs;
use std::path::Path;

use procwarden_tests::{Disk, Event, Signal, isolated, paths, wait_until};

use crate::warden::{Warden, churn, health, metric, orphan_reaped};

const BALLAST_FILES: usize = 512;

/// Not even root has a block left on it.
pub fn full_disk() -> Disk {
    let disk = Disk::mount(&["ballast", "state"]);
    let ballast = |number: usize, size| fs::write(format!("{}/ballast/{number}", disk.path), vec![1; size]);
    // The files are made first. A directory that has to grow can fail for want of two blocks while one is still free.
    (0..BALLAST_FILES).for_each(|number| ballast(number, 0).unwrap());
    for (number, size) in [16 << 20, 1 << 20, 1 << 16, 1 << 12].into_iter().enumerate() {
        let _ = ballast(number, size);
    }
    assert!((4..BALLAST_FILES).any(|number| ballast(number, 1).is_err()), "the disk is not full");
    disk
}

pub fn make_room(disk: &Disk) {
    fs::remove_file(format!("{}/ballast/0", disk.path)).unwrap();
}

/// The log and the state directory are both on `disk`, as they often share `/var`.
pub fn start_on(disk: &Disk) -> Warden {
    let setup = Warden::setup("[log]\nevents = 'findings'");
    std::os::unix::fs::symlink(Path::new(&disk.path).join("state"), setup.state_dir()).unwrap();
    Warden::start_on(Path::new(&disk.path).join("events.jsonl"), setup)
}

fn lost(warden: &Warden) -> Vec<u64> {
    let is_loss = |event: &&Event| event.action() == "events-lost" && event["procwarden.stage"] == "log";
    warden.events().iter().filter(is_loss).map(|event| event.number("procwarden.count")).collect()
}

/// What the state directory says that a kill would lose now.
fn noted_as_unwritten(warden: &Warden) -> u64 {
    let names = fs::read_dir(warden.setup.state_dir()).unwrap().map(|entry| entry.unwrap().file_name());
    let count = |name: &str| name.strip_suffix("-unwritten")?.rsplit('-').next()?.parse::<u64>().ok();
    names.filter_map(|name| count(name.to_str()?)).sum()
}

/// Three reaps and a restart on a disk that was full before the daemon first ran.
fn restart_on_a_full_disk(signal: Signal) {
    let disk = full_disk();
    let mut warden = start_on(&disk);
    (0..3).for_each(|_| drop(orphan_reaped()));
    wait_until("the reaps to be counted", || metric(r#"workloads_reaped_total{rule="owner-died"}"#) == Some(3.0));
    let killed = metric(r#"processes_killed_total{rule="owner-died"}"#).unwrap() as u64;
    // `monitor-started`, and for each reap `owner-died`, `workload-reaped` and `profile-removed`.
    let waiting = 1 + 3 * 3 + killed;
    wait_until("the waiting events to be noted", || noted_as_unwritten(&warden) == waiting);
    warden.end_with(signal);
    assert_eq!(fs::metadata(&warden.log).unwrap().len(), 0);

    warden.start_again();
    make_room(&disk);
    warden.reap();
    warden.end_with(Signal::SIGTERM);
    warden.start_again();
    warden.reap();
    let stopped = u64::from(signal == Signal::SIGTERM);
    assert_eq!(lost(&warden), [waiting + stopped]);
}

#[test]
fn what_a_stop_on_a_full_disk_loses_is_logged_once_there_is_room() {
    isolated(|| restart_on_a_full_disk(Signal::SIGTERM));
}

#[test]
fn what_a_kill_on_a_full_disk_loses_is_logged_once_there_is_room() {
    isolated(|| restart_on_a_full_disk(Signal::SIGKILL));
}

#[test]
fn what_a_blocked_standard_output_never_took_is_logged_by_the_next_run() {
    isolated(|| {
        let mut warden = Warden::start_on("-".into(), Warden::setup("[log]\nevents = 'all'"));
        churn(100, 1000);
        wait_until("the waiting events to be noted", || noted_as_unwritten(&warden) > 200);
        assert_eq!(health()["dropped_events"], 0);
        warden.end_with(Signal::SIGKILL);

        warden.log = paths::scratch("logs").join("events.jsonl");
        warden.start_again();
        warden.reap();
        assert!(matches!(lost(&warden)[..], [201..400]), "{:?}", lost(&warden));
    });
}

#[test]
fn a_kill_with_a_sound_disk_reports_no_loss() {
    isolated(|| {
        let mut warden = Warden::start("");
        warden.reap();
        warden.end_with(Signal::SIGKILL);
        warden.start_again();
        warden.reap();
        assert_eq!(lost(&warden), [0; 0]);
    });
}
