//! The launchers and the endings of the table in docs/launchers.md, with a pair of tests for each row.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use procwarden_tests::script::{Script, agent_browser, launcher};
use procwarden_tests::{Signal, isolated, meanwhile, process};

const MANUAL: &str = include_str!("../../../docs/launchers.md");
const HEADING: &str = "| Launcher | SIGKILL";

/// In the order of the table's columns.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Signal(Signal),
    Crash,
    CleanExit,
}

pub const ENDINGS: [Ending; 4] =
    [Ending::Signal(Signal::SIGKILL), Ending::Signal(Signal::SIGTERM), Ending::Crash, Ending::CleanExit];

/// The lines of the table whose heading starts so, each as its cells.
pub fn table(heading: &'static str) -> impl Iterator<Item = Vec<&'static str>> {
    let lines = MANUAL.lines().skip_while(move |line| !line.starts_with(heading)).skip(2);
    lines.map_while(|line| Some(line.strip_prefix("| ")?.strip_suffix(" |")?.split(" | ").collect()))
}

pub fn entries_of_tmp() -> BTreeSet<String> {
    let names = fs::read_dir("/tmp").unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    // Folders that all runs of a program share.
    let is_shared = |name: &str| [".X11-unix", "DrissionPage", "testcafe"].contains(&name) || name.starts_with("pw-");
    names.filter(|name| !is_shared(name)).collect()
}

/// What the table calls an entry of /tmp.
pub fn kind_of(entry: &str, profile: &str) -> String {
    let kind = match entry {
        _ if profile.strip_prefix("/tmp/") == Some(entry) => "profile",
        _ if entry.starts_with(".X") && entry.ends_with("-lock") => "lock",
        _ if entry.ends_with(".Xauthority") => "cookie",
        _ if entry.starts_with("playwright-artifacts-") => "artifacts",
        _ if entry.starts_with("org.chromium.Chromium.scoped_dir.") => "scratch",
        _ if entry.trim_start_matches('.').starts_with("org.chromium.Chromium.") => "singleton",
        _ => entry,
    };
    kind.to_owned()
}

pub fn profile_of(browser: u32) -> String {
    let words = process::words(browser);
    let after_flag = || words.iter().skip_while(|word| *word != "--profile").nth(1).map(String::as_str);
    words.iter().find_map(|word| word.strip_prefix("--user-data-dir=")).or_else(after_flag).unwrap().to_owned()
}

impl Ending {
    pub fn bring_about(self, script: &mut Script) {
        let (owner, is_daemon) = (script.owner, process::name(script.owner).starts_with("agent-browser"));
        match self {
            // agent-browser 0.27 listens for the signal anew on each turn of its loop, and misses one in between.
            Ending::Signal(Signal::SIGTERM) if is_daemon => {
                let terminate =
                    || _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(owner as i32), Signal::SIGTERM);
                meanwhile(Duration::from_millis(200), terminate, || process::wait_gone(&[owner]));
            }
            Ending::Signal(signal) => process::signal(owner, signal),
            Ending::Crash => script.tell("crash"),
            // The agent-browser daemon exits cleanly only when it is told to close.
            Ending::CleanExit if is_daemon => script.tell("close"),
            Ending::CleanExit => script.finish(),
        }
    }
}

/// One for each of [`ENDINGS`].
fn cells_of(name: &str) -> Vec<&'static str> {
    let row = table(HEADING).find(|cells| cells[0] == name).expect("the launcher has a row in docs/launchers.md");
    assert_eq!(row.len(), 1 + ENDINGS.len());
    row[1..].to_vec()
}

macro_rules! rows {
    ($($(#[$tier:meta])? $module:ident: $name:literal => $launch:expr,)*) => {
        $(mod $module {
            use super::*;

            #[test]
            $(#[$tier])?
            fn ends_as_documented() {
                isolated(|| crate::endings::check_row(&$launch, &cells_of($name)));
            }

            #[test]
            #[ignore = "slow: `cargo xtask test --all` runs it"]
            fn loses_nothing_that_it_would_have_kept_without_procwarden() {
                isolated(|| crate::comparison::check_row(&$launch, &cells_of($name)));
            }
        })*

        #[test]
        fn every_row_of_the_manual_is_tested() {
            assert_eq!(table(HEADING).map(|cells| cells[0]).collect::<Vec<_>>(), [$($name),*]);
        }
    };
}

rows! {
    old_agent_browser: "agent-browser 0.27" => agent_browser("old"),
    new_agent_browser: "agent-browser 0.41" => agent_browser("new"),
    puppeteer_on_a_port: "Puppeteer" => launcher("puppeteer.js", "port"),
    puppeteer_on_a_pipe: "Puppeteer, pipe" => launcher("puppeteer.js", "pipe"),
    puppeteer_with_firefox: "Puppeteer, Firefox" => launcher("puppeteer.js", "firefox"),
    playwright_for_node: "Playwright, Node" => launcher("playwright.js", "launch"),
    playwright_for_python: "Playwright, Python" => launcher("with_playwright.py", "launch"),
    playwrights_server: "Playwright, `launchServer`" => launcher("playwright.js", "server"),
    selenium: "Selenium, chromedriver" => launcher("with_selenium.py", "stay"),
    chrome_launcher: "chrome-launcher" => launcher("chrome-launcher.js", "stay"),
    a_popen_proxy: "Python `Popen` proxy" => launcher("proxy.py", "1"),
    a_shell_script: "Shell script" => launcher("shell.sh", "chromium"),
    a_shell_script_with_firefox: "Shell script, Firefox" => launcher("shell.sh", "firefox"),
    undetected_chromedriver: "undetected-chromedriver" => launcher("undetected.py", "headless"),
    a_virtual_display: "Selenium, PyVirtualDisplay" => launcher("virtual_display.py", "window"),
    #[ignore = "slow: `cargo xtask test --all` runs it"]
    seleniumbase: "SeleniumBase, UC mode" => launcher("slow/with_seleniumbase.py", "xvfb"),
    #[ignore = "slow: `cargo xtask test --all` runs it"]
    nodriver: "nodriver" => launcher("slow/with_nodriver.py", "headless"),
    #[ignore = "slow: `cargo xtask test --all` runs it"]
    drissionpage: "DrissionPage, `auto_port`" => launcher("slow/with_drissionpage.py", "auto_port"),
    #[ignore = "slow: `cargo xtask test --all` runs it"]
    pyppeteer: "pyppeteer" => launcher("slow/with_pyppeteer.py", "headless"),
    #[ignore = "slow: `cargo xtask test --all` runs it"]
    testcafe: "TestCafe" => launcher("slow/testcafe.js", "headless"),
    #[ignore = "slow: `cargo xtask test --all` runs it"]
    karma: "Karma" => launcher("slow/karma.js", "headless"),
    #[ignore = "slow: `cargo xtask test --all` runs it"]
    playwright_mcp: "Playwright MCP, `--isolated`" => launcher("slow/playwright-mcp.js", "isolated"),
}
