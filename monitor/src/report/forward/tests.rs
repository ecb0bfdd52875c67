mod gaps;

use std::io::Write;
use std::ops::Range;
use std::time::Duration;

use bytesize::ByteSize;
use proptest::prelude::*;
use tempfile::TempDir;

use super::cursor::Cursor;
use super::record::Record;
use super::sink::{Fate, Fault, Sink};
use super::*;
use crate::report::encode::Encoder;
use crate::report::health::ForwarderHealth;
use crate::report::log::{Log, numbered};
use crate::report::samples::{self, wait_until};
use crate::report::settings::{Format, LogSettings};

struct Scene {
    directory: TempDir,
    log: PathBuf,
}

impl Scene {
    fn new() -> Scene {
        let directory = TempDir::new().unwrap();
        Scene { log: directory.path().join("events.log"), directory }
    }

    fn start_log(&self) -> Log {
        let settings = LogSettings { path: Some(self.log.clone()), ..LogSettings::default() };
        Log::start(&settings, self.directory.path()).unwrap()
    }

    fn append(&self, bytes: impl AsRef<[u8]>) {
        fs::File::options().append(true).create(true).open(&self.log).unwrap().write_all(bytes.as_ref()).unwrap();
    }

    fn append_events(&self, numbers: Range<usize>) {
        let mut encoder = Encoder::for_this_host();
        self.append(numbers.map(|number| encoder.ecs_line(&samples::numbered(number)) + "\n").collect::<String>());
    }

    /// As logrotate does, with `create` or `copytruncate`.
    fn rotate(&self, by_copy: bool) {
        for number in (1..40).rev() {
            let _ = fs::rename(numbered(&self.log, number), numbered(&self.log, number + 1));
        }
        self.append("");
        if by_copy {
            fs::copy(&self.log, numbered(&self.log, 1)).unwrap();
        } else {
            fs::rename(&self.log, numbered(&self.log, 1)).unwrap();
        }
        fs::write(&self.log, "").unwrap();
    }

    /// The rest of the log, and whether there was a gap.
    fn drain(&self, cursor: &mut Cursor) -> (String, bool) {
        let mut text = String::new();
        loop {
            cursor.settle(&self.log, &Progress::default()).unwrap();
            match cursor.read().unwrap() {
                lines if lines.is_empty() => return (text, cursor.missed().gaps > 0),
                lines => text += str::from_utf8(&lines).unwrap(),
            }
        }
    }

    fn restart(&self, cursor: Cursor) -> Cursor {
        let path = self.directory.path().join("position.json");
        cursor.store(&path).unwrap();
        Cursor::load(&path).unwrap()
    }

    fn forward(&self, progress: Arc<Progress>, sink: impl Sink + 'static) -> Forwarders {
        let forwarders = Forwarders::new(progress);
        let delivery = Box::new(Batches::to(sink));
        let route = Route { name: "a".into(), endpoint: Text::default(), log: self.log.clone(), delivery };
        forwarders.follow(vec![route], self.directory.path()).unwrap();
        forwarders
    }

    /// Forwards what there is to a collector that answers each request with `answer`. Returns what it took.
    fn deliver(&self, answer: impl FnMut(&[usize]) -> Answer + Send + 'static) -> (Vec<usize>, ForwarderHealth) {
        let taken = Arc::default();
        let forwarders = self.forward(Arc::default(), Scripted(answer, Arc::clone(&taken)));
        let shared = lock(&forwarders.running)[0].shared.clone();
        forwarders.finish(Instant::now() + Duration::from_secs(60));
        (lock(&taken).clone(), shared.health())
    }
}

type Answer = Result<Vec<Fate>, Fault>;
struct Scripted<F>(F, Arc<Mutex<Vec<usize>>>);

impl<F: FnMut(&[usize]) -> Answer + Send> Sink for Scripted<F> {
    fn send(&mut self, records: &[Record]) -> Answer {
        let message =
            |record: &Record| serde_json::from_str::<serde_json::Value>(&record.json).unwrap()["message"].take();
        let numbers: Vec<usize> = records.iter().map(|one| message(one).as_str().unwrap().parse().unwrap()).collect();
        let fates = self.0(&numbers)?;
        lock(&self.1)
            .extend(numbers.iter().zip(&fates).filter(|(_, fate)| **fate == Fate::Taken).map(|(number, _)| number));
        Ok(fates)
    }
}

