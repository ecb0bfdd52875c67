//! The same job with and without procwarden. Nothing that is left on disk or keeps running usefully without it may be
//! missing with it, but for a launcher's own temporary profile.

use std::collections::BTreeSet;
use std::net::TcpStream;
use std::path::Path;

use procwarden_tests::script::Script;
use procwarden_tests::site::{self, Site};
use procwarden_tests::{Daemon, Launch, Signal, chromium, paths, process, wait_until};

use crate::launchers::{ENDINGS, Ending, entries_of_tmp, kind_of, profile_of};

const LOGIN: &str = "the login";
const RUNNING: &str = "a browser for the next client";

#[derive(Clone, Copy, Debug)]
struct Job<'a> {
    launch: &'a Launch,
    is_persistent: bool,
    ending: Ending,
    /// Another program has just asked the browser something, on a connection that it closed again.
    is_shared: bool,
    /// The manual's, which says whether the launcher or the browser tidies up by itself.
    cell: &'a str,
}

pub fn check_row(launch: &Launch, cells: &[&str]) {
    let site = Site::start();
    // These open no page but their own, or have no persistent profile.
    let opens_the_site = !runs(launch, &["server", "karma.js", "testcafe.js"]);
    let can_log_in = opens_the_site && !runs(launch, &["auto_port", "isolated"]);
    for is_persistent in [false, true].into_iter().filter(|it| can_log_in || !it) {
        let alone = ENDINGS.into_iter().zip(cells).map(|(ending, cell)| (ending, *cell, false));
        for (ending, cell, is_shared) in alone.chain([(ENDINGS[0], cells[0], true)]) {
            let job = Job { launch, is_persistent, ending, is_shared, cell };
            compare(job, opens_the_site.then_some(&site));
        }
    }
}

/// Whether the script or its mode is one of these.
fn runs(launch: &Launch, names: &[&str]) -> bool {
    launch.argv.iter().any(|word| names.iter().any(|name| word.ends_with(name)))
}

fn compare(job: Job<'_>, site: Option<&Site>) {
    let without = what_is_left(job, site, None);
    let daemon = Daemon::start();
    let with = what_is_left(job, site, Some(&daemon));
    let Job { is_persistent, ending, is_shared, cell, .. } = job;
    println!("{ending:?}, persistent {is_persistent}, shared {is_shared}: {without:?} without, {with:?} with");
    if is_persistent && !cell.starts_with("gone") {
        assert!(without.contains(LOGIN), "the job kept no login to compare");
    }
    // These close their browser with SIGTERM, on which Chromium saves its cookies only now and then.
    let may_lose_login =
        cell.starts_with("gone") && runs(job.launch, &["undetected.py", "nodriver.py", "pyppeteer.py"]);
    let is_left_by_a_race =
        |kind: &&String| cell.contains(&format!("perhaps {kind}")) || (*kind == LOGIN && may_lose_login);
    // A display's lock goes with the display.
    let may_go = |kind: &&String| is_left_by_a_race(kind) || (*kind == "lock" && cell.starts_with("reaped"));
    let missing: Vec<_> = without.difference(&with).filter(|kind| !may_go(kind)).collect();
    assert!(missing.is_empty(), "procwarden cost the job {missing:?}");
}

fn what_is_left(job: Job<'_>, site: Option<&Site>, daemon: Option<&Daemon>) -> BTreeSet<String> {
    let before = entries_of_tmp();
    let mut launch = job.launch.clone().env("PAGE", site::LOGIN);
    if job.is_persistent {
        // In the temporary folder, under a name that a person might choose.
        let profile = format!("/tmp/browser-profile-me{}", paths::serial());
        std::fs::create_dir(&profile).unwrap();
        launch = launch.env("PROFILE", profile);
    }
    let mut script = Script::start(&launch);
    let browser = chromium::main();
    let (profile, port) = (profile_of(browser), port_of(browser));
    if let Some(site) = site {
        site.wait_for_login();
    }
    if let Some(port) = port.filter(|_| job.is_shared) {
        daemon.inspect(|daemon| daemon.barrier());
        drop(TcpStream::connect(("127.0.0.1", port)).unwrap());
    }
    job.ending.bring_about(&mut script);
    let tidies_up = job.cell.starts_with("gone");
    if tidies_up {
        chromium::wait_all_gone();
    } else {
        process::wait_gone(&[script.owner]);
    }
    script.finish();
    let others =
        || process::find(|pid| ![Some(1), Some(std::process::id()), daemon.map(Daemon::pid)].contains(&Some(pid)));
    if tidies_up {
        wait_until("the launcher's processes to end", || others().iter().all(|pid| process::name(*pid) == "Xvfb"));
    }
    daemon.inspect(|daemon| daemon.barrier());

    let mut left: BTreeSet<String> = entries_of_tmp().difference(&before).map(|it| kind_of(it, &profile)).collect();
    // The singleton directory holds only the socket of a browser that is running.
    left.remove("singleton");
    let is_wanted = job.is_shared || matches!(job.ending, Ending::CleanExit);
    if is_wanted && port.is_some_and(|port| TcpStream::connect(("127.0.0.1", port)).is_ok()) {
        left.insert(RUNNING.to_owned());
    }
    let stays = profile.starts_with("/tmp/tmp.") || job.cell.contains("; profile");
    let is_the_launchers = !job.is_persistent && !stays;
    if is_the_launchers && !left.contains(RUNNING) {
        left.remove("profile");
    } else if !is_the_launchers && has_login_in_the_end(browser, profile.as_ref()) {
        left.insert(LOGIN.to_owned());
    }
    wait_until("the end of what the job left", || {
        let pids = others();
        pids.iter()
            .for_each(|pid| _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(*pid as i32), Signal::SIGKILL));
        pids.is_empty()
    });
    daemon.inspect(|daemon| daemon.catch_up());
    left
}

/// A browser that runs on saves by itself: Firefox in five seconds, and Chromium in thirty or when it is closed.
fn has_login_in_the_end(browser: u32, profile: &Path) -> bool {
    match process::name(browser).as_str() {
        "" => {}
        "firefox-esr" => wait_until("Firefox to save the login", || site::has_saved_login(profile)),
        _ => {
            process::signal(browser, Signal::SIGINT);
            wait_until("the browser to close", || {
                chromium::processes().iter().all(|it| process::name(*it).ends_with("driver"))
            });
        }
    }
    site::has_saved_login(profile)
}

fn port_of(browser: u32) -> Option<u16> {
    let listeners = process::run(&Launch::new(["ss", "-Hltnp"]));
    let line = listeners.lines().find(|line| line.contains(&format!("pid={browser},")))?;
    line.split_whitespace().nth(3)?.rsplit_once(':')?.1.parse().ok()
}
