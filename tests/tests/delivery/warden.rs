//! A daemon whose log keeps its name through restarts, and may be rotated, full or in either format.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use procwarden_tests::{
    Browser, Daemon, Event, Launch, Running, Setup, Signal, process, procwarden, scene, wait_for, wait_until,
};
use serde_json::Value;

pub fn id(event: &Event) -> String {
    event["event.id"].as_str().or(event["metadata.uid"].as_str()).expect("an event has an id").to_owned()
}

pub fn action(event: &Event) -> &str {
    event["event.action"].as_str().or(event["metadata.event_code"].as_str()).expect("an event has an action")
}

/// The body of a 200 from the metrics port.
pub fn get(path: &str) -> Option<String> {
    let mut stream = TcpStream::connect("127.0.0.1:9477").ok()?;
    write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").ok()?;
    let response = std::io::read_to_string(stream).ok()?;
    Some(response.strip_prefix("HTTP/1.1 200 ")?.split_once("\r\n\r\n")?.1.to_owned())
}

/// The value of a series, which is named without `procwarden_`.
pub fn metric(series: &str) -> Option<f64> {
    get("/metrics")?
        .lines()
        .find_map(|line| line.strip_prefix("procwarden_")?.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

pub fn health() -> Value {
    serde_json::from_str(&wait_for("the health route", || get("/healthz"))).unwrap()
}

pub fn forwarder() -> Value {
    health()["forwarders"][0].take()
}

/// Starts and ends this many short processes, each with an argument of `padding` bytes.
pub fn churn(processes: usize, padding: usize) {
    let script = format!(r#"i=0; while [ $i -lt {processes} ]; do /bin/true "$1"; i=$((i+1)); done"#);
    process::run(&Launch::new(["x".repeat(padding)]).in_shell(&script));
}

/// Returns when the browser is dead, whether or not the log says so.
pub fn orphan_reaped() -> Running {
    let browser = scene::orphan(&Browser::new().piped());
    browser.wait_gone();
    browser
}

/// A wrapper that sets these variables, each `NAME=VALUE`, and leaves no other that is about proxies.
pub fn with_proxy_variables(variables: &[&str]) -> Vec<&'static str> {
    let names = ["http_proxy", "https_proxy", "all_proxy", "no_proxy"];
    let unset = names.iter().flat_map(|name| [format!("-u{name}"), format!("-u{}", name.to_uppercase())]);
    let words = ["env".to_owned()].into_iter().chain(unset).chain(variables.iter().map(|pair| pair.to_string()));
    words.map(|word| &*word.leak()).collect()
}

pub struct Warden {
    pub setup: Setup,
    pub log: PathBuf,
    pub child: Child,
}

impl Warden {
    pub fn setup(config: &str) -> Setup {
        Daemon::setup().config("[metrics]").config(config)
    }

    pub fn start(config: &str) -> Warden {
        let setup = Warden::setup(config);
        Warden::start_on(setup.directory.join("events.log"), setup)
    }

    pub fn start_with(variables: &[&str], config: &str) -> Warden {
        let setup = Warden::setup(config).behind(&with_proxy_variables(variables));
        Warden::start_on(setup.directory.join("events.log"), setup)
    }

    /// What the daemon says as it refuses to start.
    pub fn refusal(variables: &[&str], config: &str) -> String {
        let setup = Warden::setup(config).behind(&with_proxy_variables(variables));
        let mut command = setup.command();
        let mut child =
            command.arg("--log").arg(setup.directory.join("events.log")).stderr(Stdio::piped()).spawn().unwrap();
        assert!(!wait_for("the daemon to refuse", || child.try_wait().unwrap()).success());
        String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap()
    }

    /// With `-` for a log, standard output is a pipe.
    pub fn spawn(log: PathBuf, setup: Setup) -> Warden {
        let stderr = File::options().append(true).create(true).open(setup.directory.join("stderr")).unwrap();
        let child = setup.command().arg("--log").arg(&log).stdout(Stdio::piped()).stderr(stderr).spawn().unwrap();
        Warden { setup, log, child }
    }

    /// Returns once the probes are attached.
    pub fn start_on(log: PathBuf, setup: Setup) -> Warden {
        let mut warden = Warden::spawn(log, setup);
        wait_until("the daemon to start", || {
            assert!(warden.child.try_wait().unwrap().is_none(), "the daemon has ended");
            get("/healthz").is_some_and(|body| body.contains(r#""probes":true"#))
        });
        warden
    }

    pub fn signal(&self, signal: Signal) {
        process::signal(self.child.id(), signal);
    }

    pub fn end_with(&mut self, signal: Signal) {
        self.signal(signal);
        let status = wait_for("the daemon to end", || self.child.try_wait().unwrap());
        assert_eq!(status.success(), signal != Signal::SIGKILL, "{status}");
    }

    pub fn start_again(&mut self) {
        *self = Warden::start_on(self.log.clone(), self.setup.clone());
    }

    /// Writes a new configuration, and sends SIGHUP.
    pub fn reconfigure(&self, config: &str) {
        fs::write(self.setup.directory.join("config.toml"), config).unwrap();
        self.signal(Signal::SIGHUP);
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(self.setup.directory.join("stderr")).unwrap_or_default()
    }

    pub fn status(&self, flags: &[&str]) -> String {
        let status = procwarden().arg("status").arg("--socket").arg(self.setup.socket().display());
        process::run(&flags.iter().fold(status, |status, flag| status.arg(flag)))
    }

    pub fn rotated(&self, number: usize) -> PathBuf {
        format!("{}.{number}", self.log.display()).into()
    }

    /// The whole lines of the log and its rotated files, newest file first. A rotation meanwhile can repeat a file.
    pub fn events(&self) -> Vec<Event> {
        let files = [self.log.clone()].into_iter().chain((1..=255).map(|number| self.rotated(number)));
        files.flat_map(|path| whole_lines(&fs::read(path).unwrap_or_default())).collect()
    }

    pub fn wait_logged(&self, wanted: &str, pid: u32) {
        let is_it = |event: &Event| action(event) == wanted && event["process.pid"] == pid;
        wait_until(&format!("{wanted} about pid {pid}"), || self.events().iter().any(is_it));
    }

    /// Has a browser reaped, and waits until the log says so.
    pub fn reap(&self) -> Running {
        let browser = orphan_reaped();
        self.wait_logged("workload-reaped", browser.pid);
        browser
    }

    /// Waits until everything logged so far has been `received`.
    #[track_caller]
    pub fn expect_delivered(&self, received: impl Fn() -> Vec<Event>) {
        wait_until("the first event", || !self.events().is_empty());
        let logged: BTreeSet<String> = self.events().iter().map(id).collect();
        wait_until("every event to arrive", || logged.is_subset(&received().iter().map(id).collect()));
    }
}

pub fn whole_lines(bytes: &[u8]) -> Vec<Event> {
    let lines = bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
    lines.map(|line| Event::parse(str::from_utf8(line).unwrap())).collect()
}

impl Drop for Warden {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- health\n{:?}\n--- the daemon's standard error\n{}", get("/healthz"), self.stderr());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
