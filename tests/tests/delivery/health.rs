//! `status`, its JSON and `/healthz` tell one story. The probes that Kubernetes could use pass throughout.

use std::fs;

use procwarden_tests::paths::NOBODY;
use procwarden_tests::{Signal, isolated, wait_until};
use serde_json::{Value, json};

use crate::collector::{Collector, Kind, section};
use crate::full_disk::{full_disk, make_room, start_on};
use crate::warden::{Warden, health, metric};

/// `status` has to succeed, and `/healthz` to answer 200, for this to return.
#[track_caller]
fn expect(warden: &Warden, problems: &[&str]) {
    let (word, text) = match problems {
        [] => ("ok", "healthy".to_owned()),
        _ => ("degraded", format!("degraded ({})", problems.join(", "))),
    };
    wait_until(&format!("all three to say {text}"), || {
        let (route, status) = (health(), serde_json::from_str::<Value>(&warden.status(&["--json"])).unwrap());
        let agrees = |it: &Value| it["healthy"] == problems.is_empty() && it["problems"] == json!(problems);
        let first_line = warden.status(&[]).lines().next().unwrap().strip_prefix("Health").unwrap().trim().to_owned();
        agrees(&route) && agrees(&status) && route["status"] == word && first_line == text
    });
}

#[test]
fn a_ledger_that_cannot_be_written_degrades_it_until_it_can_though_nothing_else_happens() {
    isolated(|| {
        let setup = Warden::setup("");
        let in_the_way = setup.state_dir().join("ledger.json.new");
        fs::create_dir_all(&in_the_way).unwrap();
        let warden = Warden::start_on(setup.directory.join("events.jsonl"), setup);
        expect(&warden, &["ledger-unwritable"]);
        assert!(warden.status(&[]).contains("cannot write the ledger"));
        assert_eq!(metric("ledger_writable"), Some(0.0));

        fs::remove_dir(in_the_way).unwrap();
        expect(&warden, &[]);
        assert!(warden.setup.state_dir().join("ledger.json").exists());
    });
}

#[test]
fn a_full_disk_degrades_it_until_there_is_room() {
    isolated(|| {
        let disk = full_disk();
        let warden = start_on(&disk);
        expect(&warden, &["log-unwritable", "ledger-unwritable"]);
        make_room(&disk);
        expect(&warden, &[]);
    });
}

#[test]
fn a_collector_that_is_down_degrades_it_before_the_circuit_opens() {
    isolated(|| {
        let warden = Warden::start(&section(Kind::Hec, "http"));
        expect(&warden, &["forwarder-failing"]);
        assert_eq!(health()["forwarders"][0]["state"], "retrying");
        let _collector = Collector::start(Kind::Hec, None);
        warden.signal(Signal::SIGHUP);
        expect(&warden, &[]);
    });
}

#[test]
fn it_is_degraded_without_the_probes() {
    isolated(|| {
        let warden = Warden::spawn("/dev/null".into(), Warden::setup("").user(NOBODY));
        wait_until("the socket", || warden.setup.socket().exists());
        expect(&warden, &["no-probes"]);
    });
}

#[test]
fn a_position_that_cannot_be_stored_degrades_it_until_it_can() {
    isolated(|| {
        let _collector = Collector::start(Kind::Hec, None);
        let setup = Warden::setup(&section(Kind::Hec, "http"));
        let in_the_way = setup.state_dir().join("forward-splunk-hec.new");
        fs::create_dir_all(&in_the_way).unwrap();
        let warden = Warden::start_on(setup.directory.join("events.jsonl"), setup);
        expect(&warden, &["position-unwritable"]);
        fs::remove_dir(in_the_way).unwrap();
        expect(&warden, &[]);
    });
}
