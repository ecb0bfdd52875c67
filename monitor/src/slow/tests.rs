//! The supervisor is given a time of the test's own, so no deadline is waited for.

use std::io::{self, ErrorKind};
use std::sync::mpsc::{Receiver, Sender, channel};

use super::*;

type Outcome = Result<&'static str, ErrorKind>;

struct Bench {
    workers: Workers,
    now: Instant,
    timed_out: Vec<(Read, Option<u32>)>,
}

impl Bench {
    fn new() -> Bench {
        Bench { workers: Workers::default(), now: Instant::now(), timed_out: Vec::new() }
    }

    /// An inspection that reads a folder until the returned sender is dropped.
    fn read(&mut self, uid: u32, pid: u32, path: &'static str) -> (Sender<()>, Receiver<Outcome>) {
        let ((release, released), (answer, answers)) = (channel::<()>(), channel());
        let released = Mutex::new(released);
        let work = move || {
            with_deadline(uid, Resource::Inspection(pid), || {
                with_deadline(uid, folder(path), || io::Result::Ok(lock(&released).recv().map_or(path, |()| path)))
            })
        };
        let deliver = move |result: io::Result<_>| answer.send(result.map_err(|error| error.kind())).unwrap();
        self.workers.submit(Lane::Inspect(uid), false, work, deliver);
        (release, answers)
    }

    fn tick(&mut self, span: Duration) {
        self.now += span;
        self.timed_out.extend(self.workers.supervise(self.now));
    }

    /// Lets real time pass, and none of the test's own.
    fn wait_until(&mut self, pool: usize, holds: impl Fn(&State) -> bool) {
        let began = Instant::now();
        while !holds(&lock(&self.workers.pools[pool].shared.state)) {
            assert!(began.elapsed() < Duration::from_mins(1));
            self.tick(Duration::ZERO);
            std::thread::yield_now();
        }
    }

    fn wait_until_stuck(&mut self, count: usize) {
        self.wait_until(0, |state| {
            state.running.values().filter(|it| it.waits_for.is_some() || it.reads.len() == 2).count() == count
        });
        self.tick(Duration::ZERO);
    }

    fn pass(&mut self, span: Duration) {
        (0..span.as_millis() / TICK.as_millis()).for_each(|_| self.tick(TICK));
    }

    fn hang(&mut self, uid: u32, pid: u32, path: &'static str) -> Sender<()> {
        let (release, answers) = self.read(uid, pid, path);
        self.wait_until_stuck(1);
        self.pass(folder(path).limit());
        assert_eq!(answer(&answers), Err(ErrorKind::TimedOut));
        release
    }

    fn read_at_once(&mut self, uid: u32, path: &'static str) -> Outcome {
        let (release, answers) = self.read(uid, 999, path);
        drop(release);
        answer(&answers)
    }
}

fn folder(path: &str) -> Resource {
    Resource::Folder { mount_namespace: 1, path: path.to_owned() }
}

fn answer(answers: &Receiver<Outcome>) -> Outcome {
    answers.recv_timeout(Duration::from_mins(1)).unwrap()
}

#[test]
fn a_hung_read_is_reported_and_refused_until_it_answers() {
    let mut bench = Bench::new();
    let release = bench.hang(7, 42, "/dead");
    let read = Read { uid: 7, resource: folder("/dead") };
    assert_eq!((&bench.timed_out, bench.workers.hung()), (&vec![(read.clone(), Some(42))], [read].into()));
    assert_eq!(bench.read_at_once(7, "/dead"), Err(ErrorKind::TimedOut));
    assert_eq!((bench.read_at_once(7, "/tmp"), bench.read_at_once(8, "/dead")), (Ok("/tmp"), Ok("/dead")));

    drop(release);
    bench.wait_until(0, |state| state.hung.is_empty());
    assert_eq!(bench.read_at_once(7, "/dead"), Ok("/dead"));
}

#[test]
fn many_jobs_on_one_dead_mount_take_one_thread_and_hold_up_no_other_job_of_that_user() {
    let mut bench = Bench::new();
    let stuck: Vec<_> = (0..10).map(|pid| bench.read(7, pid, "/dead")).collect();
    for count in 1..=stuck.len() {
        bench.wait_until_stuck(count);
        bench.tick(TICK);
    }
    assert_eq!(bench.read_at_once(7, "/tmp"), Ok("/tmp"));
    assert_eq!(bench.timed_out, []);

    bench.pass(Duration::from_secs(2));
    assert!(stuck.iter().all(|(_, answers)| answer(answers) == Err(ErrorKind::TimedOut)));
    assert_eq!(bench.workers.hung().len(), 1);
}

#[test]
fn a_user_can_hang_only_so_many_threads() {
    let mut bench = Bench::new();
    let _held: Vec<_> =
        ["/a", "/b", "/c", "/d"].into_iter().zip(1..).map(|(path, pid)| bench.hang(7, pid, path)).collect();
    assert_eq!((bench.read_at_once(7, "/tmp"), bench.read_at_once(8, "/tmp")), (Err(ErrorKind::TimedOut), Ok("/tmp")));
}

