//! The processes that no entry of the catalogue names, and that outlive whoever started them.
//!
//! One that is a second old is looked at, and keeps an [`Origin`] if it could become a server, a worker or a job. When
//! its starters have ended, it heads a tree, which is examined until it goes. A tree becomes a workload only to be reaped.

mod descent;
mod effort;
mod groups;
mod roots;

pub(crate) use self::descent::{Tracer, hand_off_by, may_be_orphaned};
pub(crate) use self::effort::{Effort, GRACE, Meter, Sample};
pub(crate) use self::groups::{Group, Orphan, Outcome, Use};
pub(crate) use self::roots::{adopter_of, ended_harness, ended_starter, find_roots, orphaned_owners};
use crate::prelude::*;
use crate::workload::{Standing, Visits, Workload};

#[derive(Default)]
pub struct Orphans {
    pub(crate) origins: BTreeMap<ProcessId, Arc<Origin>>,
    /// Of the same at their last look, where a scope depends on that. Only `explain` uses it: a verdict reads it afresh.
    pub(crate) placements: BTreeMap<ProcessId, Placement>,
    /// Those that are to be looked at again.
    pub(crate) next_looks: BTreeMap<ProcessId, NextLook>,
    /// The jobs' ports, each with its holder.
    pub(crate) ports: BTreeMap<Port, (ProcessId, Visits)>,
    /// By the owner or the outermost harness that has left them.
    pub(crate) groups: BTreeMap<ProcessId, Group>,
    /// Whatever started before then may have had a keep mark in a ledger that could not be read.
    pub(crate) marks_unknown_until: Option<Moment>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct NextLook {
    pub due: Moment,
    pub first: Moment,
    pub cpu: Option<Duration>,
}

impl Orphans {
    pub(crate) fn origin(&self, id: ProcessId) -> Option<&Origin> {
        self.origins.get(&id).map(Arc::as_ref)
    }

    /// Each tree that has had a verdict and is not being reaped, as the workload that it would be.
    pub fn judged(&self) -> impl Iterator<Item = &Workload> {
        self.groups.values().flat_map(|group| &group.judged)
    }

    /// Those of them that are leaks, or kept by an operator.
    pub fn listed(&self) -> impl Iterator<Item = &Workload> {
        self.judged().filter(|it| is_leak(it) || it.is_kept_by_operator())
    }
}

/// Of a judged tree: it is flagged, or stays only for its clients. The others were handed off, or may be at work.
pub(crate) fn is_leak(tree: &Workload) -> bool {
    tree.standing() == Standing::Abandoned || is_job_in_use(tree)
}

fn is_job_in_use(tree: &Workload) -> bool {
    tree.class() == Some(LeakClass::Job) && tree.verdict().is_some_and(|it| it.rule == Rule::ClientRemains)
}
