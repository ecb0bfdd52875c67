//! Rule 7 for a browser behind a relay, such as Playwright's `run-driver`. The relay holds the control channel, and
//! closes the browser by itself when its input ends. That does not happen while a fork of the owner holds the input.

use crate::host::Host;
use crate::messages::Channels;
use crate::prelude::*;
use crate::workload::{Cause, Trial, Workload};

/// The owner's last commands, and the relay's own to close, have been read by then.
const SETTLING: Duration = Duration::from_secs(1);
/// With `SETTLING`, the five seconds that a relay is given.
const LISTENING: Duration = Duration::from_secs(4);

/// The relay that has outlived the death which a trial is for.
pub fn surviving(host: &Host, workload: &Workload, trial: &Trial) -> Option<ProcessId> {
    let wrappers = workload.launch().links.iter().filter(|link| link.is_wrapper).map(|link| link.process.id);
    let is_live_relay = |id: &ProcessId| {
        host.end_of(*id, workload).is_none() && host.tree.get(*id).is_some_and(|it| it.runs(|it| it.is_relay))
    };
    wrappers.filter(|_| matches!(trial.cause, Cause::LauncherEnded { .. })).find(is_live_relay)
}

/// Until when the verdict has to wait, if it does. Notes in the trial how much the browser had read by then.
pub fn wait(now: Moment, trial: &mut Trial, channels: &Channels) -> Option<Moment> {
    let due = match trial.opened + SETTLING {
        settled if now < settled => settled,
        _ => trial.commands_read.get_or_insert_with(|| (now, channels.commands_read.clone())).0 + LISTENING,
    };
    (now < due).then_some(due)
}

/// Whether it speaks for nobody: its owner has abandoned it, and it has passed on no command during the wait.
pub fn is_abandoned(trial: &Trial, channels: &Channels) -> bool {
    matches!(trial.cause, Cause::LauncherEnded { abandons: true, .. })
        && trial.commands_read.as_ref().is_some_and(|(_, before)| before.is_some() && *before == channels.commands_read)
}
