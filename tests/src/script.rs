//! The real launchers, driven through the scripts in `tests/launchers`.
//!
//! A script starts a browser and prints `ready OWNER ENDPOINT`, where the owner is a pid. Then it takes orders on
//! standard input: `use` (it answers `used` and a page's title), `close` and `crash`. At the end of its input it exits
//! with status 0 and does not close the browser. It opens `PAGE`, uses `PROFILE`, and if it is Puppeteer's shows a
//! window on `DISPLAY`, where those variables are set.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{ChildStdin, Stdio};

use crate::{Launch, chromium, paths, process, wait_for};

/// The title of the page that every script opens.
pub const TITLE: &str = "hello";

pub fn installed(path: &str) -> PathBuf {
    let path = paths::checkout().join("tests/launchers").join(path);
    assert!(path.exists(), "{} is missing: `cargo xtask test --all` installs it", path.display());
    path
}

fn with_browser_settings(launch: Launch) -> Launch {
    let launch = launch.env("CHROMIUM", chromium::EXECUTABLE).env("CHROMIUM_ARGS", chromium::AS_ROOT.join(" "));
    launch
        .env("AGENT_BROWSER_EXECUTABLE_PATH", chromium::EXECUTABLE)
        .env("AGENT_BROWSER_ARGS", chromium::AS_ROOT.join(","))
}

/// The script `file`, with the interpreter that its name asks for.
pub fn launcher(file: &str, mode: &str) -> Launch {
    let folder = file.rsplit_once('/').map_or(".", |(folder, _)| folder);
    installed(&format!("{folder}/node_modules"));
    let venv = if file.ends_with("pyppeteer.py") { ".venv-pyppeteer" } else { ".venv" };
    let interpreter = match file.rsplit('.').next() {
        Some("js") => "node".to_owned(),
        Some("py") => installed(&format!("{folder}/{venv}/bin/python")).display().to_string(),
        _ => "sh".to_owned(),
    };
    with_browser_settings(Launch::new([interpreter]).arg(installed(file).display()).arg(mode))
}

/// The native executable of the npm package `agent-browser-old` or `agent-browser-new`.
pub fn agent_browser_cli(version: &str) -> Launch {
    let name = format!("agent-browser-linux-{}", if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" });
    let program = paths::install(&installed(&format!("node_modules/agent-browser-{version}/bin/{name}")), &name);
    // The package's install script would do this, but none is allowed to run.
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    with_browser_settings(Launch::new([program]))
}

pub fn agent_browser(version: &str) -> Launch {
    launcher("agent-browser.sh", &agent_browser_cli(version).argv[0])
}

/// Has a new client, `cdp` or `playwright`, open a page in the browser.
#[track_caller]
pub fn visit(client: &str, endpoint: &str) {
    assert_eq!(process::run(&launcher("visit.js", client).arg(endpoint)).trim(), TITLE);
}

pub struct Script {
    pub pid: u32,
    pub owner: u32,
    pub endpoint: String,
    input: Option<ChildStdin>,
    output: PathBuf,
    lines_read: usize,
}

impl Script {
    /// Returns once the browser is up.
    #[track_caller]
    pub fn start(launch: &Launch) -> Script {
        // A file and not a pipe, since the browser inherits it and may outlive the script.
        let output = paths::scratch("script").join("output");
        let mut child = launch.command().stdin(Stdio::piped()).stdout(File::create(&output).unwrap()).spawn().unwrap();
        let (pid, input) = (child.id(), child.stdin.take());
        std::thread::spawn(move || child.wait());

        let mut script = Script { pid, owner: pid, endpoint: String::new(), input, output, lines_read: 0 };
        let ready = script.answer("ready");
        let (owner, endpoint) = ready.split_once(' ').unwrap();
        (script.owner, script.endpoint) = (owner.parse().unwrap(), endpoint.to_owned());
        script
    }

    pub fn tell(&mut self, order: &str) {
        writeln!(self.input.as_mut().expect("its input is closed"), "{order}").unwrap();
    }

    /// Has the script use its browser, and returns the result.
    #[track_caller]
    pub fn work(&mut self) -> String {
        self.tell("use");
        self.answer("used")
    }

    /// Ends its input, and waits for its end.
    pub fn finish(&mut self) {
        self.input = None;
        process::wait_gone(&[self.pid]);
    }

    #[track_caller]
    fn answer(&mut self, word: &str) -> String {
        let line = wait_for(&format!("the script to say {word:?}"), || {
            let text = fs::read_to_string(&self.output).unwrap();
            text.split_inclusive('\n').nth(self.lines_read)?.strip_suffix('\n').map(str::to_owned)
        });
        self.lines_read += 1;
        line.strip_prefix(word).unwrap_or_else(|| panic!("the script said {line:?}")).trim().to_owned()
    }
}
