//! Random histories, held against an oracle that knows the truth and never asks the core what it believes.
//!
//! `PROCWARDEN_HISTORIES=N` runs that many, and `PROCWARDEN_FIRST_SEED=N` begins elsewhere.

mod actions;
mod episodes;
mod history;
mod liveness;
mod oracle;
mod programs;
mod truth;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use self::history::History;

const DEFAULT_HISTORIES: u64 = 2000;
const FEATURES: &str = "removals, reused profiles, reused pids, losses of records, restarts, inspections that time out, \
    rests of over an hour, keeps, keeps undone, changes of a named victim, reloads of dry_run, reloads of max_age, \
    reloads of the preset, reloads of protect, reloads of the catalogue, logged: would reap, logged: idle by rule 12, \
    logged: spared by rule 1, logged: spared by rule 5, logged: spared by rule 6";

/// Runs it again, and prints what happened beside what the core logged.
fn print_story(seed: u64) {
    let mut history = History::new(seed, true);
    let _ = catch_unwind(AssertUnwindSafe(|| history.run()));
    let acts = history.story.iter().map(|(at, what, id, detail)| (*at, format!("{id} {what}: {detail}")));
    let logged = history.runner.events.iter().map(|event| (event.at, format!("    log: {}", event.message)));
    let mut lines: Vec<_> = acts.chain(logged).collect();
    lines.sort_by_key(|(at, _)| *at);
    for (at, line) in lines {
        eprintln!("{:11.6} {line}", at.0 as f64 / 1e9);
    }
}

#[test]
fn the_simulation_finds_no_wrong_kill_no_wrong_removal_and_no_missed_duty() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let (first, histories) = (number("PROCWARDEN_FIRST_SEED", 0), number("PROCWARDEN_HISTORIES", DEFAULT_HISTORIES));
    let mut counts = BTreeMap::<_, u64>::new();
    let mut failed = Vec::new();
    for seed in first..first + histories {
        let mut history = History::new(seed, false);
        if catch_unwind(AssertUnwindSafe(|| history.run())).is_err() {
            eprintln!("seed {seed} fails");
            failed.push(seed);
        }
        for (what, count) in history.runner.observer.counts {
            *counts.entry(what).or_default() += count;
        }
    }
    for (what, count) in &counts {
        println!("{count:10} {what}");
    }
    if let Some(seed) = failed.first() {
        print_story(*seed);
        panic!("{} of {histories} histories fail, first seed {seed}", failed.len());
    }
    for what in FEATURES.split(", ").chain(oracle::CAUSES).chain(liveness::DUTIES) {
        assert!(histories < DEFAULT_HISTORIES || counts.contains_key(what), "no history has exercised {what:?}");
    }
}
