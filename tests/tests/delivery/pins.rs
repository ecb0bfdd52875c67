//! Trusting a collector's certificate by its fingerprint.

use procwarden_tests::{isolated, wait_for};
use rustls::version::{TLS12, TLS13};

use crate::certificates::Certificates;
use crate::collector::{Collector, Kind, section};
use crate::warden::{Warden, forwarder, id};

const KEYS: [&str; 3] = ["rsa:2048", "ec -pkeyopt ec_paramgen_curve:P-256", "ec -pkeyopt ec_paramgen_curve:P-384"];

fn config(line: &str) -> String {
    format!("{}{line}", section(Kind::Hec, "https"))
}

fn pinning(certificates: &Certificates) -> String {
    config(&format!("fingerprint = '{}'", certificates.fingerprint()))
}

fn error() -> String {
    wait_for("the refusal", || forwarder()["error"].as_str().map(str::to_owned))
}

#[test]
fn splunks_stock_certificate_is_refused_with_the_line_that_pins_it() {
    isolated(|| {
        let stock = Certificates::like_splunks("rsa:2048");
        let collector = Collector::start(Kind::Hec, Some(&stock));
        let warden = Warden::start(&config(&format!("ca_file = '{}'", stock.authority)));
        let error = error();
        assert!(error.starts_with("invalid peer certificate: it is X.509 v1"), "{error}");
        assert!(error.contains(stock.fingerprint().split_once('=').unwrap().1), "{error}");
        assert_eq!(collector.state().requests, 0);

        warden.reconfigure(&config(error.rsplit_once("set ").unwrap().1));
        warden.reap();
        warden.expect_delivered(|| collector.stored());
    });
}

#[test]
fn only_a_server_with_the_pinned_certificate_and_its_key_gets_the_token() {
    isolated(|| {
        let collector = Collector::start(Kind::Hec, None);
        for key in KEYS {
            let (pinned, other) = (Certificates::like_splunks(key), Certificates::like_splunks(key));
            let without_key = Certificates { key: other.key.clone(), ..pinned.clone() };
            let pinned_in_chain = Certificates { authority: pinned.certificate.clone(), ..other };
            for version in [&TLS12, &TLS13] {
                for (shown, reason) in
                    [(&pinned_in_chain, "not one that `fingerprint`"), (&without_key, "lacks the key")]
                {
                    collector.state().tls = Some(shown.server(&[version]));
                    let warden = Warden::start(&pinning(&pinned));
                    let error = error();
                    assert!(error.contains(reason), "{key}, {version:?}: {error}");
                    let first = id(&warden.events()[0]);
                    assert!(collector.stored().iter().all(|event| id(event) != first));
                }

                collector.state().tls = Some(pinned.server(&[version]));
                Warden::start(&pinning(&pinned)).expect_delivered(|| collector.stored());
            }
        }
    });
}

#[test]
fn any_of_several_pins_will_do_and_a_pin_excludes_what_the_system_trusts() {
    isolated(|| {
        let (trusted, other) = (Certificates::for_loopback(), Certificates::for_loopback());
        let collector = Collector::start(Kind::Hec, Some(&trusted));
        let warden = Warden::start_with(&[&format!("SSL_CERT_FILE={}", trusted.authority)], &pinning(&other));
        assert!(error().contains("not one that `fingerprint`") && collector.state().requests == 0);

        warden.reconfigure(&config(&format!("fingerprint = {:?}", [other.fingerprint(), trusted.fingerprint()])));
        warden.reap();
        warden.expect_delivered(|| collector.stored());
    });
}

#[test]
fn a_pin_is_refused_beside_an_authority_and_without_tls() {
    isolated(|| {
        let pin = format!("fingerprint = '{}'\n", "ab".repeat(32));
        for (config, hint) in [
            (config(&format!("{pin}ca_file = '/ca.pem'")), "not both"),
            (format!("{}{pin}", section(Kind::Hec, "http")), "starts with https://"),
        ] {
            let error = Warden::refusal(&[], &config);
            assert!(error.contains(hint), "{error}");
        }
    });
}
