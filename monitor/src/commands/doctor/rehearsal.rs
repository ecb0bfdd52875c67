//! Does to a child of its own what the daemon does to a browser, by the same code.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;

use super::Found;
use crate::act::signal::Verified;
use crate::model::identity::ProcessId;
use crate::model::observation::Observation;
use crate::model::workload::Force;
use crate::observe::descriptors::ends_held_by;
use crate::observe::probes::{Decoder, Probes};
use crate::observe::process::ProcDir;

const NOBODY: u32 = 65534;
const PATIENCE: Duration = Duration::from_secs(10);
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
    Verified::open(id, false)
        .and_then(|victim| victim.send(Force::Kill))
        .with_context(|| format!("cannot signal a child: {CURE}"))?;
    Ok(id)
}

/// The probes must also give it the id that procfs gave.
fn saw_whole_life(probes: &mut Probes, wanted: ProcessId) -> bool {
    let decoder = Decoder { classifier: Arc::default(), whole_commands: false };
    let deadline = Instant::now() + PATIENCE;
    let mut seen = [false; 3];
    while seen.contains(&false) && Instant::now() < deadline {
        probes.drain(&decoder, |_, observation| match observation {
            Observation::Forked { child, .. } => seen[0] |= child == wanted,
            Observation::Executed { id, .. } => seen[1] |= id == wanted,
            Observation::Exited { id, .. } => seen[2] |= id == wanted,
            _ => {}
        });
        thread::sleep(Duration::from_millis(1));
    }
    !seen.contains(&false)
}
