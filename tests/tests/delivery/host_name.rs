//! `PROCWARDEN_HOST_NAME`.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use procwarden_tests::paths::NOBODY;
use procwarden_tests::{Browser, Daemon, Event, Puppet, isolated, patience, process, procwarden, wait_for};

use crate::collector::Request;
use crate::receiver::{ORIGIN, PATH, Receiver};
use crate::warden::Warden;

const NODE: &str = "gke-agents-pool-1-7f3c.c.example.internal";

#[test]
fn the_log_and_every_forwarder_give_the_name_in_either_format() {
    isolated(|| {
        let webhook = Receiver::start();
        for (number, (format, field)) in [("ecs", "host.name"), ("ocsf", "device.name")].into_iter().enumerate() {
            let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
            let [syslog, hec] = listeners.each_ref().map(|listener| listener.local_addr().unwrap());
            let config = format!(
                "[log]\nformat = '{format}'\n\
                 [[forward]]\nkind = 'syslog'\nurl = 'tcp://{syslog}'\n\
                 [[forward]]\nkind = 'splunk-hec'\nurl = 'http://{hec}'\ntoken_env = 'TOKEN'\n\
                 [[forward]]\nkind = 'webhook'\nurl = '{ORIGIN}{PATH}'"
            );
            let variable = format!("PROCWARDEN_HOST_NAME={NODE}").leak();
            let setup = Warden::setup(&config).behind(&["env", "TOKEN=abc", variable]);
            let warden = Warden::start_on(setup.directory.join("events.log"), setup);
            warden.reap();
            let [syslog, mut hec] = listeners.map(|listener| {
                listener.set_nonblocking(true).unwrap();
                let (stream, _) = wait_for("a connection", || listener.accept().ok());
                stream.set_read_timeout(Some(patience())).unwrap();
                BufReader::new(stream)
            });

            assert!(warden.events().iter().all(|event| event[field] == NODE));
            // LENGTH <PRIORITY>VERSION TIMESTAMP HOSTNAME
            assert_eq!(syslog.split(b' ').nth(3).unwrap().unwrap(), NODE.as_bytes());
            let body = Request::read(&mut hec).unwrap().body;
            assert_eq!(Event::parse(body.lines().next().unwrap())["host"], NODE);
            let text = webhook.messages_for(number as u64 + 1)[number].text("text").replace('\u{200b}', "");
            assert!(text.contains(&format!(" on `{NODE}`")), "{text}");
        }
    });
}

#[test]
fn white_space_is_no_part_of_the_name_and_an_empty_one_leaves_the_kernels() {
    isolated(|| {
        let kernels = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
        for (variable, wanted) in
            [("PROCWARDEN_HOST_NAME= node-1\r\n", "node-1"), ("PROCWARDEN_HOST_NAME=", kernels.trim())]
        {
            let mut daemon = Daemon::setup().behind(&["env", variable]).start();
            assert_eq!(daemon.all("monitor-started")[0]["host.name"], wanted);
            daemon.stop();
        }
    });
}

#[test]
fn report_takes_this_hosts_user_names_for_a_log_under_that_name_and_no_other() {
    isolated(|| {
        let daemon = Daemon::setup().behind(&["env", "PROCWARDEN_HOST_NAME=node-1"]);
        // The daemon never sees the owner, and so logs only a uid.
        let mut owner = Puppet::start_as(&Puppet::launch("script").user(NOBODY));
        let browser = owner.open(&Browser::new());
        owner.kill();
        let daemon = daemon.start();
        daemon.on_workload("workload-suspected", browser.pid);

        let report_on = |host: &str| {
            let report = procwarden().arg("report").arg(daemon.log.display());
            process::run(&report.behind(&["env", &format!("PROCWARDEN_HOST_NAME={host}")]))
        };
        assert!(report_on("node-1").contains("nobody"), "{}", report_on("node-1"));
        assert!(report_on("node-2").contains("uid 65534"), "{}", report_on("node-2"));
    });
}
