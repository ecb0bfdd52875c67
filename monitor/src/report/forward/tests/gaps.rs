//! Other programs rotate, compress and delete the log. Every event is either delivered or counted.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use super::*;

#[derive(Default)]
struct Store {
    is_down: AtomicBool,
    /// A request has come while it was up.
    is_called: AtomicBool,
    events: Mutex<Vec<Value>>,
}

struct Collector {
    store: Arc<Store>,
    confirms_later: bool,
}

impl Sink for Collector {
    fn send(&mut self, records: &[Record]) -> Answer {
        if self.store.is_down.load(Ordering::SeqCst) {
            return Err(Fault::other("down"));
        }
        self.store.is_called.store(true, Ordering::SeqCst);
        lock(&self.store.events).extend(records.iter().map(|it| serde_json::from_str::<Value>(&it.json).unwrap()));
        Ok(vec![Fate::Taken; records.len()])
    }

    fn confirms_later(&self) -> bool {
        self.confirms_later
    }
}

/// A log and its forwarder, whose collector is down at first.
struct Host {
    scene: Scene,
    store: Arc<Store>,
    confirms_later: bool,
    running: Option<(Log, Forwarders)>,
    day: u32,
}

impl Host {
    fn start(confirms_later: bool) -> Host {
        let store = Arc::new(Store { is_down: true.into(), ..Store::default() });
        let mut host = Host { scene: Scene::new(), store, confirms_later, running: None, day: 20_260_301 };
        host.restart(|_| ());
        host.log(20);
        wait_until(|| host.health().error.is_some());
        host
    }

    fn restart(&mut self, meanwhile: impl FnOnce(&Scene)) {
        if let Some((log, forwarders)) = self.running.take() {
            log.finish(Instant::now() + Duration::from_secs(60));
            forwarders.finish(Instant::now() + Duration::from_secs(60));
        }
        meanwhile(&self.scene);
        let log = self.scene.start_log();
        let collector = Collector { store: self.store.clone(), confirms_later: self.confirms_later };
        let forwarders = self.scene.forward(log.progress.clone(), collector);
        self.running = Some((log, forwarders));
    }

    fn write_to(&self, path: &Path) {
        self.running.as_ref().unwrap().0.reopen(&LogSettings { path: Some(path.into()), ..LogSettings::default() });
    }

    fn serial(&self) -> u64 {
        self.running.as_ref().unwrap().0.progress.serial()
    }

    fn health(&self) -> ForwarderHealth {
        self.running.as_ref().unwrap().1.health().forwarders.remove(0)
    }

    fn log(&self, count: u64) {
        let wanted = self.serial() + count;
        (0..count).for_each(|_| self.running.as_ref().unwrap().0.offer(samples::numbered(0)));
        wait_until(|| self.serial() >= wanted);
    }

    /// Moves the log to a dated name, and runs `command` on that.
    fn rotate(&mut self, command: &str) {
        self.day += 1;
        let dated = format!("{}-{}", self.scene.log.display(), self.day);
        fs::rename(&self.scene.log, &dated).unwrap();
        self.write_to(&self.scene.log);
        wait_until(|| self.scene.log.exists());
        assert!(Command::new("sh").args(["-c", command, &dated]).status().unwrap().success());
    }

    /// Brings the collector up. Returns how many events never arrive, once those that do have said so.
    fn missing(&self) -> u64 {
        self.store.is_down.store(false, Ordering::SeqCst);
        let mut missing = 0;
        wait_until(|| {
            let events = lock(&self.store.events).clone();
            let own = events.iter().map(|event| &event["procwarden"]);
            let once: BTreeSet<_> =
                own.map(|own| (own["serial"].as_u64(), own["forwarder"].as_str().and(own["count"].as_u64()))).collect();
            missing = self.serial() - once.len() as u64;
            let counted: u64 = once.iter().filter_map(|(_, count)| *count).sum();
            counted == missing && self.health().lag_bytes == 0
        });
        missing
    }
}

#[test]
fn dated_and_gzipped_files_are_delivered_also_after_a_restart() {
    for (confirms_later, restarts) in [(false, false), (false, true), (true, true)] {
        let mut host = Host::start(confirms_later);
        for command in ["gzip $0", "true", "gzip $0", "gzip --keep $0", "gzip <$0 | head -c 900 >$0.gz"] {
            // Each file takes several reads.
            host.log(300);
            host.rotate(command);
        }
        if restarts {
            host.restart(|_| ());
        }
        assert_eq!((host.missing(), host.health().gaps), (0, 0));
        assert_eq!(lock(&host.store.events).len() as u64, host.serial(), "some were sent twice");
    }
}

#[test]
fn a_file_that_cannot_be_read_is_counted_though_no_event_follows() {
    for command in ["rm $0", "mv $0 $0.xz", "echo damaged >$0.gz; rm $0"] {
        let mut host = Host::start(false);
        host.rotate(command);
        host.log(150);
        host.rotate(command);
        // The first file was open, and is still read.
        assert_eq!((host.missing(), host.health().missed_events, host.health().gaps), (150, 150, 1));
    }
}

