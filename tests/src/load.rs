//! A busy or crowded machine.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{Browser, Launch, Puppet, paths, process, wait_until};

/// Stays below the usual limit of 1,024 descriptors.
const SOCKETS_PER_HOLDER: usize = 1000;

/// The stand-in in one of its `load` roles.
pub fn role(name: &str) -> Launch {
    Launch::new([paths::stand_in("load").as_str(), "load", name])
}

/// A static program, such as `true` or `sleep`.
pub fn applet(name: &str) -> String {
    paths::install(Path::new("/bin/busybox"), name)
}

pub fn cores() -> usize {
    std::thread::available_parallelism().unwrap().get()
}

pub fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
}

/// Forks and executes `true` this often, one after another, and says how long that took.
pub fn short_processes(count: usize) -> Duration {
    Duration::from_nanos(process::run(&role("run").arg(count).arg(applet("true"))).trim().parse().unwrap())
}

/// Makes at least this many processes, on every core at the highest rate.
pub fn burst(count: usize) {
    let launch = role("forks").arg(count.div_ceil(cores()));
    std::thread::scope(|scope| (0..cores()).for_each(|_| drop(scope.spawn(|| process::run(&launch)))));
}

/// Has this many browsers reaped, one after another, each with a command line as long as Chromium's.
pub fn orphans(count: usize) {
    for _ in 0..count {
        let mut browser = Browser::new();
        browser.args.extend((0..60).map(|number| format!("--flag-{number}={}", "x".repeat(40))));
        let mut owner = Puppet::start("script");
        let running = owner.open(&browser);
        owner.connect(running.port);
        owner.kill();
        running.wait_gone();
        wait_until("the profile's removal", || !running.profile.exists());
    }
}

/// Children that are killed when it is dropped.
#[derive(Default)]
pub struct Crowd(pub Vec<Child>);

impl Crowd {
    #[track_caller]
    pub fn add(&mut self, launch: &Launch, output: Stdio) -> &mut Child {
        crate::assert_isolated();
        let child = launch.command().stdout(output).spawn();
        self.0.push_mut(child.unwrap_or_else(|error| panic!("cannot run {}: {error}", launch.argv[0])))
    }

    /// Adds a child, and returns the first line that it prints.
    #[track_caller]
    pub fn add_and_listen(&mut self, launch: &Launch) -> String {
        let output = self.add(launch, Stdio::piped()).stdout.take().unwrap();
        BufReader::new(output).lines().next().expect("it ended without a word").unwrap()
    }

    /// Each is a program of its own, and not a mere fork.
    pub fn of_sleepers(count: usize) -> Crowd {
        let (mut crowd, sleep) = (Crowd::default(), Launch::new([applet("sleep")]));
        for number in 0..count {
            crowd.add(&sleep.clone().arg(1_000_000 + number), Stdio::inherit());
        }
        crowd
    }

    pub fn with_sockets(count: usize) -> Crowd {
        let mut crowd = Crowd::default();
        for held in (0..count).step_by(SOCKETS_PER_HOLDER) {
            crowd.add_and_listen(&role("sockets").arg(SOCKETS_PER_HOLDER.min(count - held)));
        }
        crowd
    }

    /// For each core, one loop of bare forks and one of forks and execs.
    pub fn storm() -> Crowd {
        let mut crowd = Crowd::default();
        for _ in 0..cores() {
            crowd.add(&role("forks").arg(u64::MAX), Stdio::null());
            crowd.add(&role("run").arg(u64::MAX).arg(applet("true")), Stdio::null());
        }
        crowd
    }

    #[track_caller]
    pub fn assert_alive(&mut self) {
        for child in &mut self.0 {
            assert_eq!(child.try_wait().unwrap(), None, "process {} has ended", child.id());
        }
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|child| drop(child.kill()));
        self.0.iter_mut().for_each(|child| drop(child.wait()));
    }
}