#[test]
fn a_pause_of_the_whole_daemon_times_nothing_out() {
    let mut bench = Bench::new();
    let (release, answers) = bench.read(7, 42, "/tmp");
    bench.wait_until_stuck(1);
    bench.tick(Duration::from_hours(1));
    drop(release);
    assert_eq!((answer(&answers), bench.timed_out), (Ok("/tmp"), vec![]));
}

#[test]
fn a_thread_that_was_left_behind_does_nothing_more_when_it_wakes() {
    let mut bench = Bench::new();
    let ((release, released), (note, notes)) = (channel::<()>(), channel());
    let released = Mutex::new(released);
    let work = move || {
        // As the search for a profile's users does, it passes over a read that fails.
        let _ = with_deadline(7, Resource::Memory(42), || Ok(lock(&released).recv()));
        note.send(with_deadline(7, Resource::Removal("/tmp/profile".to_owned()), || Ok(())).is_ok()).unwrap();
    };
    bench.workers.submit(Lane::Remove(7), false, work, |()| {});
    bench.wait_until(1, |state| state.running.values().any(|it| !it.reads.is_empty()));
    bench.tick(Duration::ZERO);
    bench.pass(Duration::from_secs(2));
    assert_eq!(notes.recv(), Ok(true));
    drop(release);
    assert_eq!(notes.recv(), Ok(false));
}

#[test]
fn an_inspection_does_not_wait_for_a_removal_in_the_same_folder_and_the_two_hang_as_one() {
    let mut bench = Bench::new();
    let (_release, released) = channel::<()>();
    let released = Mutex::new(released);
    let work =
        move || with_deadline(7, Resource::Check, || with_deadline(7, folder("/tmp"), || Ok(lock(&released).recv())));
    bench.workers.submit(Lane::Remove(7), false, work, drop);
    bench.wait_until(1, |state| state.running.values().any(|it| it.reads.len() == 2));
    assert_eq!(bench.read_at_once(7, "/tmp"), Ok("/tmp"));

    let _second = bench.hang(7, 42, "/tmp");
    assert_eq!((bench.timed_out.len(), bench.workers.hung().len()), (1, 1));
    assert!(bench.workers.pools.iter().all(|pool| pool.hung.len() == 1));
}

#[test]
fn the_loop_does_not_wait_for_a_background_thread_that_holds_the_lock() {
    let mut bench = Bench::new();
    let shared = Arc::clone(&bench.workers.pools[1].shared);
    let held = lock(&shared.state);
    let (answer, answers) = channel();
    bench.workers.submit(Lane::Check, false, || (), move |()| answer.send(()).unwrap());
    bench.tick(TICK);
    assert_eq!((bench.read_at_once(7, "/tmp"), bench.workers.next_tick()), (Ok("/tmp"), Some(TICK)));
    drop(held);
    bench.tick(TICK);
    answers.recv_timeout(Duration::from_mins(1)).unwrap();
}

#[test]
fn jobs_that_wait_for_a_slow_search_leave_the_pool_to_other_users_and_use_nothing_of_one_that_hung() {
    let mut bench = Bench::new();
    let mut searches = Searches::<(), ()>::new(Duration::from_secs(1));
    let ((release, released), (answer, answers)) = (channel::<()>(), channel());
    let released = Arc::new(Mutex::new(released));
    for _ in 0..10 {
        let (share, released, answer) = (searches.join(()), Arc::clone(&released), answer.clone());
        let work = move || share.answer(|()| Ok(Some(())), |_| Ok(((), lock(&released).recv().unwrap_or(()))));
        bench.workers.submit(Lane::Inspect(7), true, work, move |result| answer.send(result.is_ok()).unwrap());
    }
    let bystander = searches.join(());
    for count in 1..=MAX_BUSY_INSPECTIONS {
        let has_begun = |it: &&Running| it.waits_for.is_some() || !it.reads.is_empty();
        bench.wait_until(0, |state| state.running.values().filter(has_begun).count() == count);
        bench.tick(TICK);
    }
    bench.pass(Duration::from_secs(1));
    assert_eq!(lock(&bench.workers.pools[0].shared.state).ready_lanes().count(), 0);
    assert_eq!(bench.workers.inspections_waiting(7), 10 - MAX_BUSY_INSPECTIONS);
    assert_eq!(bench.read_at_once(8, "/tmp"), Ok("/tmp"));

    bench.pass(Resource::Search.limit() - Duration::from_secs(1));
    bench.wait_until(0, |state| state.queues.is_empty() && state.running.is_empty());
    assert_eq!(answers.try_iter().collect::<Vec<_>>(), [false; 10]);
    drop(release);
    bench.wait_until(0, |state| state.hung.is_empty());
    assert_eq!(bystander.answer(|()| Ok(Some("shared")), |_| Ok(("own", ()))).unwrap(), "own");
}
