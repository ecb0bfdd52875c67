//! The metrics and the alert rules, as Prometheus's own tool sees them.

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpListener;

use procwarden_tests::{Browser, Launch, Puppet, isolated, paths, process, wait_for, wait_until};

use crate::collector::{Kind, section};
use crate::warden::{Warden, get, metric};

fn names(text: &str) -> BTreeSet<String> {
    let words = text.split(|character: char| !character.is_ascii_lowercase() && character != '_');
    let family =
        |word: &str| ["_bucket", "_sum", "_count"].iter().fold(word, |word, end| word.trim_end_matches(end)).to_owned();
    words.filter(|word| word.starts_with("procwarden_")).map(family).collect()
}

#[test]
fn the_metrics_tell_what_happened_and_promtool_accepts_them() {
    isolated(|| {
        // Nothing listens for the forwarder.
        let warden = Warden::start(&section(Kind::Bulk, "http"));
        Puppet::start("script").open(&Browser::new());
        let browser = warden.reap();
        warden.wait_logged("profile-removed", browser.pid);
        wait_until("one owned workload", || metric(r#"workloads{state="owned"}"#) == Some(1.0));
        assert_eq!(metric(r#"workloads_reaped_total{rule="owner-died"}"#), Some(1.0));
        assert_eq!(metric(r#"processes_killed_total{rule="owner-died"}"#), Some(4.0));
        assert_eq!(metric("reaction_seconds_count"), Some(1.0));
        for series in ["memory_reclaimed_bytes_total", "disk_reclaimed_bytes_total", "table_entries", "processes"] {
            assert!(metric(series) > Some(0.0), "{series}");
        }
        let size = || fs::metadata(&warden.log).unwrap().len() as f64;
        wait_until("the whole log to lag", || {
            metric(r#"forwarder_lag_bytes{forwarder="elasticsearch"}"#) == Some(size())
        });

        let (page, file) = (get("/metrics").unwrap(), paths::scratch("metrics").join("page"));
        fs::write(&file, &page).unwrap();
        process::run(&Launch::new([file.display()]).in_shell(r#"promtool check metrics < "$1""#));
        let named_in = |file: &str| names(&fs::read_to_string(paths::checkout().join(file)).unwrap());
        assert_eq!(named_in("docs/metrics.md"), names(&page));
        assert!(named_in("packaging/alerts.yml").is_subset(&names(&page)));
    });
}

#[test]
fn promtool_accepts_the_alert_rules_and_each_fires_when_it_should() {
    isolated(|| {
        let file = |name: &str| paths::checkout().join("packaging").join(name).display().to_string();
        process::run(&Launch::new(["promtool", "check", "rules", "--lint-fatal", &file("alerts.yml")]));
        process::run(&Launch::new(["promtool", "test", "rules", &file("alerts.test.yml")]));
    });
}

#[test]
fn sighup_moves_the_metrics_unless_the_new_address_is_taken() {
    isolated(|| {
        let warden = Warden::start("");
        let taken = TcpListener::bind("127.0.0.1:9478").unwrap();
        warden.reconfigure("[metrics]\nlisten = '127.0.0.1:9478'");
        wait_until("the refusal", || warden.stderr().contains("cannot serve metrics on 127.0.0.1:9478"));
        wait_for("the old address to answer", || get("/healthz"));

        drop(taken);
        warden.reconfigure("[metrics]\nlisten = '127.0.0.1:9478'");
        wait_for("the new address to answer", || std::net::TcpStream::connect("127.0.0.1:9478").ok());
        assert_eq!(get("/healthz"), None);
    });
}
