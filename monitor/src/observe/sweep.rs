//! A look at every process in procfs.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use monitor_common::MAX_ARGS_BYTES;
use procfs::process::{Stat, StatFlags};

use crate::clock;
use crate::model::identity::ProcessId;
use crate::model::image::{Classifier, Image};
use crate::model::observation::{Sighting, Snapshot};
use crate::model::program::{Program, base_name};
use crate::observe::patience;
use crate::observe::process::{ProcDir, if_visible, is_gone};

/// Fails rather than leave a process out, since one that is missing counts as dead.
pub fn take(classifier: Arc<Classifier>) -> io::Result<Snapshot> {
    let began = clock::now();
    Ok(Snapshot { began, processes: patience::look_at_all(move |pid| sight(pid, &classifier))? })
}

/// A leader in state Z whose threads live is alive.
pub fn is_zombie(stat: &Stat) -> bool {
    matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1
}

fn sight(pid: u32, classifier: &Classifier) -> io::Result<Option<Sighting>> {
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
        image: None,
        exiting: false,
        unresponsive: false,
    };
    if stat.flags & StatFlags::PF_KTHREAD.bits() == 0 {
        match image(process, classifier) {
            Ok(Some(image)) => sighting.image = Some(Arc::new(image)),
            Ok(None) => {}
            Err(error) if is_gone(&error) => sighting.exiting = true,
            Err(error) if error.kind() == ErrorKind::TimedOut => sighting.unresponsive = true,
            Err(error) => return Err(error),
        }
    }
    Ok(Some(sighting))
}

/// None in the middle of an exec, when the executable and the arguments do not belong together.
fn image(mut process: ProcDir, classifier: &Classifier) -> io::Result<Option<Image>> {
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
    let is_browser = classifier.is_browser(base_name(&executable));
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
    let program = Program { executable: &executable, args: &args, args_cut };
    let mut environment = Ok(());
    let image = classifier.classify(program, || {
        if_visible(process.environment()).map_err(|error| environment = Err(error)).ok().flatten().unwrap_or_default()
    });
    environment.map(|()| Some(image))
}
