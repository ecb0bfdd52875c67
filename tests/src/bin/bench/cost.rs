//! The processor time that watching takes, from the watcher and from the watched.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpStream;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use aya::sys::{Stats, enable_stats};
use nix::mount::{MsFlags, mount};
use procwarden_tests::load::{self, Crowd};
use procwarden_tests::{Browser, Daemon, Launch, Puppet, Signal, chromium, process, usage, wait_until};

use crate::agent_host;
use crate::table::{judged, median, median_bounds, reported};

/// The daemon promises its events within a second.
pub const CATCH_UP: Duration = Duration::from_secs(1);

/// Only this mount namespace sees it.
fn mount_tracefs() {
    mount(Some("tracefs"), "/sys/kernel/tracing", Some("tracefs"), MsFlags::empty(), None::<&str>).unwrap();
}

/// They report on the whole machine, so what they print is discarded.
fn start_snoops() -> Crowd {
    let mut snoops = Crowd::default();
    for program in ["/usr/sbin/execsnoop", "/usr/sbin/exitsnoop"] {
        let pid = snoops.add(&Launch::new([program]), Stdio::null()).id();
        wait_until("a peer to attach", || {
            snoops.assert_alive();
            usage::descriptors(pid).iter().any(|target| target.contains("eventpoll"))
                && process::state(pid) == Some('S')
        });
    }
    snoops
}

pub fn cpu_for_each_process() {
    const PROCESSES: usize = 5000;
    let microseconds_of = |watchers: &[u32]| {
        let used = || watchers.iter().map(|&pid| usage::cpu_time(pid)).sum::<Duration>();
        let before = used();
        load::short_processes(PROCESSES);
        sleep(CATCH_UP);
        (used() - before).as_secs_f64() * 1e6 / PROCESSES as f64
    };
    mount_tracefs();
    let (mut peers, mut by_default, mut with_all) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..3 {
        let snoops = start_snoops();
        peers.push(microseconds_of(&snoops.0.iter().map(|snoop| snoop.id()).collect::<Vec<_>>()));
        drop(snoops);
        let daemon = agent_host().start();
        by_default.push(microseconds_of(&[daemon.pid()]));
        drop(daemon);
        let daemon = agent_host().flags(&["--events", "all"]).start();
        with_all.push(microseconds_of(&[daemon.pid()]));
        assert!(fs::read_to_string(&daemon.log).unwrap().lines().count() > 3 * PROCESSES, "events are missing");
    }
    let peers = median(&peers);
    for (measure, ours, target) in [
        ("Daemon CPU for each short process, against `execsnoop` + `exitsnoop`", median(&by_default), 0.2),
        ("The same with `--events all` to a file", median(&with_all), 0.75),
    ] {
        let figure = format!("{ours:.1} µs against {peers:.1} µs: {:.2}×", ours / peers);
        judged(measure, &figure, &format!("at most {target}×"), ours / peers <= target);
    }
}

/// For each round, the loop's time under a watcher over the mean of its times just before and just after.
/// A shared machine's speed drifts within seconds, so the rounds are short and many.
fn slowdowns<Watcher>(rounds: usize, start: impl Fn() -> Watcher) -> Vec<f64> {
    let time = || {
        // The kernel frees a detached probe, and a stopped watcher's memory, a little later.
        sleep(Duration::from_millis(50));
        load::short_processes(200).as_secs_f64()
    };
    let mut before = time();
    let round = |_| {
        let watcher = start();
        let watched = time();
        drop(watcher);
        let after = time();
        2.0 * watched / (std::mem::replace(&mut before, after) + after)
    };
    (0..rounds).map(round).collect()
}

pub fn slowdown() {
    let describe = |ratios: &[f64]| {
        let [low, high] = median_bounds(ratios);
        format!("{:.3}× (95% between {low:.3} and {high:.3})", median(ratios))
    };
    mount_tracefs();
    let ours = slowdowns(301, || agent_host().start());
    judged("Slowdown of a fork+exec loop", &describe(&ours), "at most 1.02×", median(&ours) <= 1.02);
    reported("The same under `execsnoop` + `exitsnoop`", &describe(&slowdowns(31, start_snoops)));
}

