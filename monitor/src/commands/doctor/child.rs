//! Does to a child of its own what the daemon does to a browser, by the same system calls.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use monitor_core::Input;
use monitor_core::domain::ProcessId;
use nix::unistd::geteuid;
use rustix::process::{Signal, pidfd_send_signal};

use super::Found;
use crate::observe::descriptors::ends_held_by;
use crate::observe::probes::Probes;
use crate::observe::process::ProcDir;

const NOBODY: u32 = 65534;
const TIME_LIMIT: Duration = Duration::from_secs(10);
const CURE: &str = "use sudo, and lift any AppArmor, SELinux or seccomp profile that confines procwarden";

pub fn see_and_kill_a_child(probes: Option<Probes>) -> Result<Found> {
    let mut command = Command::new("/proc/self/exe");
    // A container may hold no other program. This one waits for its input, so it cannot outlive the doctor.
    command.args(["report", "-"]).stdin(Stdio::piped()).stdout(Stdio::null()).current_dir("/");
    let whose = if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
        "a child that ran as another user"
    } else {
        "a child"
    };
    let mut child = command.spawn().with_context(|| format!("cannot start {whose}: {CURE}"))?;
    let killed = inspect_and_kill(child.id());
    let signal = child.wait()?.signal();
    let id = killed?;
    ensure!(signal == Some(libc::SIGKILL), "{whose} was sent SIGKILL but did not die of it: {CURE}");
    let Some(mut probes) = probes else { return Ok(Found::Fine(format!("killed {whose}, unseen by any probe"))) };
    ensure!(
        saw_whole_life(&mut probes, id),
        "the probes missed the fork, exec or exit of a child: report this as a bug, with the output of `uname -a`"
    );
    Ok(Found::Fine(format!("killed {whose}, and saw its fork, exec and exit")))
}

fn inspect_and_kill(pid: u32) -> Result<ProcessId> {
    let inspect = || -> Result<ProcessId> {
        let process = ProcDir::of_pid(pid)?;
        process.executable()?;
        process.environment()?;
        ensure!(!ends_held_by(pid)?.is_empty(), "its descriptors are hidden");
        Ok(process.id()?)
    };
    let id = inspect().with_context(|| format!("cannot inspect a child: {CURE}"))?;
    ProcDir::with_pidfd(id)
        .and_then(|(pidfd, _)| Ok(pidfd_send_signal(pidfd, Signal::KILL)?))
        .with_context(|| format!("cannot signal a child: {CURE}"))?;
    Ok(id)
}

/// The probes must also give it the id that procfs gave.
fn saw_whole_life(probes: &mut Probes, wanted: ProcessId) -> bool {
    let deadline = Instant::now() + TIME_LIMIT;
    let mut seen = [false; 3];
    while seen.contains(&false) && Instant::now() < deadline {
        probes.drain(|_, input| match input {
            Input::Forked { child, .. } => seen[0] |= child == wanted,
            Input::Executed { id, .. } => seen[1] |= id == wanted,
            Input::Exited { id, .. } => seen[2] |= id == wanted,
            _ => {}
        });
        thread::sleep(Duration::from_millis(1));
    }
    !seen.contains(&false)
}
