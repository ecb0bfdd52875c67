//! A stand-in browser: a main process, two `--type=` helpers and a double-forked crash handler.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::path::PathBuf;

use crate::{Launch, paths, process, wait_for};

/// A browser that is yet to be started. Unlike Chromium's, its helpers outlive the main process.
#[derive(Clone, Debug)]
pub struct Browser {
    pub name: String,
    pub port: u16,
    pub profile: PathBuf,
    pub args: Vec<String>,
    tag: String,
}

impl Default for Browser {
    fn default() -> Browser {
        Browser::new()
    }
}

impl Browser {
    /// Headless, with a debug port and a throwaway profile.
    pub fn new() -> Browser {
        let serial = paths::serial();
        let port = 9300 + serial as u16;
        Browser {
            name: "chromium".to_owned(),
            port,
            profile: format!("/tmp/puppeteer_dev_chrome_profile-{serial:06}").into(),
            args: vec!["--headless".to_owned(), format!("--remote-debugging-port={port}")],
            tag: format!("--stand-in-tag={serial}"),
        }
    }

    pub fn named(self, name: &str) -> Browser {
        Browser { name: name.to_owned(), ..self }
    }

    /// The browser makes the directory if it is missing.
    pub fn profile(self, profile: impl Into<PathBuf>) -> Browser {
        Browser { profile: profile.into(), ..self }
    }

    pub fn profile_worth_keeping(self) -> Browser {
        self.profile(paths::scratch("profile"))
    }

    pub fn arg(mut self, word: &str) -> Browser {
        self.args.push(word.to_owned());
        self
    }

    pub fn without(mut self, prefix: &str) -> Browser {
        self.args.retain(|word| !word.starts_with(prefix));
        self
    }

    /// Controlled through descriptors 3 and 4 and not a port. Only a puppet can start it.
    pub fn piped(self) -> Browser {
        self.without("--remote-debugging-port").arg("--remote-debugging-pipe")
    }

    pub fn launch(&self) -> Launch {
        paths::stand_in("chrome_crashpad_handler");
        let mut launch = Launch::new([paths::stand_in(&self.name)]);
        launch.argv.extend(self.args.iter().cloned());
        launch.pipe = self.args.iter().any(|word| word == "--remote-debugging-pipe");
        launch.arg(format!("--user-data-dir={}", self.profile.display())).arg(&self.tag)
    }

    /// Waits until the browser, started somehow from [`Browser::launch`], is up.
    #[track_caller]
    pub fn running(&self) -> Running {
        let is_helper = |pid: u32| process::words(pid).iter().any(|word| word.starts_with("--type="));
        // The process that started the crash handler loses its command line while it is still the handler's parent.
        let is_adopted = |crash_handler: u32, main: u32| {
            process::parent(crash_handler).and_then(process::parent).is_some_and(|grandparent| grandparent != main)
        };
        wait_for("the stand-in browser to start", || {
            let tagged = process::find(|pid| process::words(pid).contains(&self.tag));
            let named = |name: &str| tagged.iter().copied().filter(|&pid| process::name(pid) == name).collect();
            let (crash_handlers, own): (Vec<u32>, Vec<u32>) = (named("chrome_crashpad_handler"), named(&self.name));
            let (helpers, mains): (Vec<u32>, Vec<u32>) = own.into_iter().partition(|&pid| is_helper(pid));
            match (&mains[..], &helpers[..], &crash_handlers[..]) {
                (&[pid], &[first, second], &[crash_handler]) if is_adopted(crash_handler, pid) => {
                    let (port, profile) = (self.port, self.profile.clone());
                    Some(Running { pid, helpers: [first, second], crash_handler, port, profile })
                }
                _ => None,
            }
        })
    }
}

#[derive(Clone, Debug)]
pub struct Running {
    pub pid: u32,
    pub helpers: [u32; 2],
    pub crash_handler: u32,
    pub port: u16,
    pub profile: PathBuf,
}

impl Running {
    /// Ascending.
    pub fn pids(&self) -> Vec<u32> {
        let mut pids = vec![self.pid, self.helpers[0], self.helpers[1], self.crash_handler];
        pids.sort_unstable();
        pids
    }

    /// Those that a sweep can tie together. A real crash handler leaves when its browser dies; this one stays.
    pub fn family(&self) -> Vec<u32> {
        self.pids().into_iter().filter(|&pid| pid != self.crash_handler).collect()
    }

    /// Every process is alive, and the profile is whole.
    #[track_caller]
    pub fn assert_untouched(&self) {
        for pid in self.pids() {
            assert!(process::is_alive(pid), "process {pid} of {self:?} was killed");
        }
        let file = format!("/proc/{}/root{}/Default/Cookies", self.pid, self.profile.display());
        assert!(fs::exists(&file).unwrap(), "{file} was removed");
    }

    #[track_caller]
    pub fn wait_gone(&self) {
        process::wait_gone(&self.pids());
    }

    /// Connects, sends a command's worth of bytes and hangs up.
    pub fn visit(&self) {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).expect("the browser no longer listens");
        stream.write_all(&[b'x'; 300]).unwrap();
    }
}
