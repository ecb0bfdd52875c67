use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use bytesize::ByteSize;
use serde_json::Value;
use tempfile::TempDir;

use super::*;
use crate::report::samples::{self, wait_until};
use crate::report::settings::Format;

fn scene() -> (TempDir, PathBuf, LogSettings) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("events.log");
    let settings = LogSettings { path: Some(path.clone()), rotate_size: ByteSize::kib(16), ..LogSettings::default() };
    (directory, path, settings)
}

fn state_dir(settings: &LogSettings) -> PathBuf {
    let directory = settings.file().unwrap().with_file_name("state");
    fs::create_dir_all(&directory).unwrap();
    directory
}

fn start(settings: &LogSettings) -> Log {
    Log::start(settings, &state_dir(settings)).unwrap()
}

fn start_failing(settings: &LogSettings) -> Log {
    Log::start(&LogSettings { path: Some("/dev/full".into()), ..settings.clone() }, &state_dir(settings)).unwrap()
}

fn write(settings: &LogSettings, numbers: std::ops::Range<usize>) {
    let log = start(settings);
    numbers.for_each(|number| log.offer(samples::numbered(number)));
    log.finish(Instant::now() + Duration::from_secs(60));
}

fn events(path: &Path) -> Vec<Value> {
    fs::read_to_string(path).unwrap_or_default().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn messages(path: &Path) -> Vec<String> {
    events(path).iter().map(|event| event["message"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn rotation_keeps_the_newest_events_in_order_in_files_within_the_size() {
    let (directory, path, settings) = scene();
    write(&LogSettings { keep: 3.try_into().unwrap(), ..settings }, 0..500);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 5, "four files and the state directory");
    let files = [3, 2, 1, 0].map(|number| numbered(&path, number));
    let kept: Vec<String> = files.iter().flat_map(|file| messages(file)).collect();
    assert_eq!(kept, (500 - kept.len()..500).map(|number| number.to_string()).collect::<Vec<_>>());
    for file in &files {
        let found = fs::metadata(file).unwrap();
        assert!(found.len() <= 16 << 10 && (found.len() > 15 << 10 || *file == path));
        assert_eq!(found.permissions().mode() & 0o777, 0o640);
    }
}

#[test]
fn a_rotation_that_fails_loses_nothing() {
    let (_directory, path, settings) = scene();
    fs::create_dir_all(numbered(&path, 1).join("in the way")).unwrap();
    write(&LogSettings { keep: 1.try_into().unwrap(), ..settings }, 0..200);
    assert_eq!(events(&path).len(), 200);
}

#[test]
fn ids_differ_between_runs_and_the_sequence_counts_from_one() {
    let (_directory, path, settings) = scene();
    write(&settings, 0..2);
    write(&settings, 0..2);
    let events = events(&path);
    assert_eq!(events.iter().map(|event| &event["event"]["sequence"]).collect::<Vec<_>>(), [1, 2, 1, 2]);
    assert_ne!(events[0]["event"]["id"], events[2]["event"]["id"]);
}

#[test]
fn a_torn_line_is_removed_wherever_it_was_cut_and_counted_as_lost() {
    let (_directory, path, settings) = scene();
    write(&settings, 0..2);
    let whole = fs::read(&path).unwrap();
    let first = whole_lines(&whole[..whole.len() - 1]);
    let zeros = [&whole[..first], &[0; 100]].concat();
    for torn in [&whole[..first + 1], &whole[..first + 100], &whole[..whole.len() - 2], &zeros] {
        fs::write(&path, torn).unwrap();
        write(&settings, 2..3);
        assert_eq!(messages(&path), ["0", "events that could not be written to the log: 1", "2"]);
    }
}

#[test]
fn a_last_line_that_is_whole_or_not_ours_is_kept() {
    let (_directory, path, settings) = scene();
    for last in [r#"{"message":"whole"}"#, "a note"] {
        fs::write(&path, last).unwrap();
        write(&settings, 0..1);
        let text = fs::read_to_string(&path).unwrap();
        assert_eq!((text.lines().next(), text.lines().count()), (Some(last), 2));
    }
}

#[test]
fn a_deleted_log_is_made_anew() {
    let (_directory, path, settings) = scene();
    let log = start(&settings);
    fs::remove_file(&path).unwrap();
    log.offer(samples::numbered(7));
    log.finish(Instant::now() + Duration::from_secs(60));
    assert_eq!(messages(&path), ["7"]);
}

#[test]
fn findings_wait_out_a_failing_disk() {
    let (_directory, path, settings) = scene();
    let log = start_failing(&settings);
    log.offer(samples::numbered(1));
    wait_until(|| log.progress.write_error().is_some());
    log.offer(samples::numbered(2));
    log.reopen(&settings);
    wait_until(|| log.progress.write_error().is_none());
    log.finish(Instant::now() + Duration::from_secs(60));
    assert_eq!(messages(&path), ["1", "2"]);
}

#[test]
fn a_blocked_reader_costs_process_events_but_no_finding_and_the_loss_is_logged() {
    let (_directory, path, settings) = scene();
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let log = start(&settings);
    let (exec, mut offered) = (samples::one("exec"), 0);
    while log.progress.dropped_events() < 5000 {
        log.offer(exec.clone());
        offered += 1;
    }
    (0..100).for_each(|number| log.offer(samples::numbered(number)));
    assert_eq!(log.progress.dropped_events(), 5000);

    let reader = BufReader::new(File::open(&path).unwrap());
    log.finish(Instant::now());
    let (mut execs, mut findings, mut lost) = (0, 0, 0);
    for line in reader.lines().map(Result::unwrap) {
        if line.contains(r#""action":"events-lost""#) {
            lost += serde_json::from_str::<Value>(&line).unwrap()["procwarden"]["count"].as_u64().unwrap();
        }
        execs += u64::from(line.contains(r#""action":"exec""#));
        findings += u64::from(line.contains(r#""action":"workload-suspected""#));
    }
    assert_eq!((execs, findings, lost), (offered - 5000, 100, 5000));
}

#[test]
fn a_user_who_fills_the_queue_keeps_out_their_own_events_and_not_those_of_the_next_few() {
    let queue = Queue::default();
    let events @ [_, started, reaped] = &["fork", "workload-started", "workload-reaped"].map(samples::one);
    let is_taken = |event: &Event, uid| {
        let (mut event, drops) = (event.clone(), queue.drops());
        event.subject.as_mut().unwrap().uid = uid;
        queue.offer(event);
        queue.drops() == drops
    };
    assert!((0..1_000_000).any(|_| !is_taken(reaped, 1)));
    assert_eq!(events.each_ref().map(|event| is_taken(event, 1)), [false; 3]);
    assert_eq!(events.each_ref().map(|event| is_taken(event, 2)), [false, true, true]);
    // Neither one user nor very many can take all of the memory.
    assert!((0..1000).any(|_| !is_taken(reaped, 2)));
    assert!(is_taken(reaped, 3));
    assert!((4..10_000).any(|uid| !is_taken(reaped, uid)));

    while !queue.take().events.is_empty() {}
    assert!((0..1_000_000).any(|_| !is_taken(reaped, 2)));
    assert!(is_taken(started, 1));
}

fn serials(path: &Path) -> Vec<u64> {
    fs::read(path).unwrap().split(|byte| *byte == b'\n').filter_map(Mark::of).map(|mark| mark.serial).collect()
}

#[test]
fn serials_go_on_through_restarts_and_formats_while_either_the_log_or_the_state_is_left() {
    let (_directory, path, settings) = scene();
    write(&settings, 0..2);
    write(&LogSettings { format: Format::Ocsf, ..settings.clone() }, 0..1);
    fs::remove_dir_all(state_dir(&settings)).unwrap();
    write(&settings, 0..1);
    assert_eq!(serials(&path), [1, 2, 3, 4]);
    fs::remove_file(&path).unwrap();
    write(&settings, 0..1);
    assert_eq!(serials(&path), [5]);
    assert_eq!(fs::read_dir(state_dir(&settings)).unwrap().count(), 1);
}

#[test]
fn what_runs_could_not_write_adds_up_and_is_told_once() {
    let (_directory, path, settings) = scene();
    for count in [98, 0, 2] {
        let log = start_failing(&settings);
        (0..count).for_each(|number| log.offer(samples::numbered(number)));
        log.finish(Instant::now() + Duration::from_secs(60));
    }
    write(&settings, 0..1);
    write(&settings, 1..2);
    assert_eq!(messages(&path), ["events that could not be written to the log: 100", "0", "1"]);
}

#[test]
fn events_that_were_written_after_the_tally_was_last_stored_are_not_called_lost() {
    let (_directory, path, settings) = scene();
    write(&settings, 0..3);
    let [current, stale] =
        ["log-3-written-0-unwritten", "log-1-written-2-unwritten"].map(|name| state_dir(&settings).join(name));
    fs::rename(current, stale).unwrap();
    write(&settings, 3..4);
    assert_eq!(messages(&path), ["0", "1", "2", "3"]);
}

#[test]
fn a_failing_log_that_recovers_leaves_nothing_noted_as_unwritten() {
    let (_directory, _path, settings) = scene();
    let log = start_failing(&settings);
    (0..3).for_each(|number| log.offer(samples::numbered(number)));
    wait_until(|| state_dir(&settings).join("log-0-written-3-unwritten").exists());
    log.reopen(&settings);
    wait_until(|| state_dir(&settings).join("log-3-written-0-unwritten").exists());
}
