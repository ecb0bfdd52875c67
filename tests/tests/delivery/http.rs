//! Splunk HEC and the bulk API.

use std::fs;

use procwarden_tests::script::{Script, launcher};
use procwarden_tests::{Event, Signal, isolated, process, wait_for, wait_until};

use crate::certificates::Certificates;
use crate::collector::{Collector, Kind, Mishap, TOKEN, section};
use crate::warden::{Warden, action, churn, forwarder, get, health, id};

const ROTATING: &str = "[log]\nevents = 'all'\nrotate_size = '16KiB'\nkeep = 200\n";

/// Each mishap, then an outage during which the log rotates and the daemon is killed.
fn ride_out_trouble(kind: Kind) -> Collector {
    let collector = Collector::start(kind, None);
    let mut warden = Warden::start(&format!("{ROTATING}{}", section(kind, "http")));
    wait_until("the first event", || !collector.stored().is_empty());
    for mishaps in [[Mishap::Status(429), Mishap::HalfBusy], [Mishap::Status(502), Mishap::StoreThenDrop]] {
        collector.state().mishaps.extend(mishaps);
        warden.reap();
        warden.expect_delivered(|| collector.stored());
    }
    collector.state().mishaps.push_back(Mishap::Drop);
    while !collector.state().mishaps.is_empty() {
        warden.reap();
        warden.expect_delivered(|| collector.stored());
    }
    assert_eq!(forwarder()["refused_events"], 0);

    collector.state().is_down = true;
    churn(30, 10);
    warden.reap();
    wait_until("the outage to show", || {
        forwarder()["state"] == "retrying" && forwarder()["lag_bytes"].as_u64() > Some(32 << 10)
    });
    warden.end_with(Signal::SIGKILL);
    warden.start_again();
    warden.reap();
    collector.state().is_down = false;
    warden.expect_delivered(|| collector.stored());
    wait_until("the lag to go", || forwarder()["lag_bytes"] == 0);
    assert!(!warden.stderr().contains("ERROR") && !warden.stderr().contains("is gone"));
    collector
}

#[test]
fn hec_gets_every_event_through_errors_drops_rotation_and_a_kill_of_the_daemon() {
    isolated(|| {
        let stored = ride_out_trouble(Kind::Hec).stored();
        // The daemon's first event would come a second time if the restart had begun from the start.
        assert!(stored.iter().filter(|event| id(event) == id(&stored[0])).count() == 1);
    });
}

#[test]
fn bulk_gets_every_event_through_errors_drops_rotation_and_a_kill_of_the_daemon() {
    isolated(|| {
        let collector = ride_out_trouble(Kind::Bulk);
        assert!(collector.state().indexes.iter().all(|index| index == "logs-procwarden-default"));
    });
}

fn refuse_one(kind: Kind, has_failure_store: bool) {
    let collector = Collector::start(kind, None);
    collector.state().has_failure_store = has_failure_store;
    collector.state().refused_action = "owner-died";
    let warden = Warden::start(&format!("[log]\nformat = 'ocsf'\n{}index = 'browsers'", section(kind, "http")));
    warden.reap();
    let refused: Vec<_> = warden.events().into_iter().filter(|event| action(event) == "owner-died").collect();
    warden.expect_delivered(|| [collector.stored(), refused.clone()].concat());
    wait_until("the refusal to be counted", || forwarder()["refused_events"] == 1);
    wait_until("the refusal to be told", || warden.stderr().contains(&id(&refused[0])));
    assert!(collector.state().indexes.iter().all(|index| index == "browsers"));
}

#[test]
fn an_event_that_hec_refuses_does_not_block_the_rest() {
    isolated(|| refuse_one(Kind::Hec, false));
}

#[test]
fn an_event_that_bulk_refuses_does_not_block_the_rest() {
    isolated(|| refuse_one(Kind::Bulk, false));
}

