//! Each launcher against each ending of its owner. The expected outcomes are the table in docs/launchers.md.

use std::collections::BTreeSet;
use std::fs;

use procwarden_tests::script::{Script, agent_browser, launcher};
use procwarden_tests::{Daemon, Launch, Signal, chromium, isolated, process, wait_until};

const MANUAL: &str = include_str!("../../../docs/launchers.md");

/// In the order of the table's columns.
#[derive(Clone, Copy, Debug)]
enum Ending {
    Signal(Signal),
    Crash,
    CleanExit,
}

const ENDINGS: [Ending; 4] =
    [Ending::Signal(Signal::SIGKILL), Ending::Signal(Signal::SIGTERM), Ending::Crash, Ending::CleanExit];

/// The lines of the table under "When the owner ends", each as its cells.
fn table() -> impl Iterator<Item = Vec<&'static str>> {
    let lines = MANUAL.lines().skip_while(|line| !line.starts_with("| Launcher | SIGKILL")).skip(2);
    lines.map_while(|line| Some(line.strip_prefix("| ")?.strip_suffix(" |")?.split(" | ").collect()))
}

fn entries_of_tmp() -> BTreeSet<String> {
    fs::read_dir("/tmp").unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// What the table calls an entry of /tmp.
fn kind_of(entry: &str, profile: &str) -> String {
    let kind = match entry {
        _ if profile.strip_prefix("/tmp/") == Some(entry) => "profile",
        _ if entry.starts_with("playwright-artifacts-") => "artifacts",
        _ if entry.starts_with("org.chromium.Chromium.scoped_dir.") => "scratch",
        _ if entry.trim_start_matches('.').starts_with("org.chromium.Chromium.") => "singleton",
        _ => entry,
    };
    kind.to_owned()
}

fn profile_of(browser: u32) -> String {
    let words = process::words(browser);
    let after_flag = || words.iter().skip_while(|word| *word != "--profile").nth(1).map(String::as_str);
    words.iter().find_map(|word| word.strip_prefix("--user-data-dir=")).or_else(after_flag).unwrap().to_owned()
}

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
    if !litter.contains("profile") && fate != "spared" {
        wait_for_singleton_to_be_known(daemon, &profile);
    }
    match ending {
        Ending::Signal(signal) => process::signal(script.owner, signal),
        Ending::Crash => script.tell("crash"),
        // The agent-browser daemon exits cleanly only when it is told to close.
        Ending::CleanExit if script.owner != script.pid => script.tell("close"),
        Ending::CleanExit => script.finish(),
    }

    if fate == "spared" {
        assert_eq!(daemon.on_workload("workload-detached", browser).rule(), 9);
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
    wait_until("the launcher's processes to end", || process::find(|pid| !own.contains(&pid)).is_empty());
    let left = || {
        let kinds = entries_of_tmp().difference(&before).map(|entry| kind_of(entry, &profile)).collect::<Vec<_>>();
        kinds.into_iter().filter(|kind| !litter.contains(&format!("perhaps {kind}"))).collect::<BTreeSet<_>>()
    };
    let certain: BTreeSet<String> = litter.iter().filter(|kind| !kind.starts_with("perhaps ")).cloned().collect();
    daemon.let_removals_finish();
    println!("left in /tmp so far: {:?}", left());
    wait_until(&format!("only {certain:?} to be left"), || left() == certain);
}

fn check_row(name: &str, launch: impl FnOnce() -> Launch) {
    isolated(|| {
        let cells = table().find(|cells| cells[0] == name).expect("the launcher has a row in docs/launchers.md");
        let (daemon, launch) = (Daemon::start(), launch());
        assert_eq!(cells.len(), 1 + ENDINGS.len());
        // A spared browser stays, so only the last column can have one.
        for (ending, cell) in ENDINGS.into_iter().zip(&cells[1..]) {
            println!("{name}, {ending:?}: expecting {cell}");
            check_cell(&daemon, &launch, ending, cell);
        }
    });
}

macro_rules! rows {
    ($($test:ident: $name:literal => $launch:expr,)*) => {
        $(#[test]
        fn $test() {
            check_row($name, || $launch);
        })*

        #[test]
        fn every_row_of_the_manual_is_tested() {
            assert_eq!(table().map(|cells| cells[0]).collect::<Vec<_>>(), [$($name),*]);
        }
    };
}

rows! {
    old_agent_browser_ends_as_documented: "agent-browser 0.27" => agent_browser("old"),
    new_agent_browser_ends_as_documented: "agent-browser 0.41" => agent_browser("new"),
    puppeteer_on_a_port_ends_as_documented: "Puppeteer" => launcher("puppeteer.js", "port"),
    puppeteer_on_a_pipe_ends_as_documented: "Puppeteer, pipe" => launcher("puppeteer.js", "pipe"),
    puppeteer_with_firefox_ends_as_documented: "Puppeteer, Firefox" => launcher("puppeteer.js", "firefox"),
    playwright_for_node_ends_as_documented: "Playwright, Node" => launcher("playwright.js", "launch"),
    playwright_for_python_ends_as_documented: "Playwright, Python" => launcher("with_playwright.py", "launch"),
    playwrights_server_ends_as_documented: "Playwright, `launchServer`" => launcher("playwright.js", "server"),
    selenium_ends_as_documented: "Selenium, chromedriver" => launcher("with_selenium.py", "stay"),
    chrome_launcher_ends_as_documented: "chrome-launcher" => launcher("chrome-launcher.js", "stay"),
    a_popen_proxy_ends_as_documented: "Python `Popen` proxy" => launcher("proxy.py", "1"),
    a_shell_script_ends_as_documented: "Shell script" => launcher("shell.sh", "chromium"),
    a_shell_script_with_firefox_ends_as_documented: "Shell script, Firefox" => launcher("shell.sh", "firefox"),
}
