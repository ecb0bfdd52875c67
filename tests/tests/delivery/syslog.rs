//! Debian's rsyslog as the collector.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;

use procwarden_tests::{Event, Launch, Signal, isolated, paths, process, wait_until};

use crate::certificates::Certificates;
use crate::warden::{Warden, churn, forwarder, id, whole_lines};

struct Rsyslog {
    directory: PathBuf,
    pid: u32,
}

impl Rsyslog {
    fn start(certificates: Option<&Certificates>) -> Rsyslog {
        let directory = paths::scratch("rsyslog");
        let (files, driver) = certificates.map_or_else(Default::default, |issued| {
            let files = format!(
                r#"defaultNetstreamDriverCAFile="{}" defaultNetstreamDriverCertFile="{}"
                   defaultNetstreamDriverKeyFile="{}""#,
                issued.authority, issued.certificate, issued.key
            );
            (files, r#"streamDriver.name="gtls" streamDriver.mode="1" streamDriver.authMode="anon""#)
        });
        let config = format!(
            r#"global(maxMessageSize="17k" {files})
            module(load="imtcp" {driver})
            input(type="imtcp" address="127.0.0.1" port="6514" ruleset="remote")
            template(name="parsed" type="string" string="{{\"priority\":\"%pri-text%\",\"host\":\"%hostname%\",\"app\":\"%app-name%\",\"id\":\"%msgid%\",\"time\":\"%timereported:::date-rfc3339%\",\"message\":%msg%}}\n")
            ruleset(name="remote") {{ action(type="omfile" file="{0}/received" template="parsed") }}
            action(type="omfile" file="{0}/own")"#,
            directory.display()
        );
        fs::write(directory.join("conf"), config).unwrap();
        let mut rsyslog = Rsyslog { directory, pid: 0 };
        rsyslog.start_again();
        rsyslog
    }

    fn start_again(&mut self) {
        let config = self.directory.join("conf");
        self.pid = process::spawn(&Launch::new(["/usr/sbin/rsyslogd", "-n", "-iNONE", "-f"]).arg(config.display()));
        wait_until("rsyslog to listen", || {
            assert!(process::is_alive(self.pid), "rsyslog has ended");
            TcpStream::connect("127.0.0.1:6514").is_ok()
        });
    }

    fn end_with(&self, signal: Signal) {
        process::signal(self.pid, signal);
        process::wait_gone(&[self.pid]);
    }

    /// With the header as rsyslog understood it.
    fn messages(&self) -> Vec<Event> {
        whole_lines(&fs::read(self.directory.join("received")).unwrap_or_default())
    }

    fn events(&self) -> Vec<Event> {
        self.messages().iter().map(|message| Event(message["message"].clone().into())).collect()
    }
}

fn section(trusted: Option<&Certificates>) -> String {
    let address = trusted.map_or("url = 'tcp://127.0.0.1:6514'".to_owned(), |certificates| {
        format!("url = 'tls://127.0.0.1'\nca_file = '{}'", certificates.authority)
    });
    format!("[[forward]]\nkind = 'syslog'\n{address}")
}

fn ride_out_restarts(certificates: Option<&Certificates>) {
    let mut rsyslog = Rsyslog::start(certificates);
    let warden = Warden::start(&format!("[log]\nevents = 'all'\n{}", section(certificates)));
    churn(1, 10_000);
    warden.reap();
    warden.expect_delivered(|| rsyslog.events());
    wait_until("the close to confirm them", || forwarder()["lag_bytes"] == 0);
    assert_eq!(rsyslog.events().iter().filter(|event| event.action() == "monitor-started").count(), 1);

    rsyslog.end_with(Signal::SIGTERM);
    warden.reap();
    wait_until("the outage to show", || forwarder()["state"] == "retrying");
    rsyslog.start_again();
    warden.expect_delivered(|| rsyslog.events());

    // The kernel takes these events for rsyslog, which never reads them.
    process::stop(rsyslog.pid);
    warden.reap();
    let sockets = Launch::new(["ss", "--no-header", "--tcp", "--numeric", "sport = 6514"]);
    let has_unread = |line: &str| line.split_whitespace().nth(1) != Some("0");
    wait_until("bytes to lie unread", || process::run(&sockets).lines().any(has_unread));
    rsyslog.end_with(Signal::SIGKILL);
    rsyslog.start_again();
    warden.expect_delivered(|| rsyslog.events());

    let (logged, messages) = (warden.events(), rsyslog.messages());
    assert!(logged.iter().any(|event| event.0.to_string().len() > 8 << 10), "no event tried the size limit");
    for message in messages {
        let event = logged.iter().find(|event| message["message.event.id"] == id(event));
        let Some(event) = event else { continue };
        assert_eq!(message["message"], *event.0);
        let priority = if event["event.kind"] == "alert" { "daemon.warning" } else { "daemon.info" };
        let header = ["priority", "host", "app", "id", "time"].map(|field| message.text(field));
        assert_eq!(header, [priority, event.text("host.name"), "procwarden", event.action(), event.text("@timestamp")]);
    }
}

#[test]
fn rsyslog_gets_every_event_over_tcp_through_a_stop_and_a_kill() {
    isolated(|| ride_out_restarts(None));
}

#[test]
fn rsyslog_gets_every_event_over_tls_through_a_stop_and_a_kill() {
    isolated(|| ride_out_restarts(Some(&Certificates::for_loopback())));
}

fn expect_refusal(rsyslog: &Rsyslog, config: &str, reason: &str) {
    let _warden = Warden::start(config);
    wait_until("the refusal", || forwarder()["error"].as_str().is_some_and(|error| error.contains(reason)));
    assert!(rsyslog.events().is_empty() && forwarder()["delivered_events"] == 0);
}

#[test]
fn a_certificate_for_another_host_or_from_another_authority_gets_no_event() {
    isolated(|| {
        let certificates = Certificates::issue("DNS:elsewhere.example");
        let rsyslog = Rsyslog::start(Some(&certificates));
        expect_refusal(&rsyslog, &section(Some(&certificates)), "not valid for name");
        expect_refusal(&rsyslog, &section(Some(&Certificates::for_loopback())), "invalid peer certificate");
    });
}

#[test]
fn rsyslog_with_a_version_1_certificate_gets_events_only_once_that_is_pinned() {
    isolated(|| {
        let certificates = Certificates::like_splunks("rsa:2048");
        let rsyslog = Rsyslog::start(Some(&certificates));
        let pinning = |pinned: &Certificates| {
            format!("[[forward]]\nkind = 'syslog'\nurl = 'tls://127.0.0.1'\nfingerprint = '{}'", pinned.fingerprint())
        };
        expect_refusal(&rsyslog, &section(Some(&certificates)), "set fingerprint = ");
        expect_refusal(&rsyslog, &pinning(&Certificates::for_loopback()), "not one that `fingerprint` names");
        Warden::start(&pinning(&certificates)).expect_delivered(|| rsyslog.events());
    });
}

#[test]
fn plain_text_sent_to_a_tls_port_does_not_count_as_delivered() {
    isolated(|| expect_refusal(&Rsyslog::start(Some(&Certificates::for_loopback())), &section(None), ""));
}