#[test]
fn an_event_that_goes_to_the_failure_store_counts_as_refused() {
    isolated(|| refuse_one(Kind::Bulk, true));
}

#[test]
fn three_502s_open_the_circuit_with_one_error_and_sighup_closes_it() {
    isolated(|| {
        let collector = Collector::start(Kind::Hec, None);
        collector.state().mishaps.extend([Mishap::Status(502); 3]);
        let warden = Warden::start(&section(Kind::Hec, "http"));
        wait_until("the circuit to open", || forwarder()["state"] == "circuit-open");
        warden.reap();
        assert_eq!((collector.state().requests, health()["status"].as_str()), (3, Some("degraded")));
        assert_eq!(warden.stderr().matches("ERROR").count(), 1);
        let shown = [warden.stderr(), health().to_string(), get("/metrics").unwrap()].concat();
        assert!(shown.contains("HTTP status 502") && !shown.contains(TOKEN), "{shown}");

        warden.signal(Signal::SIGHUP);
        warden.expect_delivered(|| collector.stored());
        wait_until("the daemon to be well", || health()["status"] == "ok");
    });
}

#[test]
fn drops_on_a_port_with_502_in_it_and_a_refused_token_only_back_off() {
    isolated(|| {
        let collector = Collector::start(Kind::Bulk, None);
        collector.state().mishaps.extend([Mishap::Drop, Mishap::Drop, Mishap::Drop, Mishap::Status(401)]);
        let warden = Warden::start(&section(Kind::Bulk, "http"));
        warden.reap();
        warden.expect_delivered(|| collector.stored());
        assert!(!warden.stderr().contains("ERROR"));
    });
}

#[test]
fn https_sends_nothing_until_the_certificate_is_trusted() {
    isolated(|| {
        let (certificates, others) = (Certificates::for_loopback(), Certificates::for_loopback());
        let collector = Collector::start(Kind::Hec, Some(&certificates));
        let config =
            |trusted: &Certificates| format!("{}ca_file = '{}'", section(Kind::Hec, "https"), trusted.authority);
        let warden = Warden::start(&config(&others));
        wait_until("the refusal", || forwarder()["error"].as_str().is_some_and(|error| error.contains("certificate")));
        assert_eq!(collector.state().requests, 0);

        warden.reconfigure(&config(&certificates));
        warden.reap();
        warden.expect_delivered(|| collector.stored());
    });
}

#[test]
fn a_forwarder_added_later_sends_the_past_and_an_orderly_stop_sends_the_rest() {
    isolated(|| {
        let collector = Collector::start(Kind::Hec, None);
        let mut warden = Warden::start("");
        warden.reap();
        warden.reconfigure(&section(Kind::Hec, "http"));
        warden.expect_delivered(|| collector.stored());
        warden.end_with(Signal::SIGTERM);
        let stored = collector.stored();
        assert_eq!(stored.iter().map(id).collect::<Vec<_>>(), warden.events().iter().map(id).collect::<Vec<_>>());
        assert_eq!(action(stored.last().unwrap()), "monitor-stopped");
    });
}

#[test]
fn a_reap_of_playwrights_chromium_has_all_but_its_arguments_where_splunk_extracts_fields() {
    isolated(|| {
        let warden = Warden::start("");
        let script = Script::start(&launcher("playwright.js", "launch"));
        process::signal(script.owner, Signal::SIGKILL);
        let line = wait_for("the reap", || {
            let log = fs::read_to_string(&warden.log).unwrap();
            let mut lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            lines.find(|line| Event::parse(line).action() == "workload-reaped").map(str::to_owned)
        });
        let arguments = line.find(r#""args":"#).unwrap();
        assert!(line.len() > 5000 && arguments < 5000, "{line}");
        let mut whole = Event::parse(&line).0.as_ref().clone();
        whole["process"]["args"].take();
        assert_eq!(*Event::parse(&format!(r#"{}"args":null}}}}"#, &line[..arguments])).0, whole);
    });
}
