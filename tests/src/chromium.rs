//! Debian's real browsers, found through procfs and never through the daemon's log.

use std::fs;

use crate::{Launch, process, wait_until};

pub const EXECUTABLE: &str = "/usr/bin/chromium";
/// A shell script that stays between the owner and the browser.
pub const HEADLESS_SHELL: &str = "/usr/bin/chromium-headless-shell";
/// The first turns the sandbox off, which Chromium demands of root. The rest keep it quiet.
pub const AS_ROOT: [&str; 7] = [
    "--no-sandbox",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];
const PROGRAMS: [&str; 9] = [
    "chromium",
    "chromium-headless-shell",
    "chrome_crashpad_handler",
    "chrome-sandbox",
    "chromedriver",
    "undetected_chromedriver",
    "uc_driver",
    "firefox-esr",
    "crashhelper",
];

/// Headless, with this profile and its sandbox on. It prints nothing.
pub fn sandboxed(profile: &str) -> Launch {
    assert!(fs::exists(EXECUTABLE).unwrap(), "{EXECUTABLE} is missing: `cargo xtask test` installs it");
    let launch = AS_ROOT[1..].iter().fold(Launch::new([EXECUTABLE, "--headless"]), Launch::arg);
    launch.arg(format!("--user-data-dir={profile}")).in_shell(r#"exec "$@" 2>/dev/null"#)
}

pub fn unsandboxed(profile: &str) -> Launch {
    sandboxed(profile).arg(AS_ROOT[0])
}

/// Every live process of a real browser or of chromedriver.
pub fn processes() -> Vec<u32> {
    process::find(|pid| PROGRAMS.contains(&process::name(pid).as_str()))
}

/// The main process of each browser.
pub fn mains() -> Vec<u32> {
    let is_browser = |pid: u32| ["chromium", "chromium-headless-shell", "firefox-esr"].contains(&&*process::name(pid));
    let is_helper = |word: &String| word.starts_with("--type=") || word == "-contentproc";
    let has_browser_parent = |pid: u32| process::parent(pid).is_some_and(is_browser);
    process::find(|pid| is_browser(pid) && !has_browser_parent(pid) && !process::words(pid).iter().any(is_helper))
}

/// The main process of the only browser.
#[track_caller]
pub fn main() -> u32 {
    let mains = crate::wait_for("a browser to start", || Some(mains()).filter(|mains| !mains.is_empty()));
    assert_eq!(mains.len(), 1, "{mains:?}");
    mains[0]
}

pub fn renderers() -> Vec<u32> {
    process::find(|pid| process::words(pid).iter().any(|word| word == "--type=renderer"))
}

#[track_caller]
pub fn wait_for_a_renderer() {
    wait_until("a renderer to start", || !renderers().is_empty());
}

#[track_caller]
pub fn wait_all_gone() {
    wait_until("the end of every browser process", || processes().is_empty());
}
