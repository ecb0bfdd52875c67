//! All that the rules may know about one workload.

use crate::host::Host;
use crate::messages::{Channels, Unreadable};
use crate::prelude::*;
use crate::rules::protection;
use crate::workload::{Cause, Workload};

pub struct Case<'a> {
    pub workload: &'a Workload,
    pub cause: &'a Cause,
    pub channels: &'a Result<Channels, Unreadable>,
    /// Why it may never be signalled.
    pub protection: Option<Evidence>,
    /// Those who opened a connection in the minute before a death.
    pub recent_clients: Vec<Evidence>,
    /// For a driver: the pid of a browser with a window that would close if the driver went.
    pub dependent_window: Option<u32>,
    pub owns_a_browser: bool,
    pub owns_a_profile_worth_keeping: bool,
    /// It was detached for a death that a dry run, which is over, only pretended.
    pub launcher_lives: bool,
    pub reap_suspected: bool,
}

impl<'a> Case<'a> {
    pub fn new(
        host: &Host,
        workload: &'a Workload,
        cause: &'a Cause,
        channels: &'a Result<Channels, Unreadable>,
    ) -> Case<'a> {
        let owned = host.workloads.dependants_of(workload.id());
        Case {
            workload,
            cause,
            channels,
            protection: protection::of(host, workload),
            recent_clients: Vec::new(),
            dependent_window: dependent_window(host, workload),
            owns_a_browser: !owned.is_empty(),
            owns_a_profile_worth_keeping: (owned.iter().filter_map(|id| host.workloads.get(*id)))
                .any(Workload::has_profile_worth_keeping),
            launcher_lives: workload.death().is_some_and(|death| host.end_of(death.process.id).is_none()),
            reap_suspected: host.mode.reap_suspected,
        }
    }
}

/// A browser with a window that could not stay open without this driver: one on a pipe to it, or any of a daemon,
/// which may also run the display.
fn dependent_window(host: &Host, driver: &Workload) -> Option<u32> {
    if driver.entry().kind != WorkloadKind::Driver {
        return None;
    }
    let mut owned = host.workloads.iter().filter(|it| it.launch().owner_id() == Some(driver.id()));
    owned.find(|it| it.window().is_some() && (driver.is_daemon() || it.is_piped_browser())).map(|it| it.id().pid)
}
