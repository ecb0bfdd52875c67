//! A made-up kernel: processes, a ring buffer that can lose records, and procfs.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::model::catalogue::{Catalogue, Globs};
use crate::model::identity::{Moment, ProcessId};
use crate::model::image::{Classifier, Image};
use crate::model::observation::{Context, Observation, Sender, Sighting, Snapshot};
use crate::model::program::Program;

pub const KILLED: u16 = 9;
pub const FAILED: u16 = 1 << 8;
pub const THROWAWAY: &str = "chromium --headless --user-data-dir=/tmp/puppeteer_dev_chrome_profile-1";

pub fn classifier(headless_server: bool) -> Classifier {
    let catalogue = Catalogue::built_in_plus(Catalogue::default());
    Classifier { catalogue, protect: Globs::of(&["precious"]), headless_server }
}

/// Leading `NAME=value` words are the environment.
pub fn image(classifier: &Classifier, line: &str) -> Arc<Image> {
    let words: Vec<&str> = line.split(' ').collect();
    let (environment, words) = words.split_at(words.iter().take_while(|word| word.contains('=')).count());
    let executable = if words[0].starts_with('/') { words[0].to_owned() } else { format!("/usr/bin/{}", words[0]) };
    let args = words.join("\0") + "\0";
    let program = Program { executable: executable.as_bytes(), args: args.as_bytes(), args_cut: false };
    Arc::new(classifier.classify(program, || environment.join("\0").into_bytes()))
}

pub struct Task {
    pub creator: Option<ProcessId>,
    pub parent: Option<ProcessId>,
    pub image: Arc<Image>,
    /// Set once it is bound to end, which can be before it has.
    pub status: Option<u16>,
}

pub struct World {
    pub now: Moment,
    /// The dead too.
    pub tasks: BTreeMap<ProcessId, Task>,
    pub live: BTreeMap<u32, ProcessId>,
    pub init: ProcessId,
    pub ring: VecDeque<(Moment, Observation)>,
    /// Records are dropped while this is set.
    pub is_full: bool,
    /// Of every process.
    pub session: u32,
    pid_max: u32,
    last_pid: u32,
}

impl World {
    pub fn new(init_image: Arc<Image>, pid_max: u32) -> World {
        let init = ProcessId { pid: 1, start_ticks: 1 };
        let task = Task { creator: None, parent: None, image: init_image, status: None };
        let (tasks, live) = ([(init, task)].into(), [(1, init)].into());
        World {
            now: Moment(1 << 30),
            tasks,
            live,
            init,
            ring: VecDeque::new(),
            is_full: false,
            session: 1,
            pid_max,
            last_pid: 1,
        }
    }

    pub fn pass(&mut self, span: Duration) {
        self.now = self.now + span;
    }

    pub fn is_alive(&self, id: ProcessId) -> bool {
        self.live.get(&id.pid) == Some(&id)
    }

    pub fn is_well(&self, id: ProcessId) -> bool {
        self.tasks[&id].status.is_none()
    }

    pub fn record(&mut self, observation: Observation) {
        self.pass(Duration::from_micros(1));
        self.ring.push_back((self.now, if self.is_full { Observation::Lost(1) } else { observation }));
    }

    fn context(&self, id: ProcessId) -> Context {
        Context { parent_pid: self.tasks[&id].parent.map_or(0, |parent| parent.pid), uid: 1000, cgroup_id: 1 }
    }

    /// None if no pid is free.
    pub fn fork(&mut self, creator: ProcessId) -> Option<ProcessId> {
        let ids = (self.last_pid + 1..self.pid_max).chain(2..self.last_pid);
        let mut ids = ids.map(|pid| ProcessId::from_boot_nanos(pid, self.now.0));
        let child = ids.find(|id| !self.live.contains_key(&id.pid) && !self.tasks.contains_key(id))?;
        let image = Arc::clone(&self.tasks[&creator].image);
        self.tasks.insert(child, Task { creator: Some(creator), parent: Some(creator), image, status: None });
        self.live.insert(child.pid, child);
        self.last_pid = child.pid;
        self.record(Observation::Forked { child, creator: Some(creator), context: self.context(child) });
        Some(child)
    }

    pub fn exec(&mut self, id: ProcessId, image: &Arc<Image>) {
        self.tasks.get_mut(&id).unwrap().image = Arc::clone(image);
        let (parent, context) = (self.tasks[&id].parent, self.context(id));
        self.record(Observation::Executed { id, parent, context, image: Arc::clone(image), command: None });
    }

    /// It stays in procfs until `exit`.
    pub fn kill(&mut self, target: ProcessId, sender: ProcessId) {
        if self.is_well(target) {
            self.tasks.get_mut(&target).unwrap().status = Some(KILLED);
            self.record(Observation::Signalled { target, signal: 9, sender: Sender::Process(sender), fatal: true });
        }
    }

    pub fn exit(&mut self, id: ProcessId, status: u16) {
        let status = *self.tasks.get_mut(&id).unwrap().status.get_or_insert(status);
        self.live.remove(&id.pid);
        self.record(Observation::Exited { id, status: Some(status), context: Some(self.context(id)) });
        for child in self.live.values() {
            let task = self.tasks.get_mut(child).unwrap();
            if task.parent == Some(id) {
                task.parent = Some(self.init);
            }
        }
    }

    pub fn finish_the_dying(&mut self) {
        for id in self.live.values().copied().filter(|&id| !self.is_well(id)).collect::<Vec<_>>() {
            self.exit(id, KILLED);
        }
    }

    pub fn snapshot(&mut self) -> Snapshot {
        self.pass(Duration::from_micros(1));
        let sight = |&id: &ProcessId| Sighting {
            id,
            parent_pid: self.context(id).parent_pid,
            session: self.session,
            uid: 1000,
            image: Some(Arc::clone(&self.tasks[&id].image)),
            exiting: false,
            unresponsive: false,
        };
        Snapshot { began: self.now, processes: self.live.values().map(sight).collect() }
    }
}
