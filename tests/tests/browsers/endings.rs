//! A launcher against each ending of its owner. The expected outcomes are the table in docs/launchers.md.

use std::collections::BTreeSet;
use std::fs;

use procwarden_tests::script::Script;
use procwarden_tests::{Daemon, Launch, Signal, chromium, process, wait_until};

use crate::launchers::{ENDINGS, Ending, entries_of_tmp, kind_of, profile_of};

/// A launcher may remove the profile, and with it the only link to the singleton directory.
fn wait_for_singleton_to_be_known(daemon: &Daemon, profile: &str) {
    let Ok(socket) = fs::read_link(format!("{profile}/SingletonSocket")) else { return };
    let name = socket.parent().unwrap().file_name().unwrap().to_str().unwrap();
    wait_until("the daemon to find the singleton directory", || daemon.ledger().contains(name));
}

fn check_cell(daemon: &Daemon, launch: &Launch, ending: Ending, cell: &str) {
    let (fate, litter) = cell.split_once("; ").unwrap_or((cell, ""));
    let litter: BTreeSet<String> = litter.split_terminator(", ").map(str::to_owned).collect();
    let before = entries_of_tmp();
    let mut script = Script::start(launch);
    let browser = chromium::main();
    let profile = profile_of(browser);
    if !profile.starts_with("/tmp/tmp") && fate != "spared" {
        wait_for_singleton_to_be_known(daemon, &profile);
    }
    ending.bring_about(&mut script);

    if fate == "spared" {
        // A driver that did not start the browser stays its client.
        let has_driver = chromium::processes().into_iter().any(|pid| process::name(pid).ends_with("driver"));
        assert_eq!(daemon.on_workload("workload-detached", browser).rule(), if has_driver { 5 } else { 9 });
        daemon.let_removals_finish();
        assert!(process::is_alive(browser) && daemon.victims(browser).is_empty() && fs::exists(&profile).unwrap());
        return;
    }
    chromium::wait_all_gone();
    match fate {
        "reaped" => assert_eq!(daemon.on_workload("workload-reaped", browser).rule(), 7),
        _ => assert_eq!(fate, "gone"),
    }
    script.finish();
    daemon.on_workload("workload-ended", browser);
    assert!(!daemon.subjects("browser-crashed").contains(&browser));

    // A launcher's own processes may still be tidying up.
    let own = [1, std::process::id(), daemon.pid()];
    let is_left_display = |pid| litter.contains("Xvfb") && process::name(pid) == "Xvfb";
    wait_until("the launcher's processes to end", || {
        process::find(|pid| !own.contains(&pid) && !is_left_display(pid)).is_empty()
    });
    let displays = process::find(is_left_display);
    displays.iter().for_each(|pid| process::signal(*pid, Signal::SIGTERM));
    process::wait_gone(&displays);
    let left = || {
        let mut kinds = entries_of_tmp().difference(&before).map(|entry| kind_of(entry, &profile)).collect::<Vec<_>>();
        kinds.extend(fs::exists(&profile).unwrap().then(|| "profile".to_owned()));
        kinds.extend(displays.iter().map(|_| "Xvfb".to_owned()));
        kinds.into_iter().filter(|kind| !litter.contains(&format!("perhaps {kind}"))).collect::<BTreeSet<_>>()
    };
    let certain: BTreeSet<String> = litter.iter().filter(|kind| !kind.starts_with("perhaps ")).cloned().collect();
    daemon.let_removals_finish();
    println!("left in /tmp so far: {:?}", left());
    wait_until(&format!("only {certain:?} to be left"), || left() == certain);
}

pub fn check_row(launch: &Launch, cells: &[&str]) {
    let daemon = Daemon::start();
    // A spared browser stays, so only the last column can have one.
    for (ending, cell) in ENDINGS.into_iter().zip(cells) {
        println!("{ending:?}: expecting {cell}");
        check_cell(&daemon, launch, ending, cell);
    }
}
