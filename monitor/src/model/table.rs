//! The process tree by provenance. It counts no references: the dead are dropped when nothing descends from them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use crate::model::identity::{Moment, ProcessId};
use crate::model::image::Image;
use crate::model::observation::Context;
use crate::model::role::Role;
use crate::report::event::Subject;
use crate::report::redact::{Command, Text};
use crate::report::verdict::{Culprit, Ending, Party};

pub const MAX_LIVE: usize = 131_072;
/// How many generations of dead creators a live process is sure to keep.
const DEAD_GENERATIONS: usize = 8;
const DEAD_SLACK: usize = 1024;
const MAX_HISTORY: usize = 8;

#[derive(Debug)]
pub struct Process {
    /// Who forked it if `seen_born`, and otherwise its parent when first seen.
    pub creator: Option<ProcessId>,
    pub seen_born: bool,
    /// Records were lost before one of its execs, so its history may lack one.
    pub torn: bool,
    /// Dead generations between it and `creator` were dropped.
    pub spliced: bool,
    pub has_executed: bool,
    /// Its creator was a subshell or a shell running a command string, whatever that has executed since.
    pub forked_by_command_string: bool,
    /// It was a member of a workload, and it or an ancestor went on to run something else.
    pub has_left: bool,
    pub watched: bool,
    pub exited: bool,
    pub context: Context,
    pub born: Moment,
    /// When it began to run `image`, as far as is known.
    pub running_since: Moment,
    /// When a probe last reported on it.
    pub touched: Moment,
    pub image: Option<Arc<Image>>,
    /// What it executed before `image`, oldest first.
    pub history: Vec<Text>,
    /// The `nohup` or `setsid` that it once was.
    pub detacher: Option<Box<Text>>,
    pub workload: Option<ProcessId>,
    /// A signal that it may yet die of, and who sent it.
    pub last_signal: Option<Box<(u8, Culprit)>>,
    /// Set as soon as its end is certain, which can be before it has `exited`.
    pub end: Option<Box<(Moment, Ending)>>,
}

impl Process {
    pub fn new(creator: Option<ProcessId>, context: Context, born: Moment) -> Process {
        Process {
            creator,
            seen_born: false,
            torn: false,
            spliced: false,
            has_executed: false,
            forked_by_command_string: false,
            has_left: false,
            watched: false,
            exited: false,
            context,
            born,
            running_since: born,
            touched: Moment(0),
            image: None,
            history: Vec::new(),
            detacher: None,
            workload: None,
            last_signal: None,
            end: None,
        }
    }

    pub fn role(&self) -> Role {
        self.image.as_ref().map_or(Role::Plain, |image| image.role)
    }

    pub fn is_virtual_display(&self) -> bool {
        self.image.as_ref().is_some_and(|image| image.is_virtual_display)
    }

    pub fn command(&self) -> Arc<Command> {
        self.image.as_deref().map(Image::command).unwrap_or_default()
    }

    pub fn execute(&mut self, image: Arc<Image>, at: Moment) {
        self.running_since = at;
        if image.role == Role::Detacher {
            self.detacher = Some(Box::new(Text::new(image.program().applet().name())));
        }
        let before = self.image.replace(image).filter(|_| self.has_executed);
        if let Some(before) = before {
            if self.history.len() == MAX_HISTORY {
                self.history.remove(1);
            }
            self.history.push(Text::new(before.name()));
        }
        self.has_executed = true;
    }
}

#[derive(Debug, Default)]
pub struct Table {
    processes: BTreeMap<ProcessId, Box<Process>>,
    /// (creator, child)
    lineage: BTreeSet<(ProcessId, ProcessId)>,
    live: usize,
    dead_after_compaction: usize,
}

impl Table {
    pub fn get(&self, id: ProcessId) -> Option<&Process> {
        self.processes.get(&id).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, id: ProcessId) -> Option<&mut Process> {
        self.processes.get_mut(&id).map(Box::as_mut)
    }

    pub fn get_live(&self, id: ProcessId) -> Option<&Process> {
        self.get(id).filter(|process| !process.exited)
    }

    /// Alive, and not known to be dying.
    pub fn is_well(&self, id: ProcessId) -> bool {
        self.get(id).is_some_and(|process| process.end.is_none())
    }

    pub fn live_with_pid(&self, pid: u32) -> Option<ProcessId> {
        self.processes
            .range(ProcessId { pid, start_ticks: 0 }..=ProcessId { pid, start_ticks: u64::MAX })
            .find_map(if_live)
            .map(|(id, _)| id)
    }

