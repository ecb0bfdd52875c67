//! Runs a test in namespaces of its own, so that the daemon can see and harm nothing else.

use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::paths;

const INSIDE: &str = "PROCWARDEN_TEST_ISOLATED";
const FINISHED: &str = "[the isolated test ran to its end]";

/// Runs the calling test again in new PID, mount and network namespaces, and there runs `body`. Call it once, as
/// the whole of a test. Pid 1 is a reaping init named `tini`; the temporary folders, `/run` and `HOME` are empty.
pub fn isolated(body: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        assert_isolated();
        body();
        println!("{FINISHED}");
        return;
    }
    assert!(nix::unistd::geteuid().is_root(), "this test needs root: run it through `cargo xtask test`");
    let thread = std::thread::current();
    let test = thread.name().expect("libtest names a test's thread after the test");
    let mut output = tempfile::tempfile().unwrap();
    let status = again_in_isolation()
        .args(["--exact", test, "--nocapture", "--include-ignored"])
        .stdout(output.try_clone().unwrap())
        .stderr(output.try_clone().unwrap())
        .status()
        .expect("cannot run `unshare`: install util-linux");
    let mut bytes = Vec::new();
    output.rewind().and_then(|()| output.read_to_end(&mut bytes)).unwrap();
    let text = String::from_utf8_lossy(&bytes);
    println!("{text}");
    assert!(status.success(), "the test failed in its namespace ({status})");
    assert!(text.contains(FINISHED), "the test's body did not run in its namespace");
}

/// The running program, in the namespaces that [`isolated`] describes. Add its arguments.
pub fn again_in_isolation() -> Command {
    let binary = std::env::current_exe().unwrap();
    let (procwarden, stand_in) = (paths::built_procwarden(), paths::built_stand_in());
    let mut command = Command::new("unshare");
    command
        .args(["--pid", "--fork", "--mount-proc", "--net", "--kill-child"])
        .arg(&stand_in)
        .arg("furnish")
        .args([paths::checkout(), &binary, &procwarden, &stand_in])
        .arg("--")
        .arg(&binary)
        .env(INSIDE, "1")
        .env("PROCWARDEN_BIN", &procwarden)
        .env("PROCWARDEN_STAND_IN", &stand_in)
        .env("HOME", paths::HOME)
        .env(crate::orders::CONTROL_VARIABLE, crate::orders::CONTROL_SOCKET)
        .envs(["NO_PROXY", "no_proxy"].map(|name| (name, "*")))
        .env_remove("TMPDIR")
        .env_remove("XDG_RUNTIME_DIR")
        .env_remove("XDG_CONFIG_HOME")
        .env_remove("XDG_CACHE_HOME")
        .env_remove("DISPLAY")
        .env_remove("WAYLAND_DISPLAY")
        .env_remove("NOTIFY_SOCKET")
        .env_remove("PROCWARDEN_KEEP")
        .stdin(Stdio::null());
    command
}

/// Guards everything that starts the daemon or sends a signal.
#[track_caller]
pub fn assert_isolated() {
    let init = std::fs::read_link("/proc/1/exe").unwrap_or_default();
    assert!(
        std::env::var_os(INSIDE).is_some() && init == Path::new(paths::BIN).join("tini"),
        "this could harm the machine's own processes: wrap the test in `isolated`"
    );
}

/// Guards what no namespace confines, such as setting the clock.
#[track_caller]
pub fn assert_disposable_machine() {
    let is_disposable = std::env::var_os("PROCWARDEN_DISPOSABLE_MACHINE").is_some();
    assert!(is_disposable, "this test changes the whole machine: run it through `cargo xtask vm`");
}
