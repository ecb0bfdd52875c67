//! How the daemon bears many processes: its memory, its losses and its start.

use std::os::unix::net::UnixDatagram;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use procwarden_tests::load::{self, Crowd};
use procwarden_tests::{Daemon, patience, usage};

use crate::agent_host;
use crate::cost::CATCH_UP;
use crate::table::{judged, median, mib, reported};

/// The daemon remembers the last 64 workloads, 512 verdicts and endings, and 1,024 ports. This many reaps fill all three.
pub const TO_FILL_THE_RECORDS: usize = 1200;

/// The daemon hands freed memory back to the kernel at least every 30 seconds.
pub fn settled_kib(daemon: &Daemon) -> u64 {
    sleep(Duration::from_secs(32));
    usage::private_kib(daemon.pid())
}

pub fn memory() {
    const LIVE: u64 = 10_000;
    let daemon = agent_host().start();
    let peak = usage::status(daemon.pid(), "VmHWM");
    // One in fifty also executes a program.
    let churn = |count: usize| {
        load::burst(count - count / 50);
        load::short_processes(count / 50);
    };
    churn(50_000);
    let base = settled_kib(&daemon);
    judged("Private memory, on an empty host", &mib(base), "at most 4 MiB", base <= 4096);
    churn(1_000_000);
    let later = settled_kib(&daemon);
    judged("The same after a million more processes", &mib(later), "flat (within 0.25 MiB)", later <= base + 256);
    let resident = usage::status(daemon.pid(), "VmRSS");
    let _crowd = Crowd::of_sleepers(LIVE as usize);
    let each = settled_kib(&daemon).saturating_sub(later) * 1024 / LIVE;
    judged("More for each of 10,000 live processes", &format!("{each} bytes"), "at most 1 KiB", each <= 1024);
    let measure = "Resident memory, with the program and the ring buffer; its peak at start";
    reported(measure, &format!("{}; {}", mib(resident), mib(peak)));
}

pub fn memory_after_reaps() {
    let daemon = agent_host().start();
    let [full, later] = [TO_FILL_THE_RECORDS, 3000].map(|more| {
        load::orphans(more);
        settled_kib(&daemon)
    });
    judged("Private memory after 1,200 reaps", &mib(full), "at most 4 MiB", full <= 4096);
    judged("The same after 3,000 more", &mib(later), "flat (within 0.25 MiB)", later <= full + 256);
}

pub fn lost_events() {
    const PROCESSES: usize = 300_000;
    let daemon = agent_host().start();
    let began = Instant::now();
    load::burst(PROCESSES);
    let rate = PROCESSES as f64 / began.elapsed().as_secs_f64();
    sleep(CATCH_UP);
    daemon.barrier();
    let lost: u64 = daemon.all("events-lost").iter().map(|event| event.number("procwarden.count")).sum();
    let figure = format!("{lost}, at {:.0},000 processes a second", rate / 1e3);
    judged("Events lost at the highest fork rate", &figure, "0", lost == 0);
}

/// Milliseconds until the daemon tells its service manager that it is ready.
fn time_to_ready() -> f64 {
    let setup = agent_host();
    let address = setup.directory.join("notify");
    let manager = UnixDatagram::bind(&address).unwrap();
    manager.set_read_timeout(Some(patience())).unwrap();
    let mut command = setup.command();
    command.env("NOTIFY_SOCKET", address).stdout(Stdio::null()).stderr(Stdio::null());
    let began = Instant::now();
    let daemon = Crowd(vec![command.spawn().unwrap()]);
    let mut message = [0; 256];
    manager.recv(&mut message).expect("the daemon did not become ready");
    let taken = began.elapsed();
    assert!(message.starts_with(b"READY=1"));
    let has_probes = usage::descriptors(daemon.0[0].id()).iter().any(|target| target.contains("bpf"));
    assert!(has_probes, "the daemon started without its probes");
    taken.as_secs_f64() * 1e3
}

pub fn start() {
    let mut crowds = Vec::new();
    let [few, some, many] = [1000, 4500, 4500].map(|more| {
        crowds.push(Crowd::of_sleepers(more));
        median(&[(); 5].map(|()| time_to_ready()))
    });
    judged("Start until ready, with 10,000 processes", &format!("{many:.0} ms"), "at most 1 s", many <= 1000.0);
    // A cost that grew faster than the count would leave the middle figure below the line between the other two.
    let is_linear = some >= 0.9 * few.midpoint(many);
    let figure = format!("{few:.0} ms; {some:.0} ms");
    judged("The same with 1,000; with 5,500", &figure, "linear (within 10%)", is_linear);
}
