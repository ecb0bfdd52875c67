//! Twenty minutes of real browsers whose owners die at random, beside one that must come to no harm.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use procwarden_tests::script::{Script, TITLE, agent_browser, launcher};
use procwarden_tests::{Launch, Signal, chromium, load, process, usage, wait_until};

use crate::agent_host;
use crate::footprint::{TO_FILL_THE_RECORDS, settled_kib};
use crate::table::{judged, mib};

const LENGTH: Duration = Duration::from_mins(20);
/// By then every launcher has had its turns, and the last 64 workloads, which the daemon remembers, are real ones.
const WARM_AFTER: Duration = Duration::from_mins(8);

/// The browser that is there all along.
struct Bystander {
    script: Script,
    main: u32,
    /// Its crash handlers are no descendants of it.
    first_processes: Vec<u32>,
}

impl Bystander {
    fn start() -> Bystander {
        let script = Script::start(&launcher("puppeteer.js", "port"));
        Bystander { script, main: chromium::main(), first_processes: chromium::processes() }
    }

    /// Every browser process that is not its own.
    fn others(&self) -> Vec<u32> {
        let is_own = |pid: u32| {
            std::iter::successors(Some(pid), |&pid| process::parent(pid)).any(|it| self.first_processes.contains(&it))
        };
        chromium::processes().into_iter().filter(|&pid| !is_own(pid) && process::is_alive(pid)).collect()
    }
}

/// A missed leak ends the soak, as a wait that is given up.
fn live_and_die(launch: &Launch, bystander: &Bystander, random: &mut Rng) {
    let mut script = Script::start(launch);
    let words = bystander.others().into_iter().flat_map(process::words).collect::<Vec<_>>();
    let profile = words.iter().find_map(|word| word.strip_prefix("--user-data-dir=")).unwrap();
    sleep(Duration::from_millis(random.u64(..5000)));
    assert_eq!(script.work(), TITLE, "a browser with a live owner stopped working");
    let ending = ["SIGKILL", "SIGKILL", "SIGTERM", "crash", "close"][random.usize(..5)];
    match ending.parse::<Signal>() {
        Ok(signal) => process::signal(script.owner, signal),
        Err(_) => script.tell(ending),
    }
    let what = format!("{:?} after {ending}", launch.argv);
    wait_until(&format!("the end of the browser of {what}"), || bystander.others().is_empty());
    script.finish();
    wait_until(&format!("the removal of {profile} of {what}"), || !fs::exists(profile).unwrap());
}

pub fn run() {
    let launches = [
        launcher("puppeteer.js", "port"),
        launcher("puppeteer.js", "pipe"),
        launcher("playwright.js", "launch"),
        launcher("with_selenium.py", "stay"),
        agent_browser("old"),
        agent_browser("new"),
    ];
    let daemon = agent_host().start();
    load::orphans(TO_FILL_THE_RECORDS);
    let (mut bystander, mut random) = (Bystander::start(), Rng::with_seed(1));
    let (began, mut deaths) = (Instant::now(), 0);
    let [(early_kib, early_descriptors), (late_kib, late_descriptors)] = [WARM_AFTER, LENGTH].map(|until| {
        while began.elapsed() < until {
            live_and_die(&launches[random.usize(..launches.len())], &bystander, &mut random);
            assert_eq!(bystander.script.work(), TITLE, "the bystander stopped working");
            deaths += 1;
        }
        (settled_kib(&daemon), usage::descriptors(daemon.pid()).len())
    });
    let reaped = daemon.all("workload-reaped").split_off(TO_FILL_THE_RECORDS).len();
    let (left, wronged) = (bystander.others().len(), daemon.victims(bystander.main).len());
    judged(
        "Soak: 20 minutes of real browsers whose owners end at random",
        &format!("{deaths} endings, {reaped} workloads reaped, {left} processes left, {wronged} wrongly killed"),
        "none left or wrongly killed",
        reaped > 0 && left + wronged == 0,
    );
    judged(
        "Its private memory and descriptors after 8 and after 20 minutes",
        &format!("{} and {}; {early_descriptors} and {late_descriptors}", mib(early_kib), mib(late_kib)),
        "flat (within 0.25 MiB)",
        late_kib <= early_kib + 256 && late_descriptors <= early_descriptors,
    );
}