/// Runs and nanoseconds so far, by tracepoint. A link's fdinfo names the tracepoint, and its program's has the counts.
fn probe_counts(daemon: u32) -> BTreeMap<String, [f64; 2]> {
    let entries = fs::read_dir(format!("/proc/{daemon}/fdinfo")).unwrap().flatten();
    let infos: Vec<String> = entries.flat_map(|entry| fs::read_to_string(entry.path())).collect();
    let counts = |link: &String| {
        let (tracepoint, id) = (usage::field(link, "tp_name")?, usage::field(link, "prog_id"));
        let program = infos.iter().find(|info| usage::field(info, "prog_id") == id && info.contains("run_cnt"))?;
        let count = |name| usage::field(program, name).unwrap().parse().unwrap();
        Some((tracepoint.to_owned(), ["run_cnt", "run_time_ns"].map(count)))
    };
    infos.iter().filter_map(counts).collect()
}

pub fn probe_runs() {
    const TIMES: usize = 3000;
    let daemon = agent_host().start();
    let mut server = Puppet::start("server");
    server.order(procwarden_tests::Order::Listen(8080));
    let counting = enable_stats(Stats::RunTime).expect("the kernel does not count probe runs");
    let before = probe_counts(daemon.pid());
    let each = load::short_processes(TIMES) / TIMES as u32;
    for _ in 0..TIMES / 30 {
        TcpStream::connect("127.0.0.1:8080").unwrap();
        process::signal(server.pid, Signal::SIGCONT);
    }
    let after = probe_counts(daemon.pid());
    drop(counting);
    let mut figures = Vec::new();
    for (tracepoint, [runs, nanoseconds]) in after {
        let [earlier_runs, earlier_nanoseconds] = before[&tracepoint];
        if runs > earlier_runs {
            figures.push(format!("`{tracepoint}` {:.0}", (nanoseconds - earlier_nanoseconds) / (runs - earlier_runs)));
        }
    }
    assert!(!figures.is_empty(), "no probe ran");
    reported(&format!("Nanoseconds for each probe run (a turn of the loop takes {each:.0?})"), &figures.join(", "));
}

/// The daemon's share of a core over a minute, once it has settled.
pub fn idle_percent(daemon: &Daemon) -> f64 {
    // A new process gets a closer look in the first two searches for CLOSE_WAIT, which are two checks apart.
    sleep(Duration::from_secs(41));
    let (began, before) = (Instant::now(), usage::cpu_time(daemon.pid()));
    // Six periodic checks.
    sleep(Duration::from_mins(1));
    100.0 * (usage::cpu_time(daemon.pid()) - before).div_duration_f64(began.elapsed())
}

pub fn idle() {
    const BROWSERS: usize = 10;
    let daemon = agent_host().start();
    let mut owner = Puppet::start("script");
    for _ in 0..BROWSERS {
        let browser = Browser::new();
        let launch = chromium::unsandboxed(browser.profile.to_str().unwrap());
        owner.spawn(launch.arg(format!("--remote-debugging-port={}", browser.port)).arg("about:blank"));
        wait_until("Chromium to listen", || TcpStream::connect(("127.0.0.1", browser.port)).is_ok());
        owner.connect(browser.port);
    }
    wait_until("every browser's page", || chromium::renderers().len() >= BROWSERS);
    let percent = idle_percent(&daemon);
    assert_eq!((chromium::mains().len(), daemon.all("workload-started").len()), (BROWSERS, BROWSERS));
    let figure = format!("{percent:.3}% of a core");
    judged("Idle CPU, with 10 idle Chromium browsers", &figure, "at most 0.1%", percent <= 0.1);
}
