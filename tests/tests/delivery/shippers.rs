//! The shipper examples in docs/forwarding.md, and the paths that the manual gives.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use procwarden_tests::{Event, Launch, Signal, isolated, paths, process, wait_until};

use crate::warden::{Warden, churn};

const MANUAL: &str = include_str!("../../../docs/forwarding.md");
const CONFIG: &str = include_str!("../../../packaging/config.toml");

fn packaged_log() -> &'static str {
    CONFIG.lines().find_map(|line| line.strip_prefix("path = ")).unwrap().trim_matches('"')
}

/// The blocks of code under the heading "Shippers".
fn examples() -> impl Iterator<Item = &'static str> {
    MANUAL.split_once("## Shippers").unwrap().1.split("```").skip(1).step_by(2)
}

fn paths_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|character: char| !character.is_alphanumeric() && !"/._-".contains(character));
    words.map(|word| word.trim_end_matches(['.', '/'])).filter(|word| word.starts_with('/'))
}

#[test]
fn the_manuals_paths_are_those_of_the_packaged_config() {
    let packaged: Vec<_> = paths_in(CONFIG).collect();
    let pages = fs::read_dir(paths::checkout().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|page| page.extension().is_some_and(|extension| extension == "md"));
    for page in pages.chain([paths::checkout().join("README.md")]) {
        for path in paths_in(&fs::read_to_string(&page).unwrap()) {
            let is_ours =
                ["/var/log", "/run", "/etc"].iter().any(|top| path.starts_with(&format!("{top}/procwarden/")));
            let is_config = path == "/etc/procwarden/config.toml" || path.starts_with("/etc/procwarden/config.d");
            let is_rotated_log = path.starts_with(&format!("{}.", packaged_log()));
            let is_known = packaged.contains(&path) || is_config || is_rotated_log;
            assert!(!is_ours || is_known, "{} has {path}, and packaging/config.toml does not", page.display());
        }
    }
    let reads_the_log: Vec<_> = examples().map(|code| paths_in(code).any(|path| path == packaged_log())).collect();
    assert_eq!(reads_the_log, [true; 4]);
}

#[test]
fn rsyslog_set_up_as_in_the_manual_ships_every_event_through_rotations_and_a_restart() {
    isolated(|| {
        let directory = paths::scratch("shipper");
        let shipped = directory.join("shipped");
        let example = examples().find(|code| code.contains("imfile")).unwrap();
        let (before, rest) = example.split_once(r#"type="omkafka""#).unwrap();
        let output = format!(r#"type="omfile" file={shipped:?} template="line""#);
        let after = rest.split_once(')').unwrap().1;
        // Debian's rsyslog.conf has the work directory.
        let config = format!("$WorkDirectory {}\n{before}{output}){after}", directory.display());
        fs::write(directory.join("conf"), config.replace(r#"module(load="omkafka")"#, "")).unwrap();
        let rsyslog = Launch::new(["/usr/sbin/rsyslogd", "-n", "-iNONE", "-f"]).arg(directory.join("conf").display());
        // Kafka's messages need no line feed, so the file has none.
        let received = || {
            let bytes = fs::read(&shipped).unwrap_or_default();
            let values = serde_json::Deserializer::from_slice(&bytes).into_iter::<serde_json::Value>();
            values.map_while(Result::ok).map(|value| Event(value.into())).collect::<Vec<_>>()
        };

        process::run(&Launch::new(["mount", "-t", "tmpfs", "tmpfs", "/var/log"]));
        fs::create_dir(Path::new(packaged_log()).parent().unwrap()).unwrap();
        let setup = Warden::setup("[log]\nevents = 'all'\nrotate_size = '256KiB'\nkeep = 200");
        let warden = Warden::start_on(packaged_log().into(), setup);
        let rotate = || {
            let next = (1..).map(|number| warden.rotated(number)).find(|path| !path.exists()).unwrap();
            while !next.exists() {
                churn(1, 10_000);
                warden.reap();
            }
        };

        let pid = process::spawn(&rsyslog);
        warden.expect_delivered(received);
        process::signal(pid, Signal::SIGTERM);
        process::wait_gone(&[pid]);
        warden.reap();
        process::spawn(&rsyslog);
        for _ in 0..3 {
            warden.expect_delivered(received);
            rotate();
        }
        warden.expect_delivered(received);

        let texts = |events: Vec<Event>| events.iter().map(|event| event.0.to_string()).collect::<BTreeSet<_>>();
        let arrived = texts(received());
        assert!(arrived.iter().any(|text| text.len() > 8 << 10), "no event tried the size limit");
        wait_until("each to equal a line of the log", || arrived.is_subset(&texts(warden.events())));
    });
}