fn take_all(numbers: &[usize]) -> Answer {
    Ok(vec![Fate::Taken; numbers.len()])
}

proptest! {
    #![proptest_config(crate::seeded(60))]

    #[test]
    fn every_line_is_read_once_whatever_rotations_and_restarts_come_between(
        steps in prop::collection::vec(0..7u8, 1..35),
    ) {
        let scene = Scene::new();
        let (mut cursor, mut written, mut read) = (Cursor::default(), String::new(), String::new());
        for (number, step) in steps.into_iter().chain([6]).enumerate() {
            match step {
                0..3 => {
                    written += &format!("{number}\n");
                    scene.append(format!("{number}\n"));
                }
                3 | 4 => scene.rotate(step == 3),
                5 => cursor = scene.restart(cursor),
                _ => {
                    let (text, gap) = scene.drain(&mut cursor);
                    prop_assert!(!gap);
                    prop_assert_eq!(cursor.lag(&scene.log, &Progress::default()).unwrap(), 0);
                    read += &text;
                }
            }
        }
        prop_assert_eq!(read, written);
    }
}

#[test]
fn a_line_is_not_read_until_it_is_whole() {
    let (scene, mut cursor) = (Scene::new(), Cursor::default());
    scene.append("a\nb");
    assert_eq!(scene.drain(&mut cursor).0, "a\n");
    scene.append("c\n");
    assert_eq!(cursor.lag(&scene.log, &Progress::default()).unwrap(), 3);
    assert_eq!(scene.drain(&mut cursor).0, "bc\n");
}

#[test]
fn a_file_that_was_compressed_away_is_still_read_to_its_end() {
    let (scene, mut cursor) = (Scene::new(), Cursor::default());
    scene.append("a\n");
    scene.drain(&mut cursor);
    scene.append("b\n");
    fs::remove_file(&scene.log).unwrap();
    scene.append("c\n");
    assert_eq!(scene.drain(&mut cursor), ("b\nc\n".to_owned(), false));
}

