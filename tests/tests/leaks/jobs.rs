//! Rule 18: what a coding agent or a cancelled CI step leaves.

use std::net::TcpListener;
use std::time::Duration;

use procwarden_tests::project::{Leak, Project, known_as};
use procwarden_tests::{Browser, Daemon, Puppet, Signal, chromium, isolated, paths, process, scene};

use crate::{
    HUNG_STEP, agent_host, expect_reaped, expect_untouched, fetch, kill_owners_and_outlast_the_grace, open_page,
};

#[test]
fn jobs_go_when_their_agent_ends_in_any_way_and_a_live_agents_stay() {
    isolated(|| {
        let daemon = agent_host().start();
        let wanted = Leak::job("sleep 600 &", "sleep 600");
        let vite = Leak::vite(5173);
        let busy = Leak::job("(python child.py compute >/dev/null 2>&1 &)", "python child.py");
        let piped = Leak::job("tail -f claude | grep never >found &", "tail");
        vite.abandon(&daemon);
        piped.abandon(&daemon);
        busy.wait_until_known(&daemon);
        process::signal(busy.project.owner, Signal::SIGUSR2);

        assert_eq!(expect_reaped(&daemon, &vite)["procwarden.workload.name"], "vite");
        assert_eq!(daemon.on_workload("owner-died", vite.main)["procwarden.owner.pid"], vite.project.owner);
        TcpListener::bind("127.0.0.1:5173").expect("the port is still taken");
        expect_reaped(&daemon, &busy);
        piped.project.wait_all_gone();
        expect_untouched(&daemon, &[wanted.main]);
    });
}

#[test]
fn the_nearest_living_agent_inherits_the_jobs_of_one_that_it_started() {
    isolated(|| {
        let daemon = agent_host().start();
        let job = Leak::job("node claude 'sleep 600 &' &", "sleep 600");
        let twin = Leak::job("sleep 600 &", "sleep 600");
        job.wait_until_known(&daemon);
        process::signal(job.project.find("node claude"), Signal::SIGKILL);
        twin.abandon(&daemon);
        expect_reaped(&daemon, &twin);
        expect_untouched(&daemon, &[job.main]);
        job.project.kill_owner();
        expect_reaped(&daemon, &job);
    });
}

#[test]
fn a_dev_server_stays_while_someone_uses_it_and_goes_once_they_have_left() {
    isolated(|| {
        let daemon = agent_host().checking_often(&[r#"idle_after = "3s""#]).start();
        let vite = Leak::vite(5173);
        vite.wait_until_known(&daemon);
        let page = open_page(5173);
        kill_owners_and_outlast_the_grace(&daemon, [&vite.project]);
        assert_eq!(daemon.on_workload("workload-detached", vite.main).rule(), 5);
        expect_untouched(&daemon, &vite.project.processes());
        assert!(fetch(5173).contains("vite"));
        drop(page);
        daemon.on_workload("workload-reaped", vite.main);
        vite.project.wait_all_gone();
    });
}

#[test]
fn a_recent_request_from_outside_is_use_and_one_from_the_agents_own_command_is_not() {
    isolated(|| {
        let daemon = agent_host().start();
        let visited = Leak::vite(5173);
        let check = "until [ -e go ]; do sleep 0.2; done; curl -sI 127.0.0.1:5174";
        let checked = Leak::job(&format!("vite --host 127.0.0.1 --port 5174 & ({check}) &"), "node vite");
        checked.project.wait_to_print(":5174/");
        [&visited, &checked].iter().for_each(|vite| vite.wait_until_known(&daemon));
        fetch(5173);
        checked.project.go();
        checked.project.wait_to_print("HTTP/1.1");

        [&visited, &checked].iter().for_each(|vite| vite.project.kill_owner());
        expect_reaped(&daemon, &checked);
        assert_eq!(daemon.on_workload("workload-detached", visited.main).rule(), 5);
        expect_untouched(&daemon, &[visited.main]);
    });
}

#[test]
fn the_hung_test_of_a_cancelled_step_is_flagged_and_listed_but_not_killed_for_that() {
    isolated(|| {
        let daemon = agent_host().start();
        let step = Project::start(HUNG_STEP);
        let (pytest, browser) = (step.find("python -m pytest"), chromium::main());
        kill_owners_and_outlast_the_grace(&daemon, [&step]);

        let flagged = daemon.about("workload-abandoned", pytest);
        assert_eq!((flagged.rule(), flagged.text("procwarden.workload.name")), (18, "python -m pytest"));
        let explanation = daemon.ask(&["explain", &browser.to_string()]);
        assert!(explanation.contains("abandoned") && explanation.contains("python -m pytest"), "{explanation}");
        let listing = daemon.ask(&["leaks"]);
        assert!(listing.contains("python -m pytest") && listing.contains(&format!("reap {pytest}")), "{listing}");
        expect_untouched(&daemon, &[pytest, browser]);

        daemon.ask(&["reap", &pytest.to_string()]);
        step.wait_all_gone();
        chromium::wait_all_gone();
    });
}

#[test]
fn an_owner_whose_script_is_killed_is_flagged_even_at_a_prompt_and_not_if_the_script_exits() {
    isolated(|| {
        let daemon = Daemon::start();
        let [left, killed] = ["left", "killed"].map(|name| {
            let line = format!(r#"sh -c 'trap "exit 0" USR1; {} & wait'"#, paths::stand_in(name));
            let mut owner = Puppet::started_by(|| scene::type_at_prompt(&["bash", "--norc"], &line));
            owner.open(&Browser::new());
            (process::parent(owner.pid).unwrap(), owner)
        });
        process::signal(left.0, Signal::SIGUSR1);
        process::wait_gone(&[left.0]);
        process::wait_to_age(left.1.pid, Duration::from_secs(2));
        process::signal(killed.0, Signal::SIGKILL);
        assert_eq!(daemon.about("workload-abandoned", killed.1.pid).rule(), 18);
        assert_eq!(daemon.subjects("workload-abandoned"), [killed.1.pid]);
    });
}

#[test]
fn a_browser_goes_with_the_job_that_owns_it() {
    isolated(|| {
        let daemon = agent_host().start();
        let agent = Project::agent(&[
            "python -m pytest -qs test_hang.py >log 2>&1 & until grep -q ready log; do sleep 0.2; done",
        ]);
        let pytest = known_as(&daemon, "job", agent.find("python -m pytest"));
        chromium::wait_for_a_renderer();
        agent.kill_owner();
        assert_eq!(daemon.on_workload("workload-reaped", pytest).rule(), 18);
        agent.wait_all_gone();
        chromium::wait_all_gone();
    });
}