    /// In order of pid.
    pub fn live(&self) -> impl Iterator<Item = (ProcessId, &Process)> {
        self.processes.iter().filter_map(if_live)
    }

    pub fn live_count(&self) -> usize {
        self.live
    }

    pub fn size(&self) -> usize {
        self.processes.len()
    }

    pub fn children(&self, id: ProcessId) -> impl Iterator<Item = ProcessId> {
        self.lineage.range((id, ProcessId::MIN)..=(id, ProcessId::MAX)).map(|pair| pair.1)
    }

    /// Nearest first, the dead included.
    pub fn ancestors(&self, id: ProcessId) -> impl Iterator<Item = ProcessId> {
        let creator_of = |id: &ProcessId| self.get(*id)?.creator;
        std::iter::successors(creator_of(&id), creator_of)
    }

    /// Descendants, parents first and the dead included, without going into or below those that `enter` refuses.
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

    /// False if the table is full.
    pub fn insert(&mut self, id: ProcessId, mut process: Process) -> bool {
        if self.live >= MAX_LIVE {
            return false;
        }
        // A pid can be reused within one clock tick.
        self.splice_out(id);
        let creator = process.creator.take();
        self.processes.insert(id, Box::new(process));
        self.live += 1;
        if let Some(creator) = creator.filter(|creator| *creator != id) {
            self.link(creator, id);
        }
        true
    }

    /// Gives a creator to a process that has none, unless that would close a loop.
    pub fn supply_creator(&mut self, id: ProcessId, creator: ProcessId) {
        let has_none = self.get(id).is_some_and(|process| process.creator.is_none());
        let loops = creator == id
            || (self.children(id).next().is_some() && self.ancestors(creator).any(|ancestor| ancestor == id));
        if has_none && !loops {
            self.link(creator, id);
        }
    }

    fn link(&mut self, creator: ProcessId, id: ProcessId) {
        if self.processes.contains_key(&creator)
            && let Some(process) = self.get_mut(id)
        {
            process.creator = Some(creator);
            self.lineage.insert((creator, id));
        }
    }

    pub fn mark_exited(&mut self, id: ProcessId) {
        let Some(process) = self.get_mut(id).filter(|process| !process.exited) else { return };
        process.exited = true;
        self.live -= 1;
        let mut next = Some(id);
        while let Some(id) = next
            && self.get_live(id).is_none()
            && self.children(id).next().is_none()
        {
            next = self.splice_out(id);
        }
        if self.size() - self.live > 2 * self.dead_after_compaction + DEAD_SLACK {
            self.compact();
        }
    }

    /// Removes a process, hands its children to its creator, and returns that creator.
    fn splice_out(&mut self, id: ProcessId) -> Option<ProcessId> {
        let process = self.processes.remove(&id)?;
        self.live -= usize::from(!process.exited);
        if let Some(creator) = process.creator {
            self.lineage.remove(&(creator, id));
        }
        for child in self.children(id).collect::<Vec<ProcessId>>() {
            self.lineage.remove(&(id, child));
            self.lineage.extend(process.creator.map(|creator| (creator, child)));
            if let Some(child) = self.get_mut(child) {
                child.creator = process.creator;
                child.spliced = true;
            }
        }
        process.creator
    }

    /// A process that forks and exits without end would otherwise leave a line of dead creators without end.
    fn compact(&mut self) {
        let mut near_the_living = HashSet::new();
        for (id, _) in self.live() {
            let dead = self.ancestors(id).take_while(|ancestor| self.get_live(*ancestor).is_none());
            near_the_living.extend(dead.take(DEAD_GENERATIONS));
        }
        let far: Vec<ProcessId> = (self.processes.keys().copied())
            .filter(|id| self.get_live(*id).is_none() && !near_the_living.contains(id))
            .collect();
        for id in far {
            self.splice_out(id);
        }
        self.dead_after_compaction = self.size() - self.live;
    }

    pub fn party(&self, id: ProcessId) -> Party {
        Party::new(id, &self.get(id).map(Process::command).unwrap_or_default())
    }

    pub fn subject(&self, id: ProcessId) -> Option<Subject> {
        let process = self.get(id)?;
        Some(Subject {
            id,
            parent_pid: process.context.parent_pid,
            creator: process.creator.filter(|_| process.seen_born && !process.spliced),
            uid: process.context.uid,
            command: process.command(),
            cgroup_id: Some(process.context.cgroup_id).filter(|id| *id != 0),
            placement: None,
        })
    }
}

fn if_live<'a>((id, process): (&ProcessId, &'a impl AsRef<Process>)) -> Option<(ProcessId, &'a Process)> {
    (!process.as_ref().exited).then_some((*id, process.as_ref()))
}
