//! What an operator does: the commands, the configuration and the packaged files.

mod config;
mod config_drop_ins;
mod config_scopes;
mod config_warnings;
mod control;
mod doctor;
mod manners;
mod packaging;
mod pod;
mod report;
mod top;
mod workloads;

use std::fs;
use std::process::Command;

use procwarden_tests::{Browser, Daemon, Event, Launch, Puppet, Running, paths, process, procwarden};

/// A finished command.
#[derive(Debug)]
struct Ran {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Ran {
    fn of(command: &mut Command) -> Ran {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    fn text(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    #[track_caller]
    fn json(self) -> Event {
        Event::parse(&self.text())
    }

    #[track_caller]
    fn error(self) -> String {
        assert_eq!(self.code, Some(1), "{self:?}");
        self.stderr
    }
}

/// `line` is split at spaces.
fn command_as(uid: u32, line: &str) -> Command {
    let mut command = procwarden().user(uid).command();
    command.args(line.split(' ')).env_remove("NO_COLOR").env_remove("CLICOLOR_FORCE").env_remove("PROCWARDEN_SOCKET");
    command
}

fn run(line: &str) -> Ran {
    Ran::of(&mut command_as(0, line))
}

fn ask_as(uid: u32, daemon: &Daemon, line: &str) -> Ran {
    Ran::of(command_as(uid, line).arg("--socket").arg(daemon.setup.socket()))
}

fn ask(daemon: &Daemon, line: &str) -> Ran {
    ask_as(0, daemon, line)
}

/// A script and its browser, once the daemon knows of them.
fn scene_from(daemon: &Daemon, script: Launch) -> (Puppet, Running) {
    let mut owner = Puppet::start_as(&script);
    let browser = owner.open(&Browser::new());
    daemon.on_workload("workload-started", browser.pid);
    (owner, browser)
}

fn scene(daemon: &Daemon) -> (Puppet, Running) {
    scene_from(daemon, Puppet::launch("script"))
}

/// Replaces /etc, in the test's mount namespace, with one that has this config file or none.
fn with_etc(config: Option<&str>) {
    let etc = paths::scratch("etc");
    if let Some(config) = config {
        fs::create_dir(etc.join("procwarden")).unwrap();
        fs::write(etc.join("procwarden/config.toml"), config).unwrap();
    }
    process::run(&Launch::new(["mount", "--bind"]).arg(etc.display()).arg("/etc"));
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let squeezed = text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(squeezed.contains(part), "{part:?} is not in:\n{text}");
    }
}