#[test]
fn the_readable_start_of_a_cut_gzip_file_is_delivered_and_the_rest_counted() {
    let mut host = Host::start(true);
    host.rotate("true");
    host.log(2000);
    host.rotate("gzip $0; truncate --size=-2000 $0.gz");
    host.log(1);
    assert!((1..1000).contains(&host.missing()));
}

#[test]
fn whole_runs_in_a_deleted_log_are_counted_though_nothing_was_ever_delivered() {
    let mut host = Host::start(false);
    host.restart(|_| ());
    host.log(5);
    host.restart(|scene| fs::remove_file(&scene.log).unwrap());
    assert_eq!(host.missing(), 25);
}

#[test]
fn deleting_what_has_been_delivered_is_no_gap() {
    let mut host = Host::start(false);
    host.missing();
    host.restart(|scene| fs::remove_file(&scene.log).unwrap());
    host.log(1);
    assert_eq!((host.missing(), host.health().gaps), (0, 0));
}

#[test]
fn a_gap_that_is_found_while_the_daemon_stops_is_logged_by_the_next_run() {
    let mut host = Host::start(false);
    host.rotate("true");
    host.log(7);
    host.rotate("rm $0");
    host.log(1);
    let (log, forwarders) = host.running.take().unwrap();
    log.finish(Instant::now() + Duration::from_secs(60));
    host.store.is_down.store(false, Ordering::SeqCst);
    forwarders.finish(Instant::now() + Duration::from_secs(60));
    host.restart(|_| ());
    assert_eq!(host.missing(), 7);
}

#[test]
fn a_log_that_is_written_out_of_reach_is_made_anew() {
    let mut host = Host::start(false);
    host.rotate("true");
    fs::rename(&host.scene.log, host.scene.log.with_file_name("elsewhere")).unwrap();
    host.log(3);
    assert_eq!((host.missing(), host.health().gaps), (3, 1));
}

#[test]
fn a_gap_whose_event_is_lost_to_a_full_disk_and_a_restart_is_told_again() {
    let mut host = Host::start(false);
    host.rotate("true");
    host.log(7);
    host.rotate("rm $0");
    host.write_to(Path::new("/dev/full"));
    host.store.is_down.store(false, Ordering::SeqCst);
    wait_until(|| host.running.as_ref().unwrap().0.progress.write_error().is_some());
    host.restart(|_| ());
    assert_eq!(host.missing(), 7);
}

#[test]
fn a_gap_whose_event_falls_into_the_next_gap_is_told_again() {
    let mut host = Host::start(false);
    host.rotate("true");
    host.log(7);
    host.rotate("rm $0");
    // After a restart the first file is one request.
    host.restart(|_| ());
    // The collector hangs on the first file, and is down again by the time that the gap's event is read.
    let store = host.store.clone();
    let events = lock(&store.events);
    store.is_down.store(false, Ordering::SeqCst);
    wait_until(|| store.is_called.load(Ordering::SeqCst));
    store.is_down.store(true, Ordering::SeqCst);
    drop(events);
    wait_until(|| host.serial() == 28);
    host.restart(|scene| fs::remove_file(&scene.log).unwrap());
    assert_eq!(host.missing(), 8);
}

#[test]
fn files_are_read_in_the_order_of_their_serials_whatever_two_rotators_named_them() {
    let mut host = Host::start(false);
    for name in ["1.gz", "3", "9.gz", "2", "1"] {
        let pack = if name.ends_with("gz") { "gzip" } else { "cat" };
        host.rotate(&format!("{pack} <$0 >${{0%-*}}.{name}; rm $0"));
        host.log(20);
    }
    host.restart(|_| ());
    assert_eq!((host.missing(), host.health().gaps, lock(&host.store.events).len()), (0, 0, 120));
}

#[test]
fn reading_old_events_again_makes_no_gap_of_those_delivered_since() {
    let mut host = Host::start(false);
    host.missing();
    let first = fs::read(&host.scene.log).unwrap();
    host.rotate("rm $0");
    host.log(5);
    host.missing();
    host.restart(|scene| fs::write(&scene.log, first).unwrap());
    host.log(1);
    assert_eq!((host.missing(), host.health().gaps), (0, 0));
}

#[test]
fn files_from_before_the_state_was_lost_are_sent_once() {
    let mut host = Host::start(false);
    host.rotate("rm $0");
    host.log(5);
    host.rotate("true");
    host.restart(|scene| {
        let state = fs::read_dir(scene.directory.path()).unwrap().map(|entry| entry.unwrap().path());
        state.filter(|path| !path.to_string_lossy().contains("events.log")).for_each(|it| fs::remove_file(it).unwrap());
    });
    host.store.is_down.store(false, Ordering::SeqCst);
    for delivered in 6..9 {
        host.log(1);
        wait_until(|| host.health().delivered_events >= delivered);
        host.rotate("true");
    }
    assert_eq!((host.health().gaps, lock(&host.store.events).len()), (0, 8));
}
