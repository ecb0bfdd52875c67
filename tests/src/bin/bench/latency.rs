//! From the SIGKILL of an owner until its browser is dead.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use procwarden_tests::load::{self, Crowd};
use procwarden_tests::{Browser, Launch, chromium, paths, patience, process, wait_until};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, setpriority_process};

use crate::agent_host;
use crate::table::{judged, median, percentile, reported};

/// A browser is killed at work, and not while the daemon is taking its first look at it.
const SETTLE: Duration = Duration::from_millis(60);
/// Emulation makes the daemon's work some thirty times slower.
const SETTLE_EMULATED: Duration = Duration::from_millis(1800);
const NODE_OWNER: &str = "globalThis.held = Buffer.alloc(100 << 20, 1);
    const child = require('child_process').spawn(process.argv[1], process.argv.slice(2), { stdio: 'ignore' });
    console.log(String(child.pid));";

#[derive(Clone, Copy)]
enum Killer {
    Procwarden,
    ParentDeathSignal,
}

/// It starts the command that is added to it, and prints that command's pid.
fn owner_of(megabytes: usize) -> Launch {
    Launch::new([paths::stand_in("script").as_str(), "owner"]).arg(megabytes)
}

/// The owner, and the browser's pid.
fn open(owner: &Launch, killer: Killer, browser: Launch) -> (Crowd, u32) {
    let mut launch = owner.clone();
    if let Killer::ParentDeathSignal = killer {
        launch.argv.extend(load::role("pdeathsig").argv);
    }
    launch.argv.extend(browser.argv);
    let mut owner = Crowd::default();
    let pid = owner.add_and_listen(&launch).parse().unwrap();
    (owner, pid)
}

/// Milliseconds until the last of `victims` is dead, as its pidfd tells.
fn time_deaths(mut owner: Crowd, victims: &[u32]) -> f64 {
    let pid = |pid: u32| Pid::from_raw(pid as i32).unwrap();
    let handles: Vec<_> = victims.iter().flat_map(|&victim| pidfd_open(pid(victim), PidfdFlags::empty())).collect();
    assert!(!handles.is_empty(), "the browser died before its owner");
    owner.assert_alive();
    let limit = Timespec::try_from(patience()).unwrap();
    // Or the figure would include this thread's own wait for a core.
    setpriority_process(None, -20).unwrap();
    let began = Instant::now();
    kill_process(pid(owner.0[0].id()), Signal::KILL).unwrap();
    for handle in &handles {
        assert_eq!(poll(&mut [PollFd::new(handle, PollFlags::IN)], Some(&limit)), Ok(1), "the browser survived");
    }
    let taken = began.elapsed();
    setpriority_process(None, 0).unwrap();
    taken.as_secs_f64() * 1e3
}

fn stand_in_death(owner: &Launch, killer: Killer, settle: Duration) -> f64 {
    let (owner, pid) = open(owner, killer, Browser::new().arg("--stand-in-alone").launch());
    // Its second thread serves the debug port.
    wait_until("the browser to listen", || process::stat_field(pid, 20).is_some_and(|threads| threads == "2"));
    sleep(settle);
    time_deaths(owner, &[pid])
}

fn chromium_death(killer: Killer) -> f64 {
    let profile = Browser::new().profile;
    let browser = chromium::unsandboxed(profile.to_str().unwrap()).arg("--remote-debugging-port=0").arg("about:blank");
    let (owner, _) = open(&owner_of(100), killer, browser);
    chromium::wait_for_a_renderer();
    sleep(Duration::from_secs(1));
    let taken = time_deaths(owner, &chromium::processes());
    chromium::wait_all_gone();
    taken
}

