//! The one way to do whatever may be slow: as a job on a worker thread, with a deadline on each read that can hang.
//!
//! A process's arguments may be paged from a dead mount, and a profile may be on one. Such a read cannot be cancelled.
//! So a job makes it inside [`with_deadline`], and when the deadline passes its thread is left behind and the job runs
//! again on another. This time that read fails at once, and the job handles the error like any other.

mod deadline;
mod sharing;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

pub use self::deadline::{Read, Resource, with_deadline};
pub use self::sharing::{Searches, Share};
use crate::sync::{give_up_raised_priority, lock, spawn, wait_while};

/// How often [`Workers::supervise`] has to be called while there is work. A job that is older holds up no other.
const TICK: Duration = Duration::from_millis(25);
/// A longer pause between two calls means that the whole daemon was stopped or starved, which is no read's fault.
const LONGEST_TICK: Duration = Duration::from_millis(100);
/// For each user. In any other lane one job is busy at a time, since more would only take cores from the host.
const MAX_BUSY_INSPECTIONS: usize = 4;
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
    Look,
    Examine,
    Remove(u32),
    /// Only the newest of those that wait is done. It has no deadline, since a later write must not overtake it.
    Ledger,
}

#[derive(Clone)]
struct Job {
    lane: Lane,
    is_urgent: bool,
    run: Arc<dyn Fn() + Send + Sync>,
    /// What its earlier runs hung on.
    refused: Vec<Read>,
}

struct Running {
    job: Job,
    age: Duration,
    /// Outermost first.
    reads: Vec<Read>,
    /// For another job to finish this read.
    waits_for: Option<Resource>,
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
    idle_threads: usize,
}

#[derive(Default)]
struct Shared {
    /// Its threads give up the loop's raised priority.
    is_background: bool,
    state: Mutex<State>,
    has_work: Condvar,
    read_ended: Condvar,
}

/// The loop's side of one set of threads.
#[derive(Default)]
struct Pool {
    shared: Arc<Shared>,
    unsent: Vec<Job>,
    /// As of the last time that the loop had the lock.
    hung: BTreeSet<Read>,
    has_jobs: bool,
}

pub struct Workers {
    /// For what a verdict waits for, and for the rest.
    pools: [Pool; 2],
    last_tick: Option<Instant>,
}

impl Default for Workers {
    fn default() -> Workers {
        let background =
            Pool { shared: Arc::new(Shared { is_background: true, ..Shared::default() }), ..Pool::default() };
        Workers { pools: [Pool::default(), background], last_tick: None }
    }
}

impl Workers {
    /// `work` may run more than once, and `deliver` gets the result of the last run.
    pub fn submit<T>(
        &mut self,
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
        let pool = &mut self.pools[usize::from(!matches!(lane, Lane::Sweep | Lane::Inspect(_)))];
        pool.unsent.push(Job { lane, is_urgent, run, refused: Vec::new() });
        pool.update(None);
    }

    pub fn inspections_waiting(&self, uid: u32) -> usize {
        let state = lock(&self.pools[0].shared.state);
        state.queues.get(&Lane::Inspect(uid)).map_or(0, |[urgent, others]| urgent.len() + others.len())
    }

    /// The reads that have passed their deadline and have still not answered.
    pub fn hung(&self) -> BTreeSet<Read> {
        self.pools.iter().flat_map(|pool| &pool.hung).cloned().collect()
    }

    /// How soon `supervise` has to be called.
    pub fn next_tick(&self) -> Option<Duration> {
        self.pools.iter().any(|pool| pool.has_jobs).then_some(TICK)
    }

    /// Returns the reads that newly hang, each with the process that it was for.
    pub fn supervise(&mut self, now: Instant) -> Vec<(Read, Option<u32>)> {
        let elapsed = self.last_tick.replace(now).map_or(Duration::ZERO, |last| (now - last).min(LONGEST_TICK));
        let mut known = self.hung();
        let timed_out = self.pools.iter_mut().flat_map(|pool| pool.update(Some(elapsed)));
        timed_out.filter(|(read, _)| known.insert(read.clone())).collect()
    }
}

