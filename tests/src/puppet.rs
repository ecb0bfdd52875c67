//! A stand-in process that does what the test tells it: an owner, a client, a driver or a bystander.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::LazyLock;

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use crate::orders::{CONTROL_SOCKET, Launch, Order, Reply};
use crate::{Browser, Running, Signal, paths, patience, process, wait_for};

static SWITCHBOARD: LazyLock<UnixListener> = LazyLock::new(|| {
    crate::assert_isolated();
    let listener = UnixListener::bind(CONTROL_SOCKET).unwrap();
    fs::set_permissions(CONTROL_SOCKET, Permissions::from_mode(0o777)).unwrap();
    listener.set_nonblocking(true).unwrap();
    listener
});

/// Dropping it leaves the process running.
pub struct Puppet {
    /// As the test's namespace sees it, also for a puppet in a container.
    pub pid: u32,
    line: BufReader<UnixStream>,
}

impl Puppet {
    /// A child of the test, with an executable called `name`.
    #[track_caller]
    pub fn start(name: &str) -> Puppet {
        Puppet::start_as(&Puppet::launch(name))
    }

    /// How to start a puppet, for tests that want it wrapped or started by another.
    pub fn launch(name: &str) -> Launch {
        Launch::new([paths::stand_in(name)])
    }

    #[track_caller]
    pub fn start_as(launch: &Launch) -> Puppet {
        Puppet::started_by(|| process::spawn(launch))
    }

    /// Runs `start`, and returns the next puppet that calls in.
    #[track_caller]
    pub fn started_by<T>(start: impl FnOnce() -> T) -> Puppet {
        LazyLock::force(&SWITCHBOARD);
        start();
        let (stream, _) = wait_for("a stand-in to call for orders", || SWITCHBOARD.accept().ok());
        stream.set_read_timeout(Some(patience())).unwrap();
        let pid = getsockopt(&stream, PeerCredentials).unwrap().pid() as u32;
        Puppet { pid, line: BufReader::new(stream) }
    }

    /// Sends an order that has no reply.
    pub fn tell(&mut self, order: &Order) {
        assert!(self.tell_if_alive(order), "the puppet is dead");
    }

    /// Says whether the order could be sent. Any reply stays unread.
    pub fn tell_if_alive(&mut self, order: &Order) -> bool {
        let line = serde_json::to_string(order).unwrap() + "\n";
        self.line.get_mut().write_all(line.as_bytes()).is_ok()
    }

    #[track_caller]
    pub fn attempt(&mut self, order: &Order) -> Reply {
        self.tell(order);
        let mut line = String::new();
        self.line.read_line(&mut line).expect("the puppet does not answer");
        serde_json::from_str(&line).expect("the puppet died before it answered")
    }

    #[track_caller]
    pub fn order(&mut self, order: Order) -> u32 {
        match self.attempt(&order) {
            Ok(pid) => pid,
            Err(error) => panic!("{order:?} failed: {error}"),
        }
    }

    pub fn spawn(&mut self, launch: Launch) -> u32 {
        self.order(Order::Spawn(launch))
    }

    #[track_caller]
    pub fn spawn_puppet(&mut self, launch: Launch) -> Puppet {
        Puppet::started_by(|| self.spawn(launch))
    }

    /// Starts the browser as a child, and waits until it is up.
    pub fn open(&mut self, browser: &Browser) -> Running {
        self.open_as(browser, |launch| launch)
    }

    /// The same, after `adjust` has changed how it is started.
    pub fn open_as(&mut self, browser: &Browser, adjust: impl FnOnce(Launch) -> Launch) -> Running {
        self.spawn(adjust(browser.launch()));
        browser.running()
    }

    /// The same, for a browser whose main process is a puppet too.
    #[track_caller]
    pub fn open_obedient(&mut self, browser: &Browser) -> (Running, Puppet) {
        let main = self.spawn_puppet(browser.launch().arg("--stand-in-obey"));
        (browser.running(), main)
    }

    /// Returns when the process is dead.
    pub fn crash(&mut self) {
        self.tell(&Order::Fault);
        process::wait_gone(&[self.pid]);
    }

    /// Has the puppet send a signal, to a pid as the puppet's namespace sees it.
    pub fn signal(&mut self, pid: u32, signal: Signal) {
        self.order(Order::Signal { pid, signal: signal as i32 });
    }

    #[track_caller]
    pub fn fork(&mut self) -> Puppet {
        Puppet::started_by(|| self.order(Order::Fork))
    }

    pub fn connect(&mut self, port: u16) {
        self.order(Order::Connect(format!("127.0.0.1:{port}")));
    }

    /// Returns when the process is dead.
    pub fn exit(&mut self, code: i32) {
        self.tell(&Order::Exit(code));
        process::wait_gone(&[self.pid]);
    }

    /// Sends SIGKILL, and returns when the process is dead.
    pub fn kill(&self) {
        process::signal(self.pid, Signal::SIGKILL);
        process::wait_gone(&[self.pid]);
    }
}
