//! What `procwarden doctor` finds.

use crate::{Event, Launch};

/// Flags that keep it from the machine's own config and folders.
pub const PLACES: &str = "--config /dev/null --state-dir /tmp/state/new --socket /tmp/run/control.sock";

/// Each failed check, as "name: detail".
pub fn failures(procwarden: Launch, flags: &str) -> Vec<String> {
    crate::assert_isolated();
    let output = procwarden.command().args(["doctor", "--json"]).args(flags.split(' ')).output().unwrap();
    assert!(!output.stdout.is_empty(), "{output:?}");
    let examination = Event::parse(str::from_utf8(&output.stdout).unwrap());
    let failed = examination["checks"].as_array().unwrap().iter().filter(|check| check["outcome"] == "fail");
    let failed: Vec<String> = failed
        .map(|check| format!("{}: {}", check["name"].as_str().unwrap(), check["detail"].as_str().unwrap()))
        .collect();
    assert_eq!(output.status.code(), Some(!failed.is_empty() as i32));
    assert_eq!(examination["passed"], failed.is_empty());
    failed
}

/// `expected` has the name of each failed check, and a part of its detail.
#[track_caller]
pub fn assert_failures(failed: &[String], expected: &[(&str, &str)]) {
    assert_eq!(failed.len(), expected.len(), "{failed:#?}");
    for (found, (name, cure)) in failed.iter().zip(expected) {
        assert!(found.starts_with(name) && found.contains(cure), "{found}");
    }
}
