//! The real logrotate takes the log away while the collector is down.

use std::collections::BTreeSet;
use std::{fs, io};

use procwarden_tests::{Event, Launch, Signal, isolated, paths, process, procwarden, wait_until};
use serde_json::Value;

use crate::collector::{Collector, Kind, section};
use crate::warden::{Warden, forwarder, id, metric};

struct Outage {
    collector: Collector,
    warden: Warden,
    /// The id of every event that was in a file when it was rotated.
    logged: BTreeSet<String>,
}

impl Outage {
    /// Four reaps, each followed by a rotation with `directives`.
    fn with_rotations(directives: &str) -> Outage {
        let collector = Collector::start(Kind::Hec, None);
        collector.state().is_down = true;
        let setup = Warden::setup(&format!("[log]\nrotate_size = 0\n{}", section(Kind::Hec, "http")));
        let warden = Warden::start_on(paths::scratch("logs").join("events.jsonl"), setup);
        wait_until("the forwarder to fail", || forwarder()["error"].is_string());
        let (rules, log) = (warden.setup.directory.join("logrotate.conf"), warden.log.display());
        let mut logged = BTreeSet::new();
        for day in 1..=4 {
            let profile = warden.reap().profile;
            let is_removal = |event: &Event| event["file.path"].as_str() == profile.to_str();
            wait_until("the profile's removal", || warden.events().iter().any(is_removal));
            // Read after the rotation, so that it has every event whatever becomes of its name.
            let rotated = fs::File::open(&warden.log).unwrap();
            let reopen = format!("kill -HUP {}; until [ -e {log} ]; do sleep 0.01; done", warden.child.id());
            // The day is written out, since a test cannot wait for the next.
            let dates = format!("dateformat -2026030{day}\nsu root root\nnocreate");
            fs::write(&rules, format!("{log} {{\n{directives}\n{dates}\npostrotate\n{reopen}\nendscript\n}}\n"))
                .unwrap();
            process::run(&Launch::new(["/usr/sbin/logrotate", "--force", "--state=/dev/null"]).arg(rules.display()));
            logged.extend(io::read_to_string(rotated).unwrap().lines().map(|line| id(&Event::parse(line))));
        }
        Outage { collector, warden, logged }
    }

    fn report(&self) -> Value {
        let report = procwarden().arg("report").arg("--json").arg(self.warden.log.display());
        serde_json::from_str(&process::run(&report)).unwrap()
    }

    fn restart(&mut self) {
        self.warden.end_with(Signal::SIGTERM);
        self.warden.start_again();
    }

    /// Brings the collector back. Returns how many events it lacks, once it has been told of just that many.
    fn end(&self) -> u64 {
        self.collector.state().is_down = false;
        self.warden.signal(Signal::SIGHUP);
        let mut missing = 0;
        wait_until("each event to be delivered or counted", || {
            let stored = self.collector.stored();
            missing = self.logged.difference(&stored.iter().map(id).collect()).count() as u64;
            let losses = stored.iter().filter(|event| event["procwarden.forwarder"] == "splunk-hec");
            losses.map(|event| event.number("procwarden.count")).sum::<u64>() == missing
        });
        assert_eq!(forwarder()["missed_events"], missing);
        missing
    }
}

#[test]
fn dated_and_compressed_files_reach_the_collector_and_the_report() {
    isolated(|| {
        let mut outage = Outage::with_rotations("rotate 9\ndateext\ncompress\ndelaycompress");
        outage.restart();
        assert_eq!((outage.end(), forwarder()["gaps"].as_u64()), (0, Some(0)));
        assert_eq!(outage.report()["reclaimed"]["profiles"], 4);
    });
}

#[test]
fn numbered_and_compressed_files_reach_the_collector() {
    isolated(|| assert_eq!(Outage::with_rotations("rotate 9\ncompress").end(), 0));
}

#[test]
fn deleted_files_are_counted_in_the_log_the_metrics_and_status() {
    isolated(|| {
        let mut outage = Outage::with_rotations("rotate 1\ncompress");
        outage.restart();
        let missing = outage.end();
        assert!((outage.logged.len() / 2..outage.logged.len()).contains(&(missing as usize)), "{missing}");

        assert_eq!(metric(r#"forwarder_missed_events_total{forwarder="splunk-hec"}"#), Some(missing as f64));
        assert!(outage.warden.status(&[]).contains(&format!("{missing} missed in 1 gap")));
        outage.warden.end_with(Signal::SIGTERM);
        fs::rename(&outage.warden.log, outage.warden.rotated(1)).unwrap();
        assert_eq!(outage.report()["lost_events"], 0);
        wait_until("a warning", || outage.warden.stderr().contains(&format!("got to them: {missing};")));
    });
}
