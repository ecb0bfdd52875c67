//! The main job: SIGKILL of an owner, and real Chromium is gone within a second.

use std::fs;
use std::time::{Duration, Instant};

use procwarden_tests::container::Container;
use procwarden_tests::paths::NOBODY;
use procwarden_tests::script::{Script, TITLE, agent_browser, launcher};
use procwarden_tests::{Daemon, Event, Puppet, Signal, chromium, isolated, process};

const PROFILE: &str = "/tmp/puppeteer_dev_chrome_profile-Ab3dEf";

/// Like `isolated`, but ahead of the machine's other work, which would otherwise decide how long dying takes.
fn isolated_with_priority(body: impl FnOnce(Daemon)) {
    isolated(|| {
        nix::unistd::setsid().unwrap();
        let daemon = Daemon::start();
        [std::process::id(), daemon.pid()].into_iter().for_each(process::favour);
        body(daemon);
    });
}

#[track_caller]
fn kill_and_expect_nothing_left(daemon: &Daemon, owner: u32) -> Event {
    chromium::wait_for_a_renderer();
    let (browser, members) = (chromium::main(), chromium::processes());
    assert!(members.len() >= 5);
    members.iter().copied().for_each(process::favour);
    let killed = Instant::now();
    process::signal(owner, Signal::SIGKILL);
    process::wait_gone(&members);
    chromium::wait_all_gone();
    let taken = killed.elapsed();
    println!("the browser was gone after {taken:?}");
    assert!(taken < Duration::from_secs(1));

    let reaped = daemon.on_workload("workload-reaped", browser);
    assert_eq!((reaped.rule(), reaped.number("procwarden.owner.pid")), (7, owner.into()));
    daemon.profile_removed(reaped.text("procwarden.workload.profile").as_ref());
    reaped
}

fn open_as_child(owner: &mut Puppet) {
    owner.spawn(chromium::unsandboxed(PROFILE).arg("--remote-debugging-port=0").arg("about:blank"));
}

#[test]
fn nothing_is_left_a_second_after_agent_browser_puppeteer_or_a_plain_parent_is_killed() {
    isolated_with_priority(|daemon| {
        for launch in [agent_browser("old"), launcher("puppeteer.js", "port")] {
            let script = Script::start(&launch);
            kill_and_expect_nothing_left(&daemon, script.owner);
        }
        let mut parent = Puppet::start("script");
        open_as_child(&mut parent);
        kill_and_expect_nothing_left(&daemon, parent.pid);
    });
}

#[test]
fn nothing_is_left_under_a_subreaper_or_behind_the_headless_shell_wrapper() {
    isolated_with_priority(|daemon| {
        let mut session = Puppet::start_as(&Puppet::launch("session").behind(&["/usr/bin/tini", "-s", "--"]));
        let mut owner = session.spawn_puppet(Puppet::launch("script"));
        open_as_child(&mut owner);
        kill_and_expect_nothing_left(&daemon, owner.pid);

        let script = Script::start(&launcher("puppeteer.js", "port").env("CHROMIUM", chromium::HEADLESS_SHELL));
        assert_eq!(process::name(process::parent(chromium::main()).unwrap()), "dash");
        kill_and_expect_nothing_left(&daemon, script.owner);
    });
}

#[test]
fn nothing_is_left_of_a_sandboxed_browser_of_an_ordinary_user() {
    isolated_with_priority(|daemon| {
        let mut owner = Puppet::start_as(&Puppet::launch("script").user(NOBODY).env("HOME", "/var/tmp"));
        owner.spawn(chromium::sandboxed(PROFILE).arg("--remote-debugging-port=0").arg("about:blank"));
        chromium::wait_for_a_renderer();
        let namespace = |pid: u32| fs::read_link(format!("/proc/{pid}/ns/pid")).unwrap();
        assert_ne!(namespace(chromium::renderers()[0]), namespace(owner.pid), "the sandbox is off");

        assert_eq!(kill_and_expect_nothing_left(&daemon, owner.pid)["user.id"], NOBODY.to_string());
        assert_eq!(fs::read_dir("/tmp").unwrap().count(), 0);
    });
}

#[test]
fn nothing_is_left_in_a_runc_container() {
    isolated_with_priority(|daemon| {
        let mut container = Container::with_init();
        let mut owner = container.main.spawn_puppet(Puppet::launch("script"));
        open_as_child(&mut owner);

        assert_eq!(kill_and_expect_nothing_left(&daemon, owner.pid)["container.id"], container.id);
        assert!(!fs::exists(container.path(PROFILE)).unwrap());
    });
}

#[test]
fn the_first_sweep_reaps_an_older_agent_browser_orphan_and_spares_its_successor() {
    isolated(|| {
        let first = Script::start(&agent_browser("new"));
        let (orphan, orphaned) = (chromium::main(), chromium::processes());
        process::signal(first.owner, Signal::SIGKILL);
        process::wait_gone(&[first.owner]);
        let mut second = Script::start(&agent_browser("new"));

        let daemon = Daemon::start();
        assert_eq!(daemon.on_workload("workload-reaped", orphan).rule(), 8);
        process::wait_gone(&orphaned);
        assert_eq!(second.work(), TITLE);
        assert_eq!(daemon.subjects("workload-reaped"), [orphan]);
    });
}
