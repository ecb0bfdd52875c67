//! Deaths that come together share their searches, and each still gets the verdict that it would have had alone.

use std::fs;
use std::path::Path;

use procwarden_tests::load::Crowd;
use procwarden_tests::paths::{self, NOBODY};
use procwarden_tests::{Browser, Daemon, Farm, Launch, Order, Puppet, Running, Signal, isolated, process, wait_until};

use crate::profiles::{is_whole, wait_found};

/// They make a search take long enough to serve all that wait for it.
const BYSTANDERS: usize = 300;

/// The daemon learns of all that `deaths` does in one go.
fn at_once(daemon: &Daemon, deaths: impl FnOnce()) {
    daemon.barrier();
    process::stop(daemon.pid());
    deaths();
    process::signal(daemon.pid(), Signal::SIGCONT);
}

#[test]
fn the_farms_of_two_users_lose_only_the_browsers_without_a_client() {
    isolated(|| {
        let daemon = Daemon::start();
        let farms = [0, NOBODY].map(|uid| Farm::start(uid, 12));
        at_once(&daemon, || farms.iter().for_each(Farm::kill_owners));
        for farm in &farms {
            farm.wait_for_removals();
            farm.expect_right_verdicts(&daemon);
        }
    });
}

#[test]
fn one_search_tells_a_client_an_heir_and_a_browsers_own_connection_apart() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut client = Puppet::start("client");
        let [first, own, visited, inherited, late] = [(); 5].map(|()| {
            let mut owner = Puppet::start("script");
            let (browser, mut main) = owner.open_obedient(&Browser::new());
            // So each has an open connection after its owner's death, and needs a search.
            main.connect(browser.port);
            owner.connect(browser.port);
            (owner, browser)
        });
        let (mut parent, inherited) = inherited;
        let heir = parent.fork();
        client.connect(visited.1.port);
        at_once(&daemon, || [&first.0, &own.0, &visited.0, &parent].into_iter().for_each(Puppet::kill));

        daemon.expect_reaped(&first.1, 7);
        daemon.expect_reaped(&own.1, 7);
        assert_eq!(daemon.expect_detached(&visited.1, 5).evidence("client")["pid"], client.pid);
        daemon.expect_spared(&inherited);
        heir.kill();
        daemon.expect_reaped(&inherited, 7);

        // The earlier search saw only the browser's own connection here.
        client.connect(late.1.port);
        late.0.kill();
        assert_eq!(daemon.expect_detached(&late.1, 5).evidence("client")["pid"], client.pid);
    });
}

/// Browsers of one owner, of which the middle four have a profile that is named, entered, read and mounted.
fn profiles_among_which_some_are_used(daemon: &Daemon, owner: &mut Puppet) -> (Vec<Running>, Vec<Running>) {
    let mut browsers: Vec<_> = (0..8).map(|_| owner.open(&Browser::new())).collect();
    browsers.iter().for_each(|browser| wait_found(daemon, browser));
    let used: Vec<_> = browsers.drain(2..6).collect();
    let [named, entered, read, mounted] = [0, 1, 2, 3].map(|index| used[index].profile.display());
    // These name only a longer path, and are more than a shared search lists.
    for _ in 0..70 {
        process::spawn(&Puppet::launch("neighbour").arg("idle").arg(format!("{named}x")));
    }
    process::spawn(&Puppet::launch("backup").arg("idle").arg(named));
    Puppet::start_as(&Puppet::launch("visitor").in_shell(&format!(r#"cd {entered}; exec "$@""#)));
    Puppet::start_as(&Puppet::launch("reader").in_shell(&format!(r#"exec "$@" <{read}/Default/Cookies"#)));
    process::run(&Launch::new(["mount", "--bind"]).arg(mounted).arg(paths::scratch("data").display()));
    // This file's name only begins with that of a profile.
    Puppet::start("neighbour").order(Order::HoldFile(format!("{}x", browsers[3].profile.display())));
    (used, browsers)
}

#[test]
fn profiles_that_fall_due_together_are_removed_unless_a_process_uses_them() {
    isolated(|| {
        let (daemon, _crowd) = (Daemon::start(), Crowd::of_sleepers(BYSTANDERS));
        let mut owner = Puppet::start("script");
        let (used, unused) = profiles_among_which_some_are_used(&daemon, &mut owner);
        for browser in used.iter().chain(&unused) {
            browser.pids().into_iter().for_each(|pid| owner.signal(pid, Signal::SIGKILL));
            daemon.on_workload("workload-ended", browser.pid);
        }
        owner.exit(0);

        unused.iter().for_each(|browser| drop(daemon.profile_removed(&browser.profile)));
        daemon.let_removals_finish();
        assert!(used.iter().all(|browser| is_whole(&browser.profile)));
        assert!(unused.iter().all(|browser| !fs::exists(&browser.profile).unwrap()));
    });
}

#[test]
fn a_dry_run_names_the_same_profiles() {
    isolated(|| {
        let (daemon, _crowd) = (Daemon::setup().flags(&["--dry-run"]).start(), Crowd::of_sleepers(BYSTANDERS));
        let mut owner = Puppet::start("script");
        let (used, unused) = profiles_among_which_some_are_used(&daemon, &mut owner);
        owner.kill();

        unused.iter().for_each(|browser| drop(daemon.profile_removed(&browser.profile)));
        daemon.let_removals_finish();
        let named = daemon.subjects("profile-removed");
        assert!(used.iter().all(|browser| !named.contains(&browser.pid)), "{named:?}");
        used.iter().chain(&unused).for_each(Running::assert_untouched);
    });
}

#[test]
fn a_profile_stays_though_its_user_forks_and_exits_during_every_search() {
    isolated(|| {
        let (daemon, _crowd) = (Daemon::start(), Crowd::of_sleepers(BYSTANDERS));
        let mut owner = Puppet::start("script");
        let [used, unused] = [(); 2].map(|()| owner.open(&Browser::new()));
        let hopper = Puppet::launch("visitor").arg("--type=utility").arg("--stand-in-hop=2000");
        process::spawn(&hopper.in_shell(&format!(r#"cd {}; exec "$@""#, used.profile.display())));
        wait_until("the visitor to start", || Path::new(paths::WORK).join("hop").exists());
        at_once(&daemon, || owner.kill());

        daemon.profile_removed(&unused.profile);
        daemon.expect_reaped(&used, 7);
        daemon.let_removals_finish();
        assert!(is_whole(&used.profile));
    });
}
