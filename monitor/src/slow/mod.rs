//! The one way to do whatever may be slow: as a job on a worker thread, with a deadline on each read that can hang.
//!
//! A process's arguments may be paged from a dead mount, and a profile may be on one. Such a read cannot be cancelled.
//! So a job makes it inside [`with_deadline`], and when the deadline passes its thread is left behind and the job runs
//! again on another. This time that read fails at once, and the job handles the error like any other.

mod deadline;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use rustix::process::{getpriority_process, setpriority_process};

pub use self::deadline::{Read, Resource, with_deadline};
use crate::report::sync::{lock, spawn, wait_while};

/// How often [`Workers::supervise`] has to be called while there is work. A job that is older holds up no other.
const TICK: Duration = Duration::from_millis(25);
/// A longer pause between two calls means that the whole daemon was stopped or starved, which is no read's fault.
const LONGEST_TICK: Duration = Duration::from_millis(100);
const MAX_BUSY_PER_LANE: usize = 4;
const MAX_RUNNING: usize = 256;
const IDLE_LIMIT: Duration = Duration::from_mins(10);
pub const THREAD_NAME: &str = "worker";

/// Jobs in one lane begin in order, and one at a time for as long as they are quick.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// By uid.
    Inspect(u32),
    Sweep,
    Check,
    Remove(u32),
    /// Never two at a time, and only the newest of those that wait.
    Ledger,
}

impl Lane {
    /// Only what a verdict waits for keeps the loop's raised priority, so there are two sets of threads.
    fn thread_set(self) -> usize {
        usize::from(!matches!(self, Lane::Sweep | Lane::Inspect(_)))
    }
}

#[derive(Clone)]
struct Job {
    lane: Lane,
    run: Arc<dyn Fn() + Send + Sync>,
    /// What its earlier runs hung on.
    refused: Vec<Read>,
}

struct Running {
    job: Job,
    age: Duration,
    /// Outermost first.
    reads: Vec<Read>,
    /// For another job to finish the same read.
    is_waiting: bool,
    /// Since it last began or ended a read. None until the next tick.
    stalled: Option<Duration>,
}

#[derive(Default)]
struct State {
    /// The urgent, and the others.
    queues: BTreeMap<Lane, [VecDeque<Job>; 2]>,
    /// By serial, as is `hung`.
    running: BTreeMap<u64, Running>,
    hung: BTreeMap<u64, Read>,
    last_serial: u64,
    idle_threads: [usize; 2],
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_work: [Condvar; 2],
    read_ended: Condvar,
}

#[derive(Default)]
pub struct Workers {
    shared: Arc<Shared>,
    last_tick: Option<Instant>,
}

impl Workers {
    /// `work` may run more than once, and `deliver` gets the result of the last run.
    pub fn submit<T>(
        &self,
        lane: Lane,
        is_urgent: bool,
        work: impl Fn() -> T + Send + Sync + 'static,
        deliver: impl Fn(T) + Send + Sync + 'static,
    ) {
        let run = Arc::new(move || {
            let result = work();
            if !deadline::was_left_behind() {
                deliver(result);
            }
        });
        let mut state = lock(&self.shared.state);
        let queue = &mut state.queues.entry(lane).or_default()[usize::from(!is_urgent)];
        queue.retain(|_| lane != Lane::Ledger);
        queue.push_back(Job { lane, run, refused: Vec::new() });
        drop(state);
        self.find_threads();
    }

    pub fn backlog(&self, lane: Lane) -> usize {
        lock(&self.shared.state).queues.get(&lane).map_or(0, |[urgent, others]| urgent.len() + others.len())
    }

    /// The reads that have passed their deadline and have still not answered.
    pub fn hung(&self) -> BTreeSet<Read> {
        lock(&self.shared.state).hung.values().cloned().collect()
    }

    /// How soon `supervise` has to be called.
    pub fn next_tick(&self) -> Option<Duration> {
        let state = lock(&self.shared.state);
        (!state.running.is_empty() || !state.queues.is_empty()).then_some(TICK)
    }

