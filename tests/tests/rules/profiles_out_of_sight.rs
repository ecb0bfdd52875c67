//! Profiles that are hard to get at: too many, of a browser too brief to inspect, or in a namespace with nobody in it.

use std::fs;
use std::path::Path;

use procwarden_tests::{Browser, Daemon, Launch, Order, Puppet, Signal, isolated, paths, process, wait_until};

use crate::profiles::{is_whole, wait_found};

/// Makes the profile as a launcher does, and returns a browser for it that exits at once.
fn brief_browser(profile: &str) -> Launch {
    fs::create_dir_all(format!("{profile}/Default")).unwrap();
    fs::write(format!("{profile}/Default/Cookies"), "").unwrap();
    let program = paths::install("/usr/bin/true".as_ref(), "chrome");
    Launch::new([program]).arg("--headless").arg(format!("--user-data-dir={profile}"))
}

fn run(owner: &mut Puppet, launch: Launch) -> u32 {
    let pid = owner.spawn(launch);
    process::wait_gone(&[pid]);
    owner.order(Order::Reap);
    pid
}

#[test]
fn a_browser_that_ends_before_it_is_inspected_leaves_no_throwaway_profile_and_loses_no_other() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let mut keeper = Puppet::start_as(&Puppet::launch("script").env("PROCWARDEN_KEEP", 1));
        let kept_one = owner.open_as(&Browser::new(), |launch| launch.env("PROCWARDEN_KEEP", 1));
        let [thrown, marked, owners, unread, later] =
            ["thrown", "marked", "owners", "unread", "later"].map(|name| format!("/tmp/puppeteer_dev_profile-{name}"));
        let (typed, shared) = ("/tmp/browser-profile-alice".to_owned(), kept_one.profile.display().to_string());
        daemon.barrier();

        process::stop(daemon.pid());
        for profile in [&thrown, &typed, &shared, &later] {
            run(&mut owner, brief_browser(profile));
        }
        run(&mut owner, brief_browser(&marked).env("PROCWARDEN_KEEP", 1));
        run(&mut keeper, brief_browser(&owners).env("PROCWARDEN_KEEP", 0));
        let too_long = run(&mut owner, brief_browser(&unread).env("A", "x".repeat(20_000)).env("PROCWARDEN_KEEP", 1));
        fs::remove_dir_all(&later).unwrap();
        process::wait_to_age(Puppet::start("clock").pid, std::time::Duration::from_millis(50));
        brief_browser(&later);
        process::signal(daemon.pid(), Signal::SIGCONT);
        daemon.let_removals_finish();
        assert!(is_whole(thrown.as_ref()), "its owner lives");

        kept_one.pids().into_iter().for_each(|pid| process::signal(pid, Signal::SIGKILL));
        kept_one.wait_gone();
        owner.exit(0);
        keeper.exit(0);
        daemon.profile_removed(thrown.as_ref());
        daemon.let_removals_finish();
        assert_eq!(daemon.about("gave-up", too_long)["procwarden.because"], "profile-unknown");
        for profile in [marked, owners, unread, later, typed, shared] {
            assert!(is_whole(profile.as_ref()), "{profile}");
        }
    });
}

#[test]
fn a_profile_that_a_very_long_command_line_hides_is_given_up_on() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let [known, hidden] =
            [80, 160].map(|words| owner.open(&(0..words).fold(Browser::new(), |it, _| it.arg(&"x".repeat(99)))));
        owner.kill();
        daemon.profile_removed(&known.profile);
        let given_up = daemon.about("gave-up", hidden.pid);
        assert_eq!(given_up["procwarden.because"], "profile-unknown");
        assert!(given_up.text("process.command_line").len() < 300, "{given_up:?}");
        daemon.let_removals_finish();
        assert_eq!(daemon.subjects("gave-up"), [hidden.pid]);
        assert!(is_whole(&hidden.profile));
    });
}

#[test]
fn every_profile_of_a_proxy_that_served_400_sessions_goes_and_another_owners_waits() {
    isolated(|| {
        let daemon = Daemon::start();
        let (mut proxy, mut other) = (Puppet::start("proxy"), Puppet::start("script"));
        let sessions: Vec<_> = (0..400).map(|number| format!("/tmp/chrome-puppeteer-proxy-{number}")).collect();
        sessions.iter().for_each(|profile| _ = run(&mut proxy, brief_browser(profile)));
        let others = Path::new("/tmp/chrome-puppeteer-proxy-other");
        run(&mut other, brief_browser(others.to_str().unwrap()));
        daemon.let_removals_finish();
        assert!(sessions.iter().all(|profile| is_whole(profile.as_ref())));

        proxy.exit(0);
        wait_until("the proxy's profiles to go", || !sessions.iter().any(|profile| Path::new(profile).exists()));
        daemon.let_removals_finish();
        assert!(is_whole(others));
        other.exit(0);
        daemon.profile_removed(others);
    });
}

#[test]
fn a_profile_in_a_snaps_private_tmp_is_removed_there_and_its_namesake_on_the_host_stays() {
    isolated(|| {
        let daemon = Daemon::start();
        let private = Path::new("/tmp/snap-private-tmp/snap.chromium/tmp");
        fs::create_dir_all(private).unwrap();
        let confine = format!(r#"mount --bind {} /tmp && exec "$@""#, private.display());
        let mut owner = Puppet::start("script");
        let [throwaway, lasting] = [Browser::new(), Browser::new().profile("/tmp/login")]
            .map(|plan| owner.open_as(&plan, |launch| launch.in_shell(&confine).behind(&["unshare", "--mount"])));
        brief_browser(throwaway.profile.to_str().unwrap());
        wait_found(&daemon, &throwaway);
        owner.kill();

        daemon.profile_removed(&throwaway.profile);
        daemon.expect_reaped(&lasting, 7);
        daemon.let_removals_finish();
        let left: Vec<_> = fs::read_dir(private).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        assert_eq!(left, ["login"]);
        assert!(is_whole(&throwaway.profile));
    });
}