impl Pool {
    /// Hands over the new jobs, lets the time count that has `elapsed`, and finds a thread for each job that may begin.
    fn update(&mut self, elapsed: Option<Duration>) -> Vec<(Read, Option<u32>)> {
        self.has_jobs = true;
        // A background thread can be off its core for a long time with the lock held, and the loop must not wait for it.
        let state =
            if self.shared.is_background { self.shared.state.try_lock().ok() } else { Some(lock(&self.shared.state)) };
        let Some(mut state) = state else { return Vec::new() };
        for job in self.unsent.drain(..) {
            let queue = &mut state.queues.entry(job.lane).or_default()[usize::from(!job.is_urgent)];
            queue.retain(|_| job.lane != Lane::Ledger);
            queue.push_back(job);
        }
        let timed_out = elapsed.map(|elapsed| state.pass(elapsed)).unwrap_or_default();
        if !timed_out.is_empty() {
            self.shared.read_ended.notify_all();
        }
        // A host that leaks browsers can run out of pids, so a thread may start only at a later tick.
        let wanted = state.ready_lanes().count();
        for _ in state.idle_threads..wanted {
            let shared = Arc::clone(&self.shared);
            state.idle_threads += usize::from(spawn(THREAD_NAME, move || work(&shared)).is_ok());
        }
        self.hung = state.hung.values().cloned().collect();
        self.has_jobs = !state.running.is_empty() || !state.queues.is_empty();
        drop(state);
        for _ in 0..wanted {
            self.shared.has_work.notify_one();
        }
        timed_out
    }
}

impl State {
    /// Leaves behind each thread whose read has passed its deadline, and puts its job first in line.
    fn pass(&mut self, elapsed: Duration) -> Vec<(Read, Option<u32>)> {
        let mut timed_out = Vec::new();
        self.running.retain(|serial, running| {
            let stalled = running.stalled.map_or(Duration::ZERO, |so_far| so_far + elapsed);
            running.stalled = Some(stalled);
            running.age += elapsed;
            let read =
                running.reads.last().filter(|read| running.waits_for.is_none() && stalled >= read.resource.limit());
            let Some(read) = read else { return true };
            let mut job = running.job.clone();
            job.refused.push(read.clone());
            self.queues.entry(job.lane).or_default()[0].push_front(job);
            self.hung.insert(*serial, read.clone());
            timed_out.push((read.clone(), running.reads.iter().rev().find_map(|it| it.resource.pid())));
            false
        });
        timed_out
    }

    /// Those whose next job may begin now.
    fn ready_lanes(&self) -> impl Iterator<Item = Lane> {
        let is_ready = move |lane: &Lane| {
            let mut running = self.running.values().filter(|it| it.job.lane == *lane);
            // One that is stuck on a mount uses no processor, and does not count as busy. One that waits for a search
            // does, or a slow search would draw all of one user's jobs into the pool.
            let is_stuck = |it: &Running| {
                it.waits_for.as_ref().is_some_and(|resource| *resource != Resource::Search)
                    || (it.stalled >= Some(TICK) && it.reads.last().is_some_and(|read| !read.resource.is_whole_job()))
            };
            let most = if matches!(lane, Lane::Inspect(_)) { MAX_BUSY_INSPECTIONS } else { 1 };
            running.clone().filter(|it| !is_stuck(it)).count() < most && running.all(|it| it.age >= TICK)
        };
        let lanes = self.queues.keys().copied().filter(is_ready);
        lanes.take(MAX_RUNNING.saturating_sub(self.running.len()))
    }

    fn begin_next(&mut self) -> Option<(u64, Job)> {
        let lane = self.ready_lanes().next()?;
        let job = self.queues.get_mut(&lane)?.iter_mut().find_map(VecDeque::pop_front)?;
        self.queues.retain(|_, queues| queues.iter().any(|queue| !queue.is_empty()));
        self.last_serial += 1;
        let running =
            Running { job: job.clone(), age: Duration::ZERO, reads: Vec::new(), waits_for: None, stalled: None };
        self.running.insert(self.last_serial, running);
        Some((self.last_serial, job))
    }
}

fn work(shared: &Arc<Shared>) {
    if shared.is_background {
        give_up_raised_priority();
    }
    let mut state = lock(&shared.state);
    loop {
        state = wait_while(&shared.has_work, state, Some(IDLE_LIMIT), |it| it.ready_lanes().next().is_none());
        state.idle_threads -= 1;
        let Some((serial, job)) = state.begin_next() else { return };
        drop(state);
        deadline::enter_job(shared, serial);
        (job.run)();
        drop(job);
        state = lock(&shared.state);
        state.running.remove(&serial);
        state.idle_threads += 1;
    }
}