    /// Returns the reads whose deadline has passed since the last call, each with the process that it was for.
    pub fn supervise(&mut self, now: Instant) -> Vec<(Read, Option<u32>)> {
        let elapsed = self.last_tick.replace(now).map_or(Duration::ZERO, |last| (now - last).min(LONGEST_TICK));
        let mut guard = lock(&self.shared.state);
        let state = &mut *guard;
        let mut timed_out = Vec::new();
        state.running.retain(|serial, running| {
            let stalled = running.stalled.map_or(Duration::ZERO, |so_far| so_far + elapsed);
            running.stalled = Some(stalled);
            running.age += elapsed;
            let Some(read) =
                running.reads.last().filter(|read| !running.is_waiting && stalled >= read.resource.limit())
            else {
                return true;
            };
            let mut job = running.job.clone();
            job.refused.push(read.clone());
            state.queues.entry(job.lane).or_default()[0].push_front(job);
            if !state.hung.values().any(|known| known == read) {
                timed_out.push((read.clone(), running.reads.iter().rev().find_map(|it| it.resource.pid())));
            }
            state.hung.insert(*serial, read.clone());
            self.shared.read_ended.notify_all();
            false
        });
        drop(guard);
        self.find_threads();
        timed_out
    }

    /// A host that leaks browsers can run out of pids, so a thread may start only at a later tick.
    fn find_threads(&self) {
        for set in 0..2 {
            let mut state = lock(&self.shared.state);
            let wanted = state.ready_lanes(set).count();
            for _ in state.idle_threads[set]..wanted {
                let shared = Arc::clone(&self.shared);
                state.idle_threads[set] += usize::from(spawn(THREAD_NAME, move || work(&shared, set)).is_ok());
            }
            drop(state);
            for _ in 0..wanted {
                self.shared.has_work[set].notify_one();
            }
        }
    }
}

impl State {
    /// Those whose next job may begin now.
    fn ready_lanes(&self, set: usize) -> impl Iterator<Item = Lane> {
        let is_ready = move |lane: &Lane| {
            let mut running = self.running.values().filter(|it| it.job.lane == *lane);
            // One that is stuck on a mount uses no processor, and does not count as busy.
            let is_stuck = |it: &Running| {
                it.is_waiting
                    || (it.stalled >= Some(TICK) && it.reads.last().is_some_and(|read| !read.resource.is_whole_job()))
            };
            running.clone().filter(|it| !is_stuck(it)).count() < MAX_BUSY_PER_LANE
                && running.all(|it| it.age >= TICK && *lane != Lane::Ledger)
        };
        let lanes = self.queues.keys().copied().filter(move |lane| lane.thread_set() == set).filter(is_ready);
        lanes.take(MAX_RUNNING.saturating_sub(self.running.len()))
    }

    fn begin_next(&mut self, set: usize) -> Option<(u64, Job)> {
        let lane = self.ready_lanes(set).next()?;
        let job = self.queues.get_mut(&lane)?.iter_mut().find_map(VecDeque::pop_front)?;
        self.queues.retain(|_, queues| queues.iter().any(|queue| !queue.is_empty()));
        self.last_serial += 1;
        let running =
            Running { job: job.clone(), age: Duration::ZERO, reads: Vec::new(), is_waiting: false, stalled: None };
        self.running.insert(self.last_serial, running);
        Some((self.last_serial, job))
    }
}

fn work(shared: &Arc<Shared>, set: usize) {
    if set == Lane::Check.thread_set() && getpriority_process(None).is_ok_and(|nice| nice < 0) {
        let _ = setpriority_process(None, 0);
    }
    let mut state = lock(&shared.state);
    loop {
        state = wait_while(&shared.has_work[set], state, Some(IDLE_LIMIT), |it| it.ready_lanes(set).next().is_none());
        state.idle_threads[set] -= 1;
        let Some((serial, job)) = state.begin_next(set) else { return };
        drop(state);
        deadline::enter_job(shared, serial);
        (job.run)();
        drop(job);
        state = lock(&shared.state);
        state.running.remove(&serial);
        state.idle_threads[set] += 1;
    }
}