#[test]
fn falling_off_the_end_of_the_rotation_is_reported_and_older_files_are_not_sent_again() {
    let (scene, mut cursor) = (Scene::new(), Cursor::default());
    for line in ["stale\n", "reached\n", "later\n"] {
        scene.append(line);
        if line == "reached\n" {
            scene.drain(&mut cursor);
        }
        scene.rotate(false);
    }
    scene.append("live\n");
    fs::File::open(numbered(&scene.log, 3)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    fs::remove_file(numbered(&scene.log, 2)).unwrap();
    assert_eq!(scene.drain(&mut scene.restart(cursor)), ("later\nlive\n".to_owned(), true));
}

#[test]
fn a_file_that_lost_its_end_is_read_again() {
    let (scene, mut cursor) = (Scene::new(), Cursor::default());
    scene.append("a\nlong line\n");
    scene.drain(&mut cursor);
    fs::write(&scene.log, "a\nb\n").unwrap();
    assert_eq!(scene.drain(&mut scene.restart(cursor)).0, "a\nb\n");
}

#[test]
fn both_formats_give_the_same_envelope() {
    for event in samples::all() {
        let (mut encoder, mut lines) = (Encoder::for_this_host(), [Vec::new(), Vec::new()]);
        encoder.append(&event, Format::Ecs, &mut lines[0]);
        encoder.append(&event, Format::Ocsf, &mut lines[1]);
        let [ecs, ocsf] = lines.map(|line| Record::parse(&line).unwrap());
        assert!(ecs.is_ecs && !ocsf.is_ecs && ecs.id.ends_with("-1") && ocsf.id.ends_with("-2"));
        assert_eq!((&ecs.action, &ecs.host, ecs.is_alert), (&ocsf.action, &ocsf.host, ocsf.is_alert));
        assert!(ecs.time.duration_since(ocsf.time).unwrap() < Duration::from_millis(1));
    }
}

#[test]
fn a_restart_goes_on_from_what_the_collector_took() {
    let scene = Scene::new();
    scene.append_events(0..2);
    assert_eq!(scene.deliver(take_all).0, [0, 1]);
    scene.append_events(2..4);
    assert_eq!(scene.deliver(|_| Err(Fault::other("down"))).0, [0; 0]);
    assert_eq!(scene.deliver(take_all).0, [2, 3]);
    assert_eq!(scene.deliver(take_all).0, [0; 0]);
}

#[test]
fn a_position_that_cannot_be_used_costs_repeats_and_no_event() {
    let scene = Scene::new();
    scene.append_events(0..2);
    scene.deliver(take_all);
    let path = scene.directory.path().join("forward-a.json");
    let stored = fs::read_to_string(&path).unwrap();
    for damaged in ["", &stored[..20], &stored.replace(r#""version":1"#, r#""version":2"#)] {
        fs::write(&path, damaged).unwrap();
        assert_eq!(scene.deliver(take_all).0, [0, 1]);
    }
}

#[test]
fn lines_that_are_not_events_are_passed_over() {
    let scene = Scene::new();
    scene.append("\r\n\na note\n{}\n");
    scene.append_events(0..1);
    scene.append([b"\xff".repeat(600_000), b"\n".to_vec()].concat());
    scene.append(Encoder::for_this_host().ecs_line(&samples::numbered(1)) + "\r\n\r\n");
    let (taken, health) = scene.deliver(take_all);
    assert_eq!(taken, [0, 1]);
    assert!(health.refused_events >= 3);
}

#[test]
fn a_request_that_is_refused_whole_is_halved_until_one_event_is_to_blame() {
    let scene = Scene::new();
    scene.append_events(0..50);
    let too_large = |numbers: &[usize]| numbers.len() > 8 || numbers.contains(&21);
    let (taken, health) =
        scene.deliver(
            move |numbers| if too_large(numbers) { Err(Fault::of_status(413, None, "")) } else { take_all(numbers) },
        );
    assert_eq!(taken, (0..50).filter(|number| *number != 21).collect::<Vec<_>>());
    assert_eq!((health.delivered_events, health.refused_events), (49, 1));
}

#[test]
fn a_forwarder_follows_a_live_log_through_rotation_and_repeats_only_what_failed() {
    let (scene, taken) = (Scene::new(), Arc::default());
    let (path, keep) = (Some(scene.log.clone()), 200.try_into().unwrap());
    let settings = LogSettings { path, keep, rotate_size: ByteSize::kib(16), ..LogSettings::default() };
    let log = Log::start(&settings, scene.directory.path()).unwrap();
    let mut to_fail = vec![3, 900];
    let answer = move |numbers: &[usize]| {
        let mut fate = |number: &usize| match to_fail.extract_if(.., |failing| failing == number).next() {
            Some(_) => Fate::Failed(Fault::of_status(429, None, "")),
            None => Fate::Taken,
        };
        Ok(numbers.iter().map(&mut fate).collect())
    };
    let forwarders = scene.forward(log.progress.clone(), Scripted(answer, Arc::clone(&taken)));
    (0..2000).for_each(|number| log.offer(samples::numbered(number)));
    wait_until(|| {
        matches!(forwarders.health().forwarders[0], ForwarderHealth { delivered_events: 2000.., lag_bytes: 0, .. })
    });
    let mut taken = lock(&taken).clone();
    taken.sort_unstable();
    assert_eq!(taken, (0..2000).collect::<Vec<_>>());
    assert_eq!(forwarders.health().forwarders[0].gaps, 0);
}

#[test]
fn an_event_that_fails_alone_is_tried_with_later_ones() {
    let (scene, taken) = (Scene::new(), Arc::default());
    scene.append_events(0..1);
    let answer = |numbers: &[usize]| match numbers {
        [0, 1] => Ok(vec![Fate::Refused(Text::default()), Fate::Taken]),
        _ => Ok(vec![Fate::Failed(Fault::other("")); numbers.len()]),
    };
    let forwarders = scene.forward(Arc::default(), Scripted(answer, Arc::clone(&taken)));
    wait_until(|| forwarders.health().forwarders[0].error.is_some());
    scene.append_events(1..2);
    wait_until(|| *lock(&taken) == [1]);
}

#[test]
fn the_lag_grows_while_a_collector_hangs() {
    let scene = Scene::new();
    let log = scene.start_log();
    let (entered, has_entered) = std::sync::mpsc::channel();
    let hang = move |_: &[usize]| loop {
        let _ = entered.send(());
        std::thread::park();
    };
    let forwarders = scene.forward(log.progress.clone(), Scripted(hang, Arc::default()));
    log.offer(samples::numbered(0));
    has_entered.recv().unwrap();
    (1..20).for_each(|number| log.offer(samples::numbered(number)));
    log.finish(Instant::now() + Duration::from_secs(60));
    assert!(forwarders.health().forwarders[0].lag_bytes >= fs::metadata(&scene.log).unwrap().len());
}

#[test]
fn a_forwarder_that_cannot_work_is_refused_with_the_cure() {
    let scene = Scene::new();
    for (section, cure) in [
        ("kind='syslog'\nurl='https://localhost'", "starts with tls:// or tcp://"),
        ("kind='syslog'\nurl='tcp://localhost:99999'", "port must be a number"),
        ("kind='syslog'\nurl='tcp://localhost'\nname='../a'", "letters, digits"),
        ("kind='syslog'\nurl='tls://localhost'\nca_file='/dev/null'", "holds no certificate"),
        ("kind='splunk-hec'\nurl='http://localhost'", "needs `token_file` or `token_env`"),
        ("kind='splunk-hec'\nurl='http://localhost'\ntoken_env='hunter2'", "is not set"),
        ("kind='splunk-hec'\nurl='http://localhost'\ntoken_file='/nowhere'", "cannot read `token_file` /nowhere"),
        ("kind='elasticsearch'\nurl='http://a:hunter2@localhost'", "may hold no credentials"),
        ("kind='elasticsearch'\nurl='http://a:1/hunter2@localhost'", "may hold no credentials"),
        ("kind='syslog'", "a syslog forwarder needs `url`"),
        ("kind='elasticsearch'\nurl_file='/a'", "`url_file` is for a webhook"),
        ("kind='webhook'", "needs `url` or `url_file`"),
        ("kind='webhook'\nurl='http://localhost/hunter2'\nurl_file='/a'", "not both"),
        ("kind='webhook'\nurl='tcp://localhost/hunter2'", "starts with https:// or http://"),
        ("kind='webhook'\nurl='http://localhost/hunter2 x'", "not a URL"),
        ("kind='webhook'\nurl='http://a:hunter2@localhost'", "may hold no credentials"),
        ("kind='webhook'\nurl='http://localhost/hunter2'\nindex='a'", "takes no `index`"),
        ("kind='webhook'\nurl_file='http://localhost/hunter2'", "put it in `url`"),
        ("kind='webhook'\nurl_file='/nowhere'", "`url_file` /nowhere: No such file"),
        ("kind='webhook'\nurl_file='/dev/null'", "on one line"),
        ("kind='webhook'\nurl_file='/dev/zero'", "larger than 8 KiB"),
    ] {
        let error = match toml::from_str::<ForwardSettings>(section) {
            Ok(settings) => format!("{:#}", Route::new(&settings, &scene.log).err().expect(section)),
            Err(error) => error.message().to_owned(),
        };
        assert!(error.contains(cure) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_position_that_the_first_release_stored_resumes_where_it_was() {
    let fixtures = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/0.1.0");
    let log = fixtures.join("ecs.jsonl");
    let mut cursor = Cursor::load(&fixtures.join("forward-syslog.json")).unwrap();
    cursor.settle(&log, &Progress::default()).unwrap();
    assert_eq!(cursor.missed().gaps, 0);
    let unsent: String = fs::read_to_string(&log).unwrap().split_inclusive('\n').skip(9).collect();
    assert_eq!(String::from_utf8(cursor.read().unwrap()).unwrap(), unsent);
}
