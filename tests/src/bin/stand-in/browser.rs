//! A browser in outline. It understands Chromium's `--remote-debugging-port=`, `--remote-debugging-pipe`,
//! `--user-data-dir=` and `--type=`, ignores other arguments, and has these of its own:
//!
//! | Argument | Effect |
//! |---|---|
//! | `--stand-in-alone` | no helpers and no crash handler |
//! | `--stand-in-obey` | the main process is a puppet too |
//! | `--stand-in-note-signals` | on SIGINT or SIGTERM, writes `got-SIGINT` or `got-SIGTERM` in the profile and carries on |
//! | `--stand-in-hop=MICROSECONDS` | one more helper, which moves to a new pid that often and keeps `/run/work/hop` locked |
//! | `--stand-in-slow-fork` | the process that starts the crash handler takes 300 ms to exit, as on a busy machine |
//! | `--stand-in-tag=N` | is passed on to every helper, so that a test can find them |
//!
//! The crash handler is the file `chrome_crashpad_handler` beside the executable, if there is one.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, setsid};
use procwarden_tests::paths::WORK;

use crate::puppet::Puppet;
use crate::{server, stay, sys};

pub fn run(args: &[&str]) -> Result<()> {
    let value = |flag: &str| args.iter().find_map(|word| word.strip_prefix(flag));
    match (value("--type="), value("--stand-in-hop=")) {
        (Some(_), Some(pause)) => return hop(Duration::from_micros(pause.parse()?)),
        (Some(_), None) => stay(),
        (None, _) => {}
    }
    let profile = value("--user-data-dir=").map(PathBuf::from);
    if let Some(profile) = &profile {
        fs::create_dir_all(profile.join("Default"))?;
        fs::write(profile.join("Default/Cookies"), [0; 8192])?;
    }
    if let (true, Some(profile)) = (args.contains(&"--stand-in-note-signals"), profile) {
        let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
        signals.thread_block()?;
        std::thread::spawn(move || {
            while let Ok(signal) = signals.wait() {
                fs::write(profile.join(format!("got-{signal}")), "").expect("the profile is there");
            }
        });
    }
    if args.contains(&"--remote-debugging-pipe") {
        server::drain(sys::inherited_pipe()?, "DevToolsPipeHan");
    }
    if let Some(port) = value("--remote-debugging-port=") {
        server::listen(port.parse()?)?;
    }
    if !args.contains(&"--stand-in-alone") {
        start_helpers(args)?;
    }
    if let Some(pause) = value("--stand-in-hop=") {
        Command::new("/proc/self/exe").arg("--type=utility").arg(format!("--stand-in-hop={pause}")).spawn()?;
    }
    if args.contains(&"--stand-in-obey") { Puppet::default().obey() } else { stay() }
}

fn start_helpers(args: &[&str]) -> Result<()> {
    let only = |flag: &'static str| args.iter().filter(move |word| word.starts_with(flag));
    for kind in ["--type=zygote", "--type=renderer"] {
        Command::new("/proc/self/exe")
            .arg(kind)
            .args(only("--user-data-dir="))
            .args(only("--stand-in-tag="))
            .spawn()?;
    }
    let crash_handler = std::env::current_exe()?.with_file_name("chrome_crashpad_handler");
    if crash_handler.exists() {
        let Some(go_between) = sys::fork()? else {
            setsid()?;
            Command::new(crash_handler).arg("idle").args(only("--stand-in-tag=")).spawn()?;
            if args.contains(&"--stand-in-slow-fork") {
                exit_slowly();
            }
            std::process::exit(0);
        };
        waitpid(Pid::from_raw(go_between as i32), None)?;
    }
    Ok(())
}

/// An exiting process loses its command line first and its children last. So does one whose main thread ends early.
fn exit_slowly() {
    std::thread::spawn(|| {
        std::thread::sleep(Duration::from_millis(300));
        std::process::exit(0)
    });
    sys::end_this_thread();
}

/// No scan of procfs can tell that the last copy is gone, but the inherited lock can.
fn hop(pause: Duration) -> Result<()> {
    let lock = File::create(Path::new(WORK).join("hop"))?;
    lock.lock()?;
    while sys::fork()?.is_none() {
        std::thread::sleep(pause);
    }
    Ok(())
}
