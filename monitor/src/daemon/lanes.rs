//! Threads for whatever may be slow. A job that hangs holds up only its own lane, and never the loop.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use crate::report::sync::{lock, spawn, wait_while};

const IDLE_LIMIT: Duration = Duration::from_mins(10);
/// Beyond this many lanes at work, further users share one.
const MAX_LANES: usize = 256;
const SHARED: u32 = u32::MAX;

pub type Job = Box<dyn FnOnce() + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    Sweep,
    Survey,
    Ledger,
    /// By uid.
    Inspect(u32),
    Remove(u32),
}

impl Lane {
    fn name(self) -> &'static str {
        match self {
            Lane::Sweep => "sweep",
            Lane::Survey => "survey",
            Lane::Ledger => "ledger",
            Lane::Inspect(_) => "inspect",
            Lane::Remove(_) => "remove",
        }
    }
}

#[derive(Default)]
struct Queue {
    urgent: VecDeque<Job>,
    ordinary: VecDeque<Job>,
    has_thread: bool,
    is_working: bool,
}

#[derive(Default)]
pub struct Lanes {
    lanes: HashMap<Lane, Arc<(Mutex<Queue>, Condvar)>>,
    lacks_a_thread: bool,
}

impl Lanes {
    /// The lane that a job for this one goes to.
    pub fn assign(&mut self, lane: Lane) -> Lane {
        if self.lanes.len() >= MAX_LANES {
            self.lanes.retain(|_, shared| {
                let queue = lock(&shared.0);
                queue.has_thread || !queue.urgent.is_empty() || !queue.ordinary.is_empty()
            });
        }
        match lane {
            _ if self.lanes.len() < MAX_LANES || self.lanes.contains_key(&lane) => lane,
            Lane::Inspect(1..) => Lane::Inspect(SHARED),
            Lane::Remove(1..) => Lane::Remove(SHARED),
            _ => lane,
        }
    }

    pub fn submit(&mut self, lane: Lane, urgent: bool, job: Job) {
        let shared = self.lanes.entry(lane).or_default();
        let mut queue = lock(&shared.0);
        if urgent { &mut queue.urgent } else { &mut queue.ordinary }.push_back(job);
        drop(queue);
        self.lacks_a_thread |= !start(lane, shared);
    }

    /// Drops the jobs that have not begun.
    pub fn discard(&mut self, lane: Lane) {
        self.lanes.get(&lane).into_iter().for_each(|shared| lock(&shared.0).ordinary.clear());
    }

    pub fn backlog(&self, lane: Lane) -> usize {
        self.lanes.get(&lane).map_or(0, |shared| {
            let queue = lock(&shared.0);
            queue.urgent.len() + queue.ordinary.len() + usize::from(queue.is_working)
        })
    }

    /// A host that leaks browsers can run out of pids, so a thread may start only at a later try.
    pub fn retry(&mut self) {
        if std::mem::take(&mut self.lacks_a_thread) {
            for (lane, shared) in &self.lanes {
                self.lacks_a_thread |= !start(*lane, shared);
            }
        }
    }
}

/// False if there is work and no thread for it.
fn start(lane: Lane, shared: &Arc<(Mutex<Queue>, Condvar)>) -> bool {
    let mut queue = lock(&shared.0);
    if queue.urgent.is_empty() && queue.ordinary.is_empty() {
        return true;
    }
    if !queue.has_thread {
        let own = Arc::clone(shared);
        queue.has_thread = spawn(lane.name(), move || work(lane, &own.0, &own.1)).is_ok();
    }
    let has_thread = queue.has_thread;
    drop(queue);
    shared.1.notify_one();
    has_thread
}

fn work(lane: Lane, queue: &Mutex<Queue>, changed: &Condvar) {
    // Only what a verdict waits for keeps the loop's raised priority.
    if !matches!(lane, Lane::Sweep | Lane::Inspect(_))
        && rustix::process::getpriority_process(None).is_ok_and(|nice| nice < 0)
    {
        let _ = rustix::process::setpriority_process(None, 0);
    }
    loop {
        let mut waiting = lock(queue);
        waiting.is_working = false;
        waiting = wait_while(changed, waiting, Some(IDLE_LIMIT), |it| it.urgent.is_empty() && it.ordinary.is_empty());
        let Some(job) = waiting.urgent.pop_front().or_else(|| waiting.ordinary.pop_front()) else {
            waiting.has_thread = false;
            return;
        };
        waiting.is_working = true;
        drop(waiting);
        job();
    }
}