/// The ratio of the medians, and a text with all three. The two take turns, and no daemon runs in the kernel's turn.
fn compare(turns: usize, deaths_per_turn: usize, death: impl Fn(Killer) -> f64) -> (f64, String) {
    let (mut ours, mut kernels) = (Vec::new(), Vec::new());
    for _ in 0..turns {
        let mut daemon = agent_host().start();
        ours.extend((0..deaths_per_turn).map(|_| death(Killer::Procwarden)));
        daemon.stop();
        kernels.extend((0..deaths_per_turn).map(|_| death(Killer::ParentDeathSignal)));
    }
    let (ours, kernels) = (median(&ours), median(&kernels));
    (ours / kernels, format!("{ours:.2} ms against {kernels:.2} ms: {:.2}×", ours / kernels))
}

pub fn by_owner() {
    let with = |owner: Launch, turns, deaths| compare(turns, deaths, |killer| stand_in_death(&owner, killer, SETTLE));
    let (ratio, figure) = with(owner_of(100), 3, 7);
    let measure = "SIGKILL of a 100 MB owner until its browser is dead, against `PR_SET_PDEATHSIG`";
    judged(measure, &figure, "at most 0.25×", ratio <= 0.25);
    let (ratio, figure) = with(owner_of(1), 1, 15);
    judged("The same, 1 MB owner", &figure, "at most 1×", ratio <= 1.0);
    reported("The same, 1 GB owner", &with(owner_of(1024), 1, 5).1);
    let (ratio, figure) = with(Launch::new(["node", "-e", NODE_OWNER, "--"]), 1, 9);
    judged("The same, Node.js owner holding 100 MB", &figure, "at most 1.5×", ratio <= 1.5);
}

pub fn of_chromium() {
    reported("The same, 100 MB owner, every process of real Chromium", &compare(1, 5, chromium_death).1);
}

pub fn in_a_guest() {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let series = release.split('.').take(2).collect::<Vec<_>>().join(".");
    let (ratio, figure) = compare(1, 15, |killer| stand_in_death(&owner_of(100), killer, SETTLE_EMULATED));
    let measure = format!("SIGKILL of a 100 MB owner on Linux {series}, emulated, against `PR_SET_PDEATHSIG`");
    judged(&measure, &figure, "at most 0.5×", ratio <= 0.5);
}

pub fn in_a_storm() {
    const DEATHS: usize = 200;
    let daemon = agent_host().start();
    // The whole times, and the daemon's share: from the owner's SIGKILL until its own signal, as its log says.
    let sample = || -> (Vec<f64>, Vec<f64>) {
        let earlier = daemon.all("workload-reaped").len();
        let mut storm = Crowd::storm();
        let whole = (0..DEATHS).map(|_| stand_in_death(&owner_of(100), Killer::Procwarden, SETTLE)).collect();
        storm.assert_alive();
        drop(storm);
        wait_until("every reap to be logged", || daemon.all("workload-reaped").len() == earlier + DEATHS);
        let reaps = daemon.all("workload-reaped").split_off(earlier);
        (whole, reaps.iter().map(|event| event.number("procwarden.reaction_us") as f64 / 1e3).collect())
    };
    let bare = sample();
    let _sockets = Crowd::with_sockets(10_000);
    let with_sockets = sample();
    let _processes = Crowd::of_sleepers(10_000);
    let crowded = sample();
    let p99 = percentile(&crowded.0, 99);
    judged(
        "100 MB owner in a fork storm, among 10,000 processes and 10,000 sockets, p99",
        &format!("{p99:.2} ms (the slowest took {:.2} ms)", percentile(&crowded.0, 100)),
        "at most 20 ms",
        p99 <= 20.0,
    );
    let stages = [bare, with_sockets, crowded];
    let in_turn = |[first, second, third]: [f64; 3]| format!("{first:.2} ms; {second:.2} ms; {third:.2} ms");
    let medians = stages.each_ref().map(|(whole, _)| median(whole));
    judged(
        "Its median: storm alone; with the sockets; with the processes too",
        &in_turn(medians),
        "not growing (within 1.5×)",
        medians[1].max(medians[2]) <= 1.5 * medians[0],
    );
    reported("The same until the daemon's signal is sent", &in_turn(stages.each_ref().map(|(_, own)| median(own))));
    reported("Its p99, likewise", &in_turn(stages.each_ref().map(|(_, own)| percentile(own, 99))));
}
