//! The processes by provenance, and how sure we are of them. The dead are dropped when nothing descends from them.

mod certainty;
mod launch;
mod process;
mod updates;

pub use self::certainty::Certainty;
pub(crate) use self::launch::note_owner_role;
pub use self::process::Process;
pub(crate) use self::updates::Seen;
use crate::catalogue::{Classifier, Globs};
use crate::policy::Policy;
use crate::prelude::*;

const MAX_LIVE: usize = 131_072;
/// How many generations of dead creators a live process is sure to keep.
const DEAD_GENERATIONS: usize = 8;
const DEAD_SLACK: usize = 1024;

#[derive(Debug)]
pub struct Tree {
    processes: BTreeMap<ProcessId, Box<Process>>,
    /// (creator, child)
    lineage: BTreeSet<(ProcessId, ProcessId)>,
    live: usize,
    dead_after_compaction: usize,
    pub(crate) certainty: Certainty,
    /// These two are the policy's.
    classifier: Arc<Classifier>,
    user_names: Arc<BTreeMap<u32, Text>>,
}

impl Tree {
    pub(crate) fn new(with_probes: bool, policy: &Policy) -> Tree {
        Tree {
            processes: BTreeMap::new(),
            lineage: BTreeSet::new(),
            live: 0,
            dead_after_compaction: 0,
            certainty: Certainty::new(with_probes),
            classifier: Arc::clone(&policy.classifier),
            user_names: Arc::clone(&policy.user_names),
        }
    }

    pub(crate) fn take_names_from(&mut self, policy: &Policy) {
        self.classifier = Arc::clone(&policy.classifier);
        self.user_names = Arc::clone(&policy.user_names);
    }

    pub(crate) fn detachers(&self) -> &Globs {
        &self.classifier.catalogue.detachers
    }

    pub fn get(&self, id: ProcessId) -> Option<&Process> {
        self.processes.get(&id).map(Box::as_ref)
    }

    /// It has not exited, though it may be dying.
    pub fn get_live(&self, id: ProcessId) -> Option<&Process> {
        self.get(id).filter(|process| !process.exited)
    }

    /// It has not exited, and is not known to be dying.
    pub fn is_running(&self, id: ProcessId) -> bool {
        self.get(id).is_some_and(|process| process.end.is_none())
    }

    pub fn live_with_pid(&self, pid: u32) -> Option<ProcessId> {
        let all = self.processes.range(ProcessId { pid, start_ticks: 0 }..=ProcessId { pid, start_ticks: u64::MAX });
        all.filter(|(_, process)| !process.exited).map(|(id, _)| *id).next()
    }

    /// In order of pid.
    pub fn live(&self) -> impl Iterator<Item = (ProcessId, &Process)> {
        self.processes.iter().filter(|(_, process)| !process.exited).map(|(id, process)| (*id, &**process))
    }

    pub fn live_count(&self) -> usize {
        self.live
    }

    pub fn size(&self) -> usize {
        self.processes.len()
    }

    pub fn children(&self, id: ProcessId) -> impl Iterator<Item = ProcessId> {
        self.lineage.range((id, ProcessId::MIN)..=(id, ProcessId::MAX)).map(|(_, child)| *child)
    }

    /// Nearest first, the dead included.
    pub fn ancestors(&self, id: ProcessId) -> impl Iterator<Item = ProcessId> {
        let creator_of = |id: &ProcessId| self.get(*id)?.creator;
        core::iter::successors(creator_of(&id), creator_of)
    }

    /// Parents first and the dead included, without going into or below those that `enter` refuses.
    pub fn descendants(&self, id: ProcessId, mut enter: impl FnMut(&Process) -> bool) -> Vec<ProcessId> {
        let mut found = vec![id];
        let mut next = 0;
        while let Some(&parent) = found.get(next) {
            found.extend(self.children(parent).filter(|child| self.get(*child).is_some_and(&mut enter)));
            next += 1;
        }
        found.remove(0);
        found
    }

