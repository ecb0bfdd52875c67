//! Hundreds of workloads: what they cost while idle, and when all their owners are killed at once.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use procwarden_tests::{Browser, Daemon, Farm, Puppet, Running, Signal, load, process, usage};
use rustix::process::setpriority_process;

use crate::agent_host;
use crate::cost::{CATCH_UP, idle_percent};
use crate::table::{judged, median, percentile, reported};

const FARM: usize = 500;
const FIRST_UID: u32 = 2000;
const ROUNDS: usize = 5;
/// The daemon has had its first looks at every process by then.
const SETTLE: Duration = Duration::from_secs(3);

/// Of one mass death. All are in milliseconds.
struct Sample {
    cpu: f64,
    last_signal: f64,
    lone_before: f64,
    lone_during: f64,
}

/// An owner and its browser, of a user who has no farm.
struct Lone(Puppet, Running);

impl Lone {
    fn start() -> Lone {
        let mut owner = Puppet::start_as(&Puppet::launch("script").user(FIRST_UID - 1));
        let browser = owner.open(&Browser::new());
        owner.connect(browser.port);
        Lone(owner, browser)
    }

    /// From the owner's SIGKILL until the daemon's first signal.
    fn reaction(&self, daemon: &Daemon) -> f64 {
        daemon.expect_reaped(&self.1, 7).number("procwarden.reaction_us") as f64 / 1e3
    }
}

fn sample(users: u32, each: usize) -> Sample {
    let daemon = agent_host().start();
    let [before, during] = [(); 2].map(|()| Lone::start());
    let farms: Vec<_> = (0..users).map(|user| Farm::start(FIRST_UID + user, each)).collect();
    sleep(SETTLE);
    daemon.catch_up();
    before.0.kill();
    before.1.wait_gone();
    sleep(CATCH_UP);

    // Or the lone owner's turn would come only after the others had exited.
    setpriority_process(None, -20).unwrap();
    let (began, used) = (SystemTime::now(), usage::cpu_time(daemon.pid()));
    farms.iter().for_each(Farm::kill_owners);
    // The worst place is behind all the others.
    process::signal(during.0.pid, Signal::SIGKILL);
    setpriority_process(None, 0).unwrap();
    farms.iter().for_each(Farm::wait_for_removals);
    // For the log and the ledger.
    sleep(CATCH_UP);
    let cpu = usage::cpu_time(daemon.pid()) - used;

    farms.iter().for_each(|farm| farm.expect_right_verdicts(&daemon));
    let last_signal = daemon.all("process-killed").iter().map(|event| event.time()).max().unwrap();
    let sample = Sample {
        cpu: cpu.as_secs_f64() * 1e3,
        last_signal: last_signal.duration_since(began).unwrap().as_secs_f64() * 1e3,
        lone_before: before.reaction(&daemon),
        lone_during: during.reaction(&daemon),
    };
    farms.into_iter().for_each(|farm| farm.close(&daemon));
    sample
}

pub fn mass_death() {
    load::raise_descriptor_limit();
    let [few, many, most] = [(1, FARM / 10, ROUNDS), (1, FARM, ROUNDS), (4, FARM, 3)]
        .map(|(users, each, rounds)| (0..rounds).map(|_| sample(users, each)).collect::<Vec<_>>());
    let all = |samples: &[Sample], figure: fn(&Sample) -> f64| samples.iter().map(figure).collect::<Vec<_>>();
    let medians = |figure| [&few, &many, &most].map(|samples| median(&all(samples, figure)));

    let cpu = medians(|it| it.cpu);
    judged(
        "Daemon CPU for 500 deaths at once, against 50",
        &format!("{:.0} ms against {:.0} ms: {:.1}×", cpu[1], cpu[0], cpu[1] / cpu[0]),
        "at most 1.5 s, and 12×",
        cpu[1] <= 1500.0 && cpu[1] <= 12.0 * cpu[0],
    );
    let last = medians(|it| it.last_signal);
    let figure = format!("{:.0} ms against {:.0} ms", last[1], last[0]);
    judged("Until the last of those orphans is signalled", &figure, "at most 1 s", last[1] <= 1000.0);
    for (measure, [_, many, most]) in [("Daemon CPU", cpu), ("Until the last signal", last)] {
        judged(
            &format!("{measure} for 2,000 deaths over four users, against 500"),
            &format!("{most:.0} ms: {:.1}×", most / many),
            "linear (at most 4.8×, as 12× is for ten times as many)",
            most <= 4.8 * many,
        );
    }
    let (quiet, during) = (medians(|it| it.lone_before), medians(|it| it.lone_during));
    let slowest = percentile(&all(&many, |it| it.lone_during), 100);
    judged(
        "Until a lone orphan is signalled during another user's 500 deaths, against just before them",
        &format!("{:.1} ms (the slowest took {slowest:.1} ms) against {:.1} ms", during[1], quiet[1]),
        "at most 20 ms",
        during[1] <= 20.0,
    );
    reported("The same during 2,000 deaths", &format!("{:.1} ms against {:.1} ms", during[2], quiet[2]));
}

pub fn idle() {
    load::raise_descriptor_limit();
    let daemon = agent_host().start();
    let without = idle_percent(&daemon);
    let _farm = Farm::start(FIRST_UID, FARM);
    let with = idle_percent(&daemon);
    assert_eq!(daemon.all("workload-started").len(), FARM);
    daemon.expect_no_findings();
    let figure = format!("{with:.3}% against {without:.3}% of a core");
    judged("Idle CPU with 500 stand-in browsers, against none", &figure, "at most 0.4%", with <= 0.4);
}
