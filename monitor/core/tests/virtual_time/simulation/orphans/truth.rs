//! What each process really is, and which faults have touched it. Nothing here comes from the core.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use monitor_core::Policy;
use monitor_core::domain::{LeakClass, Moment, ProcessId};

use crate::runner::defaults;
use crate::simulation::Counts;
use crate::simulation::readings::Readings;
use crate::simulation::scopes::{Choices, Scopes, Settings};
use crate::world::{INIT, World};

pub const IDLE_AFTER: Duration = Duration::from_mins(2);
pub const COOKIE: &str = "RUNNER_TRACKING_ID";
pub const MARK: &str = "PROCWARDEN_KEEP";
pub const CHOICES: Choices = Choices { workloads: &["clangd", "ffmpeg"], settings };

/// No program here is a browser, so the limits must change nothing.
fn settings(random: &mut Rng) -> Settings {
    Settings {
        dry_run: random.u8(..10) == 0,
        also_reap: LeakClass::ALL.into_iter().filter(|_| random.u8(..3) > 0).collect(),
        max_idle: random.bool().then_some(Duration::from_secs(1)),
        max_memory: random.bool().then_some(0),
        ..Settings::default()
    }
}

pub fn policy(scopes: &Scopes) -> Policy {
    let rarely = Duration::from_mins(15);
    scopes.applied_to(Policy { check_every: rarely, reconcile_every: rarely, ..defaults() }, IDLE_AFTER)
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Part {
    /// Also init.
    #[default]
    Supervisor,
    Terminal,
    Harness,
    /// A client of servers, or the owner of a pool.
    Script,
    Wrapper,
    Server,
    Worker,
    Tracker,
    Tool,
    Precious,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HandOff {
    Nohup,
    Setsid,
    Daemon,
    Cookie,
}

#[derive(Clone, Default)]
pub struct Process {
    pub part: Part,
    pub born: Moment,
    pub hand_off: Option<HandOff>,
    /// Its fork or an exec was not recorded, or the daemon crashed before it could have saved what it had seen.
    pub was_missed: bool,
    /// The daemon has run undisturbed for some seconds of its life.
    pub is_settled: bool,
    /// Whenever it closed its pipes.
    pub closes: Vec<Moment>,
    pub signalled: Option<Moment>,
    /// When a dry run last pretended to signal it.
    pub condemned: Option<Moment>,
    /// What a condemned process starts joins it, and is looked at only once a reload has ended the dry run.
    pub last_reload_while_condemned: Moment,
    /// When it was last read for an examination.
    pub examined: Option<Moment>,
}

/// A child of init and all its descendants.
#[derive(Default)]
pub struct Family {
    /// When a history last did anything to one of them, or reloaded.
    pub changed: Moment,
    /// The last signal to any of them.
    pub signalled: Moment,
    /// The last moment at which records were lost or the daemon was down.
    pub missed: Option<Moment>,
    pub had_late_answer: bool,
    /// It changed within a minute of a late answer. A slow sweep puts the next one off, and looks may wait for that.
    pub may_have_waited: bool,
    /// It has moved, or what decides its scope could not be read at some time.
    pub had_unsure_scope: bool,
}

pub struct Truth {
    pub scopes: Scopes,
    /// They apply once the core has the reload.
    pub next_scopes: Option<Scopes>,
    pub readings: Readings,
    pub last_late_answer: Option<Moment>,
    pub processes: BTreeMap<ProcessId, Process>,
    pub families: BTreeMap<ProcessId, Family>,
    pub counts: Counts,
}

impl Family {
    pub fn is_undisturbed(&self) -> bool {
        self.missed.is_none() && !self.had_late_answer
    }
}

impl Truth {
    pub fn new(scopes: Scopes) -> Truth {
        Truth {
            scopes,
            next_scopes: None,
            readings: Readings::default(),
            last_late_answer: None,
            processes: [(INIT, Process::default())].into(),
            families: BTreeMap::new(),
            counts: Counts::new(),
        }
    }

    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    pub fn process(&mut self, id: ProcessId) -> &mut Process {
        self.processes.get_mut(&id).unwrap()
    }

    pub fn part(&self, id: ProcessId) -> Part {
        self.processes[&id].part
    }

    pub fn family(&self, world: &World, id: ProcessId) -> &Family {
        &self.families[&eldest(world, id)]
    }

    pub fn family_mut(&mut self, world: &World, id: ProcessId) -> &mut Family {
        self.families.entry(eldest(world, id)).or_default()
    }

    /// Its wrappers, nearest first, and then its owner.
    pub fn starters(&self, world: &World, id: ProcessId) -> Vec<ProcessId> {
        let wrappers = world.lineage(id).skip(1).take_while(|it| self.part(*it) == Part::Wrapper).count();
        world.lineage(id).skip(1).take(wrappers + 1).collect()
    }

    /// Nearest first.
    pub fn harnesses(&self, world: &World, id: ProcessId) -> Vec<ProcessId> {
        world.lineage(id).skip(1).filter(|it| self.part(*it) == Part::Harness).collect()
    }
}

pub fn eldest(world: &World, id: ProcessId) -> ProcessId {
    world.lineage(id).take_while(|it| *it != INIT).last().unwrap_or(INIT)
}

/// The process, its parent and so on, as far as they are its creators and still run.
pub fn parents(world: &World, id: ProcessId) -> impl Iterator<Item = ProcessId> {
    world.lineage(id).take_while(move |it| *it == id || (*it != INIT && world.is_running(*it)))
}

/// The process, its running children, and theirs.
pub fn subtree(world: &World, root: ProcessId) -> impl Iterator<Item = ProcessId> {
    world.live.values().copied().filter(move |id| world.is_running(*id) && parents(world, *id).any(|it| it == root))
}
