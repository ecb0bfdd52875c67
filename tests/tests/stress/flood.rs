//! An ordinary user does their worst.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use procwarden_tests::load::Crowd;
use procwarden_tests::paths::NOBODY;
use procwarden_tests::{
    Browser, Daemon, Launch, Order, Puppet, Signal, isolated, load, meanwhile, process, procwarden, usage, wait_until,
};

use crate::{pair, size};

// The cap of docs/threat-model.md.
const FIXED_KIB: u64 = 32 << 10;
const KIB_PER_PROCESS: u64 = 8;
const KIB_PER_BROWSER: u64 = 128;
const WORKLOADS_PER_USER: usize = 1024;

/// The ordinary user starts `count` copies with huge arguments and a huge `TMPDIR`, `depth` forks down.
fn flood(crowd: &mut Crowd, depth: usize, count: usize, program: Launch) {
    let mut launch = load::role("chain").arg(depth).user(NOBODY).env("TMPDIR", "/t".repeat(6 << 10));
    launch.argv.extend(load::role("bloat").arg(count).argv.into_iter().chain(program.argv));
    crowd.add_and_listen(&launch);
}

fn expect_service(daemon: &Daemon, when: &str) {
    // `open` would read every huge command line to find the helpers.
    let mut owner = Puppet::start("script");
    let browser = owner.spawn(Browser::new().arg("--stand-in-alone").launch());
    daemon.on_workload("workload-started", browser);
    let began = Instant::now();
    process::signal(owner.pid, Signal::SIGKILL);
    process::wait_gone(&[browser]);
    println!("{when}, another user's orphan was gone after {:?}", began.elapsed());
    process::run(&procwarden().arg("status").arg("--socket").arg(daemon.setup.socket().display()));
}

#[test]
fn one_users_flood_stays_under_the_memory_cap_and_others_orphans_are_still_reaped() {
    isolated(|| {
        let (browsers, idlers, depth) = (size(100, 1500), size(100, 3000), size(100, 1000));
        let daemon = Daemon::start();
        let (_owner, bystander) = pair();
        let (pid, peak) = (daemon.pid(), AtomicU64::new(0));
        let sample = || _ = peak.fetch_max(usage::private_kib(pid), Ordering::Relaxed);
        meanwhile(Duration::from_millis(5), sample, || {
            let report = |what: &str| {
                println!("{what}: {} KiB at most, {:.2?} of CPU", peak.load(Ordering::Relaxed), usage::cpu_time(pid));
            };
            let mut flooder = Puppet::start_as(&Puppet::launch("flooder").user(NOBODY));
            let mut crowd = Crowd::default();
            flood(&mut crowd, 0, idlers, Puppet::launch("idler").arg("idle"));
            report(&format!("{idlers} processes with huge arguments"));

            let fake = Browser::new().named("chrome").without("--remote-debugging-port").arg("--stand-in-alone");
            flood(&mut crowd, depth, browsers, fake.launch());
            let fakes = process::find(|pid| process::name(pid) == "chrome");
            let tracked = browsers.min(WORKLOADS_PER_USER);
            wait_until("the fake browsers to be tracked", || daemon.all("workload-started").len() > tracked);
            report(&format!("{browsers} fake browsers at the end of a chain of {depth}"));

            // The first callers stop in the middle of a request, and the others say nothing.
            let call = Order::ConnectUnix(daemon.setup.socket().display().to_string());
            for number in 0..200 {
                flooder.order(call.clone());
                if number < 8 {
                    flooder.order(Order::Send(1));
                }
            }
            flooder.spawn(load::role("forks").arg(size(20_000, 500_000)));
            expect_service(&daemon, "during the flood");
            process::signal(process::parent(fakes[0]).unwrap(), Signal::SIGKILL);
            expect_service(&daemon, "while the fake browsers are reaped");
            wait_until("the fake browsers' end", || {
                fakes.iter().filter(|&&fake| !process::is_alive(fake)).count() >= tracked
            });
            bystander.assert_untouched();
            report("their reap");
        });
        let processes = idlers + depth;
        let cap = FIXED_KIB + KIB_PER_PROCESS * processes as u64 + KIB_PER_BROWSER * browsers as u64;
        let peak = peak.into_inner();
        assert!(peak <= cap, "the daemon took {peak} KiB, and the cap is {cap} KiB");
    });
}