    pub fn party(&self, id: ProcessId) -> Party {
        let Some(process) = self.get(id) else { return Party::new(id, &Command::default()) };
        let (uid, image) = (process.context.uid, process.image.as_deref());
        Party {
            program: image.map(|it| self.classifier.catalogue.known_as(it.program())).unwrap_or_default(),
            user: self.user_names.get(&uid).cloned().unwrap_or_else(|| Text::new(format!("uid {uid}"))),
            ..Party::new(id, &process.command())
        }
    }

    pub fn subject(&self, id: ProcessId) -> Option<Subject> {
        let process = self.get(id)?;
        Some(Subject {
            id,
            parent_pid: process.context.parent_pid,
            creator: process.creator.filter(|_| process.seen_born && !process.skips_generations),
            uid: process.context.uid,
            command: process.command(),
            cgroup_id: Some(process.context.cgroup_id).filter(|id| *id != 0),
            placement: None,
        })
    }

    /// Gives a creator to a process that has none, unless that would close a loop.
    pub(crate) fn supply_creator(&mut self, id: ProcessId, creator: ProcessId) {
        let has_none = self.get(id).is_some_and(|process| process.creator.is_none());
        let loops = || self.children(id).next().is_some() && self.ancestors(creator).any(|ancestor| ancestor == id);
        if has_none && !loops() {
            self.link(creator, id);
        }
    }

    pub(crate) fn mark_exited(&mut self, id: ProcessId) {
        let Some(process) = self.get_mut(id).filter(|process| !process.exited) else { return };
        process.exited = true;
        self.live -= 1;
        let mut next = Some(id);
        while let Some(id) = next
            && self.get_live(id).is_none()
            && self.children(id).next().is_none()
        {
            next = self.remove(id);
        }
        if self.size() - self.live > 2 * self.dead_after_compaction + DEAD_SLACK {
            self.compact();
        }
    }

    fn get_mut(&mut self, id: ProcessId) -> Option<&mut Process> {
        self.processes.get_mut(&id).map(Box::as_mut)
    }

    /// False if the tree is full.
    fn insert(&mut self, id: ProcessId, mut process: Process, now: Moment) -> bool {
        if self.live >= MAX_LIVE {
            self.certainty.note_untracked_process(now);
            return false;
        }
        // A pid can be reused within one clock tick.
        self.remove(id);
        let creator = process.creator.take();
        self.processes.insert(id, Box::new(process));
        self.live += 1;
        if let Some(creator) = creator {
            self.link(creator, id);
        }
        true
    }

    fn link(&mut self, creator: ProcessId, id: ProcessId) {
        if creator != id
            && self.processes.contains_key(&creator)
            && let Some(process) = self.get_mut(id)
        {
            process.creator = Some(creator);
            self.lineage.insert((creator, id));
        }
    }

    /// Hands its children to its creator, and returns that creator.
    fn remove(&mut self, id: ProcessId) -> Option<ProcessId> {
        let process = self.processes.remove(&id)?;
        self.live -= usize::from(!process.exited);
        if let Some(creator) = process.creator {
            self.lineage.remove(&(creator, id));
        }
        for child in self.children(id).collect::<Vec<_>>() {
            self.lineage.remove(&(id, child));
            self.lineage.extend(process.creator.map(|creator| (creator, child)));
            if let Some(child) = self.get_mut(child) {
                child.creator = process.creator;
                child.skips_generations = true;
            }
        }
        process.creator
    }

    /// A process that keeps forking and exiting would otherwise leave an endless line of dead creators.
    fn compact(&mut self) {
        let is_dead = |id: &ProcessId| self.get_live(*id).is_none();
        let near_the_living: BTreeSet<_> =
            self.live().flat_map(|(id, _)| self.ancestors(id).take_while(is_dead).take(DEAD_GENERATIONS)).collect();
        let far: Vec<_> =
            self.processes.keys().copied().filter(|id| is_dead(id) && !near_the_living.contains(id)).collect();
        for id in far {
            self.remove(id);
        }
        self.dead_after_compaction = self.size() - self.live;
    }
}
