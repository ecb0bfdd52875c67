//! What the settings make of an abandoned workload, and what the daemon remembers of it.

use procwarden_tests::project::{Leak, Project};
use procwarden_tests::{Daemon, Launch, Signal, isolated, process};
use serde_json::json;

use crate::{agent_host, expect_flagged, expect_reaped, expect_untouched, size};

#[test]
fn with_no_config_each_class_is_flagged_with_its_facts_and_nothing_is_killed() {
    isolated(|| {
        let daemon = Daemon::start();
        let leaks = Leak::one_of_each();
        let members = leaks.each_ref().map(|leak| leak.project.processes());
        leaks.iter().for_each(|leak| leak.abandon(&daemon));
        let names =
            [("node notes_server.js", "node mcp_client.js"), ("python pool.py", "python pool.py"), ("vite", "claude")];
        for (leak, (name, owner)) in leaks.iter().zip(names) {
            let flagged = expect_flagged(&daemon, leak);
            assert_eq!(flagged["procwarden.workload.name"], name);
            assert_eq!(flagged["procwarden.owner.pid"], leak.project.owner);
            assert_eq!(flagged["procwarden.owner.user"], "root");
            assert!(flagged.text("procwarden.owner.program").contains(owner), "{flagged:?}");
            assert!([name, owner, "root"].iter().all(|word| flagged.text("message").contains(word)), "{flagged:?}");
            assert!(flagged["procwarden.death"].is_object() && flagged["procwarden.evidence"][0].is_object());
            assert_eq!(flagged["procwarden.processes"], size(leak));
            assert!(flagged.number("procwarden.memory_bytes") > 1 << 20);
        }
        assert_eq!(expect_flagged(&daemon, &leaks[2])["procwarden.ports"], json!([5173]));
        expect_untouched(&daemon, &members.concat());
        assert_eq!(daemon.all("workload-abandoned").len(), 3);

        process::signal(leaks[0].main, Signal::SIGKILL);
        daemon.cleared("workload-abandoned", leaks[0].main);
    });
}

#[test]
fn a_finding_names_the_gpu_that_is_held() {
    isolated(|| {
        // In this mount namespace alone, a copy of the null device stands for a GPU.
        let devices = "mkdir -p /run/dev/shm; cp -a /dev/null /dev/zero /dev/urandom /run/dev
            cp -a /dev/null /run/dev/nvidia0; mount --bind /run/dev /dev";
        process::run(&Launch::new(["sh", "-ec", devices]));
        let daemon = Daemon::start();
        let engine = Leak::server("node mcp_client.js node notes_server.js --open=/dev/nvidia0");
        engine.abandon(&daemon);
        assert_eq!(expect_flagged(&daemon, &engine)["procwarden.gpus"], json!(["/dev/nvidia0"]));
    });
}

fn check_only_reaps(class: &str) {
    let daemon = Daemon::setup().policy(&[&format!(r#"also_reap = ["{class}s"]"#)]).start();
    let (guilty, others): (Vec<Leak>, Vec<Leak>) =
        Leak::one_of_each().into_iter().partition(|leak| leak.class == class);
    let innocents: Vec<u32> = others.iter().flat_map(|leak| leak.project.processes()).collect();
    others.iter().chain(&guilty).for_each(|leak| leak.abandon(&daemon));
    expect_reaped(&daemon, &guilty[0]);
    for leak in &others {
        expect_flagged(&daemon, leak);
    }
    expect_untouched(&daemon, &innocents);
}

#[test]
fn also_reap_servers_only_flags_workers_and_jobs() {
    isolated(|| check_only_reaps("server"));
}

#[test]
fn also_reap_workers_only_flags_servers_and_jobs() {
    isolated(|| check_only_reaps("worker"));
}

#[test]
fn also_reap_jobs_only_flags_servers_and_workers() {
    isolated(|| check_only_reaps("job"));
}

#[test]
fn a_dry_run_logs_each_reap_and_touches_nothing() {
    isolated(|| {
        let mut daemon = agent_host().flags(&["--dry-run"]).start();
        let leaks = Leak::one_of_each();
        let members = || leaks.each_ref().map(|leak| leak.project.processes());
        let before = members();
        leaks.iter().for_each(|leak| leak.abandon(&daemon));
        for leak in &leaks {
            let reaped = daemon.on_workload("workload-reaped", leak.main);
            assert_eq!((reaped.rule(), &reaped["procwarden.dry_run"]), (leak.rule, &json!(true)));
        }
        daemon.stop();
        assert_eq!(members(), before);
    });
}

#[test]
fn what_is_older_than_the_daemon_goes_if_its_owner_was_still_alive() {
    isolated(|| {
        let agent = Project::spawn(&Launch::new(["node", "claude", "npx --offline vite; true"])).ready();
        let job = Leak { main: agent.find("node vite"), project: agent, class: "job", rule: 18 };
        let leaks = [Leak::server("python mcp_client.py node notes_server.js"), Leak::pool("spawn"), job];
        let handed_off = Project::spawn(&Launch::new(["node", "claude", "nohup sleep 600 & wait"]));
        let under_nohup = handed_off.find("sleep 600");
        let unknown = Leak::server("node mcp_client.js node notes_server.js");
        unknown.project.kill_owner();
        let daemon = agent_host().start();
        leaks.iter().for_each(|leak| leak.wait_until_known(&daemon));
        handed_off.kill_owner();
        leaks.iter().for_each(|leak| leak.project.kill_owner());
        for leak in &leaks {
            expect_reaped(&daemon, leak);
        }
        expect_untouched(&daemon, &[under_nohup, unknown.main]);
    });
}

/// Its parent is init by then, but its output still leads to the agent.
#[test]
fn a_job_whose_shell_ended_before_the_daemon_started_goes_with_its_agent() {
    isolated(|| {
        let [job, handed_off] = ["sleep 600 &", "nohup sleep 600 &"].map(|command| Leak::job(command, "sleep 600"));
        let daemon = agent_host().start();
        job.wait_until_known(&daemon);
        [&handed_off, &job].iter().for_each(|leak| leak.project.kill_owner());
        expect_reaped(&daemon, &job);
        expect_untouched(&daemon, &[handed_off.main]);
    });
}

#[test]
fn a_restart_forgets_no_workload_mark_or_hand_off_even_if_owners_die_meanwhile() {
    isolated(|| {
        let mut daemon = agent_host().start();
        let handed_off = Leak::job("setsid sleep 600 &", "sleep 600");
        let kept = Leak::job("sleep 600 &", "sleep 600");
        let later = Leak::job("sleep 600 &", "sleep 600");
        let leaks = Leak::one_of_each();
        leaks.iter().chain([&kept, &later]).for_each(|leak| leak.wait_until_known(&daemon));
        daemon.ask(&["keep", &kept.main.to_string()]);
        daemon.stop();
        leaks.iter().chain([&kept, &handed_off]).for_each(|leak| leak.project.kill_owner());
        let daemon = daemon.setup.start();
        later.abandon(&daemon);
        for leak in leaks.iter().chain([&later]) {
            expect_reaped(&daemon, leak);
        }
        expect_untouched(&daemon, &[kept.main, handed_off.main]);
    });
}
