//! Reads every process in procfs.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};

use monitor_common::MAX_ARGS_BYTES;
use monitor_core::catalogue::{Classifier, base_name};
use monitor_core::domain::ProcessId;
use monitor_core::messages::{Invocation, Sighting, Snapshot};
use procfs::process::{Stat, StatFlags};

use crate::clock;
use crate::observe::family::Family;
use crate::observe::process::{ProcDir, all_pids, if_visible, is_gone};
use crate::observe::traces::has_signal;
use crate::slow::{Resource, with_deadline};

/// Fails rather than leave a process out, since one that is missing counts as dead. With `only_own`, it reads this
/// process and its descendants.
pub fn take(classifier: &Classifier, only_own: bool) -> Option<Snapshot> {
    let began = clock::now();
    let sight = |pid| if_visible(sight(pid, classifier)).map(Option::flatten).transpose();
    let processes = with_deadline(0, Resource::Sweep, || {
        let pids = if only_own { Family::default().read()?.into_keys().collect() } else { all_pids()? };
        let mut processes = pids.into_iter().filter_map(sight).collect::<io::Result<Vec<_>>>()?;
        let parents: BTreeSet<_> = processes.iter().map(|it| it.parent_pid).collect();
        for parent in processes.iter_mut().filter(|it| parents.contains(&it.id.pid)) {
            let is_init = if_visible(ProcDir::of_pid(parent.id.pid).and_then(|it| it.is_namespace_init()))?;
            parent.is_namespace_init = is_init == Some(true);
        }
        Ok(processes)
    });
    let processes = processes.inspect_err(|error| tracing::warn!("cannot sweep /proc, and will try again: {error}"));
    Some(Snapshot { began, processes: processes.ok()? })
}

/// A leader in state Z whose threads live is alive.
pub fn is_zombie(stat: &Stat) -> bool {
    matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1
}

pub fn sight(pid: u32, classifier: &Classifier) -> io::Result<Option<Sighting>> {
    let process = ProcDir::of_pid(pid)?;
    let stat = process.stat()?;
    if is_zombie(&stat) {
        return Ok(None);
    }
    let mut sighting = Sighting {
        id: ProcessId { pid, start_ticks: stat.starttime },
        parent_pid: stat.ppid as u32,
        session: stat.session as u32,
        uid: process.user()?.0,
        invocation: None,
        exiting: false,
        unresponsive: false,
        ignores_hangup: has_signal(stat.sigignore, libc::SIGHUP),
        is_namespace_init: false,
    };
    if stat.flags & StatFlags::PF_KTHREAD.bits() == 0 {
        match invocation(process, classifier) {
            Ok(invocation) => sighting.invocation = invocation,
            Err(error) if is_gone(&error) => sighting.exiting = true,
            Err(error) if error.kind() == ErrorKind::TimedOut => sighting.unresponsive = true,
            Err(error) => return Err(error),
        }
    }
    Ok(Some(sighting))
}

/// None in the middle of an exec, when the executable and the arguments do not belong together.
fn invocation(mut process: ProcDir, classifier: &Classifier) -> io::Result<Option<Invocation>> {
    let executable_of = |process: &ProcDir| -> io::Result<Vec<u8>> {
        match process.executable() {
            Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidFilename) => {
                Ok(Vec::new())
            }
            other => Ok(other?.0),
        }
    };
    let executable = match executable_of(&process) {
        Err(error) if is_gone(&error) => {
            process = process.living_thread()?;
            executable_of(&process)?
        }
        other => other?,
    };
    let mut args = if_visible(process.read_memory("cmdline", MAX_ARGS_BYTES + 1))?.unwrap_or_default();
    let is_browser = classifier.catalogue.is_browser(base_name(&executable));
    if args.is_empty() || (is_browser && executable_of(&process)? != executable) {
        return Ok(None);
    }
    let args_cut = args.len() > MAX_ARGS_BYTES;
    if !args_cut {
        // A program that sets its title pads it with NULs, or ends it with none.
        args.truncate(args.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1));
    }
    // Chromium's title is its arguments joined by spaces.
    if is_browser && !args.contains(&0) {
        args.iter_mut().filter(|byte| **byte == b' ').for_each(|byte| *byte = 0);
    }
    args.extend((!args_cut).then_some(0));
    let mut invocation =
        Invocation { executable, args, args_cut, environment: Vec::new(), environment_is_whole: false };
    if classifier.needs_environment(invocation.program()) {
        invocation.environment = if_visible(process.environment())?.unwrap_or_default();
    }
    Ok(Some(invocation))
}
