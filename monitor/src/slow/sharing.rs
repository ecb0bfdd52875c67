//! Lets one search of every process serve each job that was asked for before it began.
//!
//! A search takes as long as the host has descriptors, so one for each of hundreds of deaths would be quadratic.

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use monitor_core::domain::Moment;

use crate::clock;
use crate::slow::deadline::was_left_behind;
use crate::slow::{Resource, with_deadline};
use crate::sync::lock;

/// A result is used for as long again as its search took, so that repeating it costs no more than the work that it has
/// served. This is the most that it is used for.
const LONGEST_USE: Duration = Duration::from_secs(1);

/// The loop's side. `Wanted` is what a job will look for, and `Found` is what a search leaves for the other jobs.
pub struct Searches<Wanted, Found> {
    last_serial: u64,
    /// A channel, since the loop must not wait for a lock that a background thread can hold.
    announce: Sender<(u64, Wanted)>,
    state: Arc<Mutex<State<Wanted, Found>>>,
}

/// One job's part in the searches, until it is dropped.
pub struct Share<Wanted, Found> {
    serial: u64,
    state: Arc<Mutex<State<Wanted, Found>>>,
}

struct State<Wanted, Found> {
    announced: Receiver<(u64, Wanted)>,
    /// By serial.
    waiting: BTreeMap<u64, Wanted>,
    latest: Option<Finished<Found>>,
    shortest_use: Duration,
}

struct Finished<Found> {
    /// The last job that had been asked for when it began.
    last_served: u64,
    usable_until: Moment,
    found: Arc<Found>,
}

impl<Wanted, Found> Searches<Wanted, Found> {
    /// Even the result of a quicker search is used for `shortest_use`.
    pub fn new(shortest_use: Duration) -> Self {
        let (announce, announced) = channel();
        let state = State { announced, waiting: BTreeMap::new(), latest: None, shortest_use };
        Searches { last_serial: 0, announce, state: Arc::new(Mutex::new(state)) }
    }

    pub fn join(&mut self, wanted: Wanted) -> Share<Wanted, Found> {
        self.last_serial += 1;
        drop(self.announce.send((self.last_serial, wanted)));
        Share { serial: self.last_serial, state: Arc::clone(&self.state) }
    }
}

impl<Wanted, Found> Share<Wanted, Found> {
    /// Takes its answer from the latest search, if that serves this job and `answer_from` finds it enough. Otherwise
    /// it makes a `search` of its own, which is told what all the waiting jobs want.
    pub fn answer<T>(
        &self,
        answer_from: impl Fn(&Found) -> io::Result<Option<T>>,
        search: impl FnOnce(Vec<Wanted>) -> io::Result<(T, Found)>,
    ) -> io::Result<T>
    where
        Wanted: Clone,
    {
        let from_latest = || self.latest().map_or(Ok(None), |found| answer_from(&found));
        if let Some(answer) = from_latest()? {
            return Ok(answer);
        }
        with_deadline(0, Resource::Search, || {
            // It may have waited here for another job's search.
            if let Some(answer) = from_latest()? {
                return Ok(answer);
            }
            let state = self.current_state();
            let last_served = state.waiting.last_key_value().map_or(0, |(serial, _)| *serial);
            let wanted = state.waiting.values().cloned().collect();
            drop(state);
            let began = clock::now();
            let (answer, found) = search(wanted)?;
            let (ended, is_left_behind) = (clock::now(), was_left_behind());
            let mut state = lock(&self.state);
            let usable_until = ended + ended.since(began).max(state.shortest_use).min(LONGEST_USE);
            // A search that hung is out of date, though it has only just ended.
            if !is_left_behind {
                state.latest = Some(Finished { last_served, usable_until, found: Arc::new(found) });
            }
            Ok(answer)
        })
    }

    fn latest(&self) -> Option<Arc<Found>> {
        let state = lock(&self.state);
        let latest = state.latest.as_ref()?;
        (self.serial <= latest.last_served && clock::now() <= latest.usable_until).then(|| Arc::clone(&latest.found))
    }

    fn current_state(&self) -> MutexGuard<'_, State<Wanted, Found>> {
        let mut state = lock(&self.state);
        let State { announced, waiting, .. } = &mut *state;
        waiting.extend(announced.try_iter());
        state
    }
}

impl<Wanted, Found> Drop for Share<Wanted, Found> {
    fn drop(&mut self) {
        let mut state = self.current_state();
        state.waiting.remove(&self.serial);
        let first_waiting = state.waiting.keys().next().copied();
        state.latest.take_if(|latest| first_waiting.is_none_or(|serial| serial > latest.last_served));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Names = Vec<&'static str>;

    /// What was searched for, and whether this job made the search.
    fn ask(share: &Share<&'static str, Names>, needs: &str) -> (Names, bool) {
        let from_earlier = |names: &Names| Ok(names.contains(&needs).then(|| (names.clone(), false)));
        share.answer(from_earlier, |names| Ok(((names.clone(), true), names))).unwrap()
    }

    fn keep_usable(share: &Share<&'static str, Names>) {
        lock(&share.state).latest.as_mut().unwrap().usable_until = Moment(u64::MAX);
    }

    #[test]
    fn a_search_serves_the_jobs_from_before_it_began_and_none_from_during_it() {
        let mut searches = Searches::new(Duration::ZERO);
        let (first, second, mut late) = (searches.join("a"), searches.join("b"), None);
        let search = |names| {
            late = Some(searches.join("c"));
            Ok(((), names))
        };
        first.answer(|_| Ok(None), search).unwrap();
        keep_usable(&first);
        drop(first);
        assert_eq!(ask(&second, "b"), (vec!["a", "b"], false));
        assert_eq!(ask(&late.unwrap(), "b"), (vec!["b", "c"], true));
    }

    #[test]
    fn a_job_searches_again_if_the_result_is_not_enough_or_too_old() {
        let mut searches = Searches::new(Duration::from_hours(1));
        let [first, second] = ["a", "b"].map(|name| searches.join(name));
        assert!(ask(&first, "a").1);
        let usable_until = lock(&first.state).latest.as_ref().unwrap().usable_until;
        assert!(usable_until <= clock::now() + LONGEST_USE);
        keep_usable(&first);
        assert!(!ask(&second, "b").1);
        assert!(ask(&second, "another").1);
        lock(&first.state).latest.as_mut().unwrap().usable_until = Moment(0);
        assert!(ask(&second, "b").1);
    }

    #[test]
    fn a_failed_search_serves_nobody_and_a_result_is_freed_with_its_last_job() {
        let mut searches = Searches::new(Duration::ZERO);
        let [first, second] = ["a", "b"].map(|name| searches.join(name));
        assert!(first.answer::<()>(|_| Ok(None), |_| Err(io::ErrorKind::Other.into())).is_err());
        assert!(ask(&second, "b").1);
        let _later = searches.join("c");
        drop(first);
        assert!(lock(&searches.state).latest.is_some());
        drop(second);
        assert!(lock(&searches.state).latest.is_none());
    }
}
