//! `procwarden leaks`, and `procwarden reap` on what it lists.

use std::path::Path;

use procwarden_tests::paths::NOBODY;
use procwarden_tests::project::{Leak, Project};
use procwarden_tests::{Browser, Daemon, Launch, Puppet, isolated, process, procwarden, scene, wait_until};
use serde_json::{Value, json};

use crate::{DAEMONS, daemons, expect_flagged, expect_untouched, size};

fn leaks(flags: &[&str]) -> String {
    process::run(&flags.iter().fold(procwarden().arg("leaks"), Launch::arg))
}

fn parse(text: String) -> Value {
    serde_json::from_str(&text).unwrap()
}

fn sorted(mut pids: Vec<u32>) -> Vec<u32> {
    pids.sort_unstable();
    pids
}

fn numbers(listing: &Value, field: &str) -> Vec<u64> {
    listing["leaks"].as_array().unwrap().iter().map(|leak| leak[field].as_u64().unwrap()).collect()
}

fn pids(listing: &Value) -> Vec<u32> {
    sorted(numbers(listing, "pid").into_iter().map(|pid| pid as u32).collect())
}

#[track_caller]
fn entry(listing: &Value, pid: u32) -> &Value {
    let found = listing["leaks"].as_array().unwrap().iter().find(|leak| leak["pid"] == pid);
    found.unwrap_or_else(|| panic!("pid {pid} is not in {listing:#}"))
}

/// Runs the command that the listing gives for a tree.
#[track_caller]
fn end_as_told(entry: &Value, socket: &Path) {
    let words = entry["command"].as_str().unwrap().strip_prefix("procwarden ").unwrap().split(' ');
    process::run(&words.fold(procwarden(), Launch::arg).env("PROCWARDEN_SOCKET", socket.display()));
}

#[track_caller]
fn expect_refusal(pids: &[u32], socket: &Path) {
    for &pid in pids {
        let reap = procwarden().arg("reap").arg(pid).env("PROCWARDEN_SOCKET", socket.display());
        assert!(!reap.command().output().unwrap().status.success() && process::is_alive(pid), "pid {pid} was taken");
    }
}

#[test]
fn with_a_daemon_it_lists_each_tree_largest_first_with_who_left_it_and_reap_ends_them() {
    isolated(|| {
        let daemon = Daemon::start();
        let (wanted, agent) = (Leak::server("node mcp_client.js node notes_server.js"), Project::agent(&DAEMONS));
        let services = daemons(&agent);
        let left = Leak::one_of_each();
        let browser = scene::left_behind(&Browser::new());
        agent.kill_owner();
        left.iter().for_each(|leak| leak.abandon(&daemon));
        for leak in &left {
            expect_flagged(&daemon, leak);
        }

        let (listing, text) = (parse(daemon.ask(&["leaks", "--json"])), daemon.ask(&["leaks"]));
        assert_eq!(pids(&listing), sorted(left.iter().map(|leak| leak.main).chain([browser.pid]).collect()), "{text}");
        let sizes = numbers(&listing, "memory_bytes");
        assert!(sizes.is_sorted_by(|first, second| first >= second), "{text}");
        assert_eq!((&listing["history"], &listing["memory_bytes"]), (&json!(true), &json!(sizes.iter().sum::<u64>())));
        for (leak, owner) in left.iter().zip(["node mcp_client.js", "python pool.py", "claude"]) {
            let entry = entry(&listing, leak.main);
            assert_eq!([&entry["class"], &entry["certainty"], &entry["user"]], [leak.class, "abandoned", "root"]);
            assert_eq!(entry["members"].as_array().unwrap().len(), size(leak), "{entry}");
            assert!(entry["left_by"].as_str().unwrap().contains(owner) && entry["evidence"][0].is_string(), "{entry}");
            assert!(entry["age_ms"].as_u64().unwrap() > 5000);
            assert!(text.contains(entry["name"].as_str().unwrap()) && text.contains(owner), "{text}");
        }
        assert_eq!(entry(&listing, left[2].main)["ports"], json!([5173]));
        assert!(text.contains("5173") && text.contains("procwarden reap") && !text.contains("guess"), "{text}");
        assert_eq!(pids(&parse(daemon.ask(&["leaks", "--json", "--user", "nobody"]))), [0; 0]);
        expect_untouched(&daemon, &pids(&listing));

        let socket = daemon.setup.socket();
        expect_refusal(&[wanted.project.owner, services[0]], &socket);
        pids(&listing).into_iter().for_each(|pid| end_as_told(entry(&listing, pid), &socket));
        left.iter().for_each(|leak| leak.project.wait_all_gone());
        browser.wait_gone();
        wait_until("an empty listing", || pids(&parse(daemon.ask(&["leaks", "--json"]))).is_empty());
        expect_untouched(&daemon, &[&services[..], &[wanted.main]].concat());
    });
}

