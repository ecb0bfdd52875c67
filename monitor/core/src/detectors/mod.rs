//! What is flagged and never signalled. A detector has its own state, reads the host, and can only write to the journal.

mod close_wait;
mod crashes;
mod reconnects;
mod wedges;
mod zombies;

pub(crate) use self::crashes::is_crash;
use crate::host::Host;
use crate::journal::{ABANDONED, IDLE, Journal, SUSPECTED};
use crate::messages::{Activity, CheckReport, CheckRequest, Measurement};
use crate::prelude::*;
use crate::workload::Workload;

pub(crate) fn all() -> Vec<Box<dyn Detector>> {
    vec![
        Box::<crashes::Crashes>::default(),
        Box::<wedges::Wedges>::default(),
        Box::<reconnects::Reconnects>::default(),
        Box::<zombies::Zombies>::default(),
        Box::<close_wait::CloseWaits>::default(),
    ]
}

/// The `event.action` of everything that can be flagged.
pub fn finding_actions() -> Vec<&'static str> {
    [&[SUSPECTED, IDLE, ABANDONED][..]]
        .into_iter()
        .chain(all().iter().map(|it| it.actions()))
        .flatten()
        .copied()
        .collect()
}

pub(crate) trait Detector {
    /// The `event.action` of each kind of event that it logs.
    fn actions(&self) -> &'static [&'static str];

    fn notice(&mut self, news: News<'_>, host: &Host, journal: &mut Journal);

    /// When it next needs a [`News::Tick`].
    fn next_deadline(&self) -> Option<Moment> {
        None
    }

    fn add_to_check(&self, _request: &mut CheckRequest, _host: &Host) {}

    fn add_to_gauges(&self, _gauges: &mut Gauges) {}
}

#[derive(Clone, Copy)]
pub(crate) enum News<'a> {
    Tick,
    /// Every `check_every`, even while the last check has not come back.
    CheckIsDue,
    Checked(&'a CheckReport),
    /// `is_used` says whether it has had a command or a connection since the check before, which found `previous`.
    WorkloadChecked {
        workload: &'a Workload,
        measurement: &'a Measurement,
        previous: Option<&'a Activity>,
        is_used: bool,
    },
    /// The main process of a browser that is not being reaped.
    BrowserEnded(&'a Workload, &'a Ending),
    /// Its last member has gone.
    WorkloadEnded(ProcessId),
    /// An owner, a wrapper or a main process, as soon as its end is certain.
    Dying(ProcessId, &'a Ending),
    /// Any process.
    Exited(ProcessId),
    /// At a port that a workload listens on, or once did.
    Accepted(Port),
    Refused {
        client: ProcessId,
        port: Port,
    },
}
