//! Real servers, workers and jobs, started from the scripts in `tests/launchers/leaks`.

use std::fs::{self, File};
use std::os::unix::fs::{chown, symlink};
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver};

use serde_json::Value;

use crate::script::installed;
use crate::{Daemon, Launch, Signal, paths, patience, process, procwarden, wait_for, wait_until};

/// A command that runs in a folder of its own, with a copy of the scripts, and the installed programs on its `PATH`.
/// Its processes are known by their working directory, which neither a new parent nor a new environment changes.
pub struct Project {
    /// The command's own process.
    pub owner: u32,
    pub directory: PathBuf,
    status: Receiver<ExitStatus>,
}

impl Project {
    /// Returns once the command line has printed `ready`.
    #[track_caller]
    pub fn start(line: &str) -> Project {
        Project::spawn(&Launch::new(["sh", "-c", &format!("exec {line}")])).ready()
    }

    /// Returns once the stand-in for a coding agent has run each command.
    #[track_caller]
    pub fn agent(commands: &[&str]) -> Project {
        Project::spawn(&Launch::new(["node", "claude"].iter().chain(commands))).ready()
    }

    #[track_caller]
    pub fn spawn(launch: &Launch) -> Project {
        let directory = paths::scratch("project");
        chown(&directory, launch.uid, launch.uid).unwrap();
        for script in fs::read_dir(installed("leaks")).unwrap().flatten().filter(|entry| entry.path().is_file()) {
            fs::copy(script.path(), directory.join(script.file_name())).unwrap();
        }
        symlink(installed("node_modules"), directory.join("node_modules")).unwrap();
        let [python, node] = [".venv/bin", "node_modules/.bin"].map(installed);
        let path = format!("{}:{}:{}", python.display(), node.display(), std::env::var("PATH").unwrap());
        let output = File::options().create(true).append(true).open(directory.join("output")).unwrap();

        let mut command = launch.command();
        command.current_dir(&directory).env("PATH", path).env("HOME", &directory).env("NO_COLOR", "1");
        // It would put `-B` in the command lines of a pool.
        command.env_remove("PYTHONDONTWRITEBYTECODE");
        let mut child = command.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap();
        let (owner, (ended, status)) = (child.id(), mpsc::channel());
        std::thread::spawn(move || ended.send(child.wait().unwrap()));
        Project { owner, directory, status }
    }

    #[track_caller]
    pub fn ready(self) -> Project {
        self.wait_to_print("ready");
        self
    }

    /// Standard output and standard error, so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.directory.join("output")).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_to_print(&self, text: &str) {
        wait_until(&format!("{text:?} in the output"), || self.output().contains(text));
    }

    /// The live ones but for the owner, eldest first.
    pub fn processes(&self) -> Vec<u32> {
        let is_here = |pid| fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|path| path == self.directory);
        process::find(|pid| pid != self.owner && is_here(pid))
    }

    /// Waits for a process whose command line starts like this, with base names for paths, and returns the eldest.
    #[track_caller]
    pub fn find(&self, start: &str) -> u32 {
        let matches = |pid: &u32| {
            let words = process::words(*pid);
            let names: Vec<&str> = words.iter().filter_map(|word| word.rsplit('/').next()).collect();
            names.join(" ").starts_with(start)
        };
        wait_for(&format!("{start:?} to run"), || self.processes().into_iter().find(matches))
    }

    /// Sends SIGKILL to the owner alone, and returns when it is dead.
    pub fn kill_owner(&self) {
        process::signal(self.owner, Signal::SIGKILL);
        process::wait_gone(&[self.owner]);
    }

    #[track_caller]
    pub fn wait_for_owner(&self) -> ExitStatus {
        self.status.recv_timeout(patience()).expect("the command does not end")
    }

    #[track_caller]
    pub fn wait_all_gone(&self) {
        wait_until("the end of all that the command started", || self.processes().is_empty());
    }

    /// Creates the file `go`, for which the scripts wait.
    pub fn go(&self) {
        File::create(self.directory.join("go")).unwrap();
    }

    /// Lets the work come to its end, and waits until it has.
    #[track_caller]
    pub fn finish(&self) {
        self.go();
        wait_until("the work to be done", || self.directory.join("done").exists());
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the output of pid {}\n{:.2000}", self.owner, self.output());
        }
    }
}

/// Waits until the daemon knows the process as a `server`, a `worker` or a `job`, and returns its pid.
#[track_caller]
pub fn known_as(daemon: &Daemon, class: &str, pid: u32) -> u32 {
    let explain = procwarden().arg("explain").arg(pid).arg("--json");
    let explain = explain.env("PROCWARDEN_SOCKET", daemon.setup.socket().display());
    wait_until(&format!("pid {pid} to be known as a {class}"), || {
        let answer = serde_json::from_slice::<Value>(&explain.command().output().unwrap().stdout);
        let is_known = answer.is_ok_and(|answer| answer["workload"]["class"] == class);
        if !is_known {
            // Each question is a process, and the answer changes once a second at most.
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        is_known
    });
    pid
}

/// A workload whose owner still lives.
pub struct Leak {
    pub project: Project,
    pub main: u32,
    pub class: &'static str,
    pub rule: u64,
}

impl Leak {
    /// The client's command line ends with that of `node notes_server.js` or `python notes_server.py`.
    #[track_caller]
    pub fn server(line: &str) -> Leak {
        let project = Project::start(line);
        let main =
            project.find(if line.contains("notes_server.py") { "python notes_server" } else { "node notes_server" });
        Leak { project, main, class: "server", rule: 16 }
    }

    /// `method` is `fork` or `spawn`.
    #[track_caller]
    pub fn pool(method: &str) -> Leak {
        let project = Project::start(&format!("python pool.py {method}"));
        let main =
            project.find(if method == "fork" { "python pool.py" } else { "python -c from multiprocessing.spawn" });
        Leak { project, main, class: "worker", rule: 17 }
    }

    /// An agent runs `command`, which leaves a process that starts like `main`.
    #[track_caller]
    pub fn job(command: &str, main: &str) -> Leak {
        let project = Project::agent(&[command]);
        Leak { main: project.find(main), project, class: "job", rule: 18 }
    }

    #[track_caller]
    pub fn vite(port: u16) -> Leak {
        let vite = Leak::job(&format!("npx --offline vite --host 127.0.0.1 --port {port} &"), "node vite");
        vite.project.wait_to_print(&format!(":{port}/"));
        vite
    }

    /// A server, a pool and a job.
    #[track_caller]
    pub fn one_of_each() -> [Leak; 3] {
        let server = Leak::server("node mcp_client.js npx --offline --call 'node notes_server.js'");
        [server, Leak::pool("fork"), Leak::vite(5173)]
    }

    #[track_caller]
    pub fn wait_until_known(&self, daemon: &Daemon) {
        known_as(daemon, self.class, self.main);
    }

    #[track_caller]
    pub fn abandon(&self, daemon: &Daemon) {
        self.wait_until_known(daemon);
        self.project.kill_owner();
    }
}