#[test]
fn without_a_daemon_it_says_that_it_guesses_leaves_out_services_and_reap_ends_what_it_lists() {
    isolated(|| {
        let (wanted, agent) = (Leak::server("node mcp_client.js node notes_server.js"), Project::agent(&DAEMONS));
        let mut innocents = daemons(&agent);
        let unit = Project::start(
            "sh -c 'INVOCATION_ID=1 setsid sh -c \"SYSTEMD_EXEC_PID=\\$\\$ exec sleep 600\" & echo ready'",
        );
        innocents.extend([unit.find("sleep 600"), wanted.main, wanted.project.owner]);
        let mut left = Vec::from(Leak::one_of_each());
        left.push(Leak::server("python mcp_client.py node notes_server.js"));
        let browser = scene::orphan(&Browser::new());
        agent.kill_owner();
        left.iter().for_each(|leak| leak.project.kill_owner());

        let expected = sorted(left.iter().map(|leak| leak.main).chain([browser.pid]).collect());
        process::wait_to_age(browser.pid, std::time::Duration::from_secs(1));
        let (listing, text) = (parse(leaks(&["--json"])), leaks(&[]));
        assert_eq!(pids(&listing), expected, "{text}");
        assert!(listing["history"] == false && text.contains("guess"), "{text}");
        let vite = entry(&listing, left[2].main);
        assert_eq!(
            [&vite["name"], &vite["certainty"], &vite["ports"]],
            [&json!("vite"), &json!("guess"), &json!([5173])]
        );
        assert!(expected.iter().all(|&pid| process::is_alive(pid)));

        let nowhere = Path::new("/run/no-daemon.sock");
        expect_refusal(&innocents, nowhere);
        expected.iter().for_each(|&pid| end_as_told(entry(&listing, pid), nowhere));
        left.iter().for_each(|leak| leak.project.wait_all_gone());
        process::wait_gone(&browser.family());
        assert!(innocents.iter().all(|&pid| process::is_alive(pid)));
    });
}

#[test]
fn an_ordinary_user_sees_and_ends_their_own_leak_and_cannot_end_roots() {
    isolated(|| {
        let pool = Launch::new(["python", "pool.py", "fork"]);
        let pools = [pool.clone().user(NOBODY), pool].map(|launch| Project::spawn(&launch).ready());
        let [own, roots] = pools.each_ref().map(|pool| pool.find("python pool.py"));
        pools.iter().for_each(Project::kill_owner);
        process::wait_to_age(roots, std::time::Duration::from_secs(1));
        assert_eq!(pids(&parse(leaks(&["--json", "--user", "nobody"]))), [own]);

        let as_user = || procwarden().user(NOBODY);
        assert_eq!(entry(&parse(process::run(&as_user().arg("leaks").arg("--json"))), own)["user"], "nobody");
        assert!(!as_user().arg("reap").arg(roots).command().output().unwrap().status.success());
        process::run(&as_user().arg("reap").arg(own));
        pools[0].wait_all_gone();
        assert!(process::is_alive(roots));
    });
}

#[test]
fn it_lists_a_stale_temporary_profile_and_no_fresh_used_or_personal_one_and_removes_none() {
    isolated(|| {
        let [stale, fresh, used] =
            ["Stale1", "Fresh1", "InUse1"].map(|end| format!("/tmp/puppeteer_dev_chrome_profile-{end}"));
        let profiles = [&stale, &fresh, &used, "/tmp/logins"];
        let _browser = Puppet::start("script").open(&Browser::new().profile(&used));
        for profile in profiles {
            let age = if profile == fresh { "now" } else { "1 hour ago" };
            let fill = r#"mkdir -p "$1"; head -c 100000 /dev/zero >"$1/Cookies"; find "$1" -exec touch -hd "$2" {} +"#;
            process::run(&Launch::new([profile, age]).in_shell(fill));
        }
        let listing = parse(leaks(&["--json"]));
        let [listed] = &listing["profiles"].as_array().unwrap()[..] else { panic!("{listing:#}") };
        assert_eq!([&listed["path"], &listed["user"]], [&stale, "root"]);
        assert!(listed["bytes"].as_u64().unwrap() >= 100_000 && listed["command"].as_str().unwrap().contains(&stale));
        assert!(leaks(&[]).contains(&stale));
        assert!(profiles.iter().all(|profile| Path::new(profile).join("Cookies").exists()));
    });
}
