//! Rule 7 for virtual displays: which ones a reaped browser's launchers have left, and who could still want one.

use crate::catalogue::{Entry, Traits};
use crate::host::Host;
use crate::messages::Client;
use crate::prelude::*;
use crate::workload::Workload;

/// Each as a workload, which is judged for the end of its own launchers like any other.
pub fn left_with(host: &Host, browser: &Workload) -> Vec<Workload> {
    let tree = &host.tree;
    let is_free_display = |id: &ProcessId| {
        tree.get_live(*id).is_some_and(|it| {
            it.workload.is_none() && (it.has_executed || !it.seen_born) && it.runs(|image| image.is_virtual_display)
        })
    };
    let ended = browser.launchers().iter().filter(|id| !tree.is_running(**id));
    let started: BTreeSet<_> = ended
        .flat_map(|id| tree.descendants(*id, |it| it.runs(|image| image.role.wraps() || image.is_virtual_display)))
        .filter(is_free_display)
        .collect();
    let as_workload = |id| {
        let main = tree.subject(id)?;
        let traits = Traits { is_display: true, ..Traits::of(Arc::new(Entry::ad_hoc(main.command.base_name()))) };
        let launch = tree.trace_launch(id, &traits);
        // A script that lives on may have further commands for its display, and its `export` does not show in procfs.
        let starter = launch.link_ids().find(|link| browser.launchers().contains(link))?;
        if tree.is_running(starter) {
            return None;
        }
        let mut display = Workload::new(main, traits, launch, tree.get(id)?.running_since, host.now);
        display.add_members([id]);
        host.marks.apply_to(&mut display);
        Some(display)
    };
    started.into_iter().filter_map(as_workload).collect()
}

/// Forks that its dead launchers made after it. They have the `DISPLAY` that was set then, but procfs shows only the
/// environment of the last exec.
pub fn inheritors(host: &Host, display: &Workload) -> Vec<Client> {
    let (tree, own) = (&host.tree, display.id());
    let ended = display.launch().link_ids().filter(|id| !tree.is_running(*id));
    let forks = ended.flat_map(|id| {
        let Some(program) = tree.get(id).and_then(|it| it.image.as_deref()) else { return Vec::new() };
        tree.descendants(id, |it| it.runs(|image| image.is_same_program(program)))
    });
    let may_have_it =
        |id: &ProcessId| id.start_ticks >= own.start_ticks && !display.launch().link_ids().any(|link| link == *id);
    let as_client = |id| Client { holder: Some(id), channel: Text::new("its starter's environment"), is_pipe: false };
    forks.filter(may_have_it).map(as_client).collect()
}
