//! What must live under `agent-host`. Each test also abandons something guilty, whose end shows that time has passed.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use procwarden_tests::project::{Leak, Project, known_as};
use procwarden_tests::{Launch, Signal, isolated, process, scene, wait_until};

use crate::{DAEMONS, agent_host, daemons, expect_flagged, expect_untouched, fetch, kill_owners_and_outlast_the_grace};

#[test]
fn daemons_and_hand_offs_outlive_the_agent_that_started_them() {
    isolated(|| {
        let daemon = agent_host().start();
        let more = [
            "nohup sleep 601 >/dev/null 2>&1 &",
            "setsid sleep 602 &",
            "nohup sh -c 'sleep 603; true' >/dev/null 2>&1 &",
            "gunicorn --daemon --workers 2 --bind 127.0.0.1:7001 prefork",
            "sleep 600 &",
        ];
        let agent = Project::agent(&[&DAEMONS[..], &more].concat());
        let mut innocents = daemons(&agent);
        innocents.extend(["sleep 601", "sleep 602", "sleep 603"].map(|command| agent.find(command)));
        let guilty = known_as(&daemon, "job", agent.find("sleep 600"));
        kill_owners_and_outlast_the_grace(&daemon, [&agent]);
        process::wait_gone(&[guilty]);
        expect_untouched(&daemon, &innocents);
        assert_eq!(fetch(7001), "hello");
        assert_eq!((daemon.subjects("workload-reaped").len(), daemon.subjects("workload-abandoned").len()), (2, 0));
    });
}

#[test]
fn a_keep_mark_protect_a_changed_ci_cookie_or_a_window_saves_a_job() {
    isolated(|| {
        let daemon = agent_host().policy(&[r#"protect = ["602"]"#]).start();
        process::spawn(&Launch::new(["Xvfb", ":1"]).in_shell(r#"exec "$@" 2>/dev/null"#));
        wait_until("the X server to listen", || Path::new("/tmp/.X11-unix/X1").exists());
        let spared = [
            ("PROCWARDEN_KEEP=1 sleep 601 &", "sleep 601"),
            ("sleep 602 &", "sleep 602"),
            ("BUILD_ID=dontKillMe sleep 603 &", "sleep 603"),
            ("JENKINS_NODE_COOKIE=dontKillMe sleep 604 &", "sleep 604"),
            ("RUNNER_TRACKING_ID= sleep 605 &", "sleep 605"),
            ("DISPLAY=:1 xmessage hello &", "xmessage"),
            ("sleep 606 &", "sleep 606"),
        ];
        let guilty = [("DISPLAY=:1 sleep 607 &", "sleep 607"), ("env -u BUILD_ID sleep 608 &", "sleep 608")];
        let commands = spared.iter().chain(&guilty).map(|(command, _)| command);
        let agent = Launch::new(["node", "claude"].iter().chain(commands)).env("BUILD_ID", 7);
        let agent = Project::spawn(&agent.env("JENKINS_NODE_COOKIE", "abc").env("RUNNER_TRACKING_ID", "def")).ready();
        let spared = spared.map(|(_, main)| agent.find(main));
        let guilty = guilty.map(|(_, main)| known_as(&daemon, "job", agent.find(main)));
        daemon.ask(&["keep", &known_as(&daemon, "job", agent.find("sleep 606")).to_string()]);
        kill_owners_and_outlast_the_grace(&daemon, [&agent]);
        process::wait_gone(&guilty);
        expect_untouched(&daemon, &spared);
    });
}

#[test]
fn a_keep_mark_protect_or_nohup_saves_a_server_or_a_pool() {
    isolated(|| {
        let daemon = agent_host().policy(&[r#"protect = ["--open=claude"]"#]).start();
        let kept = [Leak::server("node mcp_client.js node notes_server.js"), Leak::pool("spawn")];
        let marked = [
            "node mcp_client.js env PROCWARDEN_KEEP=1 node notes_server.js",
            "node mcp_client.js sh -c 'exec node notes_server.js --open=claude'",
            "node mcp_client.js nohup node notes_server.js",
            "env PROCWARDEN_KEEP=1 python pool.py fork",
        ]
        .map(Project::start);
        for leak in &kept {
            leak.wait_until_known(&daemon);
            daemon.ask(&["keep", &leak.main.to_string()]);
        }
        let projects = || kept.iter().map(|leak| &leak.project).chain(&marked);
        let innocents: Vec<u32> = projects().flat_map(Project::processes).collect();
        kill_owners_and_outlast_the_grace(&daemon, projects());
        expect_untouched(&daemon, &innocents);
    });
}

#[test]
fn a_child_on_pipes_finishes_if_it_computes_sleeps_or_encodes_after_its_input_has_ended() {
    isolated(|| {
        let daemon = agent_host().start();
        let tasks = ["compute", "sleep", "read write", "read compute"];
        let children = tasks.map(|tasks| Project::start(&format!("node owner.js python child.py {tasks}")));
        // This one rests, and its child does the work.
        let parent =
            Project::start("node owner.js sh -c 'echo ready; read a; read b; python child.py write >log; true'");
        let sleeper = Project::start("node owner.js sh -c 'echo ready; sleep 600; touch done'");
        let projects = || children.iter().chain([&parent, &sleeper]);
        let innocents: Vec<u32> = projects().flat_map(Project::processes).collect();
        for encoder in &children[2..] {
            known_as(&daemon, "server", encoder.find("python child.py"));
        }
        kill_owners_and_outlast_the_grace(&daemon, projects());
        expect_untouched(&daemon, &innocents);
        process::signal(sleeper.find("sleep 600"), Signal::SIGINT);
        projects().for_each(Project::finish);
        assert_eq!(daemon.subjects("workload-abandoned"), [0; 0]);
    });
}

#[test]
fn a_pipeline_and_background_commands_outlive_a_shell_that_no_agent_started() {
    isolated(|| {
        let daemon = agent_host().start();
        let pipeline = "tail -f log | grep --line-buffered error | cat >errors";
        let script = Project::start(&format!("bash -c 'touch log; (sleep 600 &); echo ready; {pipeline}; true'"));
        let mut innocents = ["sleep", "tail", "grep", "cat"].map(|name| script.find(name)).to_vec();
        let directory = script.directory.display();
        scene::type_at_prompt(&["bash", "--norc"], &format!("cd {directory}; sleep 601 | cat & disown; exit"));
        innocents.push(script.find("sleep 601"));
        kill_owners_and_outlast_the_grace(&daemon, [&script]);
        expect_untouched(&daemon, &innocents);
        fs::write(script.directory.join("log"), "error\n").unwrap();
        wait_until("the line to pass", || fs::read(script.directory.join("errors")).unwrap() == b"error\n");
        assert_eq!(daemon.subjects("workload-abandoned"), [0; 0]);
    });
}

#[test]
fn what_listens_or_can_still_be_spoken_to_goes_on_serving() {
    isolated(|| {
        let daemon = agent_host().start();
        let listening = Leak::server("node mcp_client.js node notes_server.js --listen");
        let shared = Leak::server("python forking_client.py node notes_server.js");
        let masterless = Project::start("python prefork.py");
        let gunicorn = Project::spawn(&Launch::new("node owner.js gunicorn -w 2 -b 127.0.0.1:7002 prefork".split(' ')));
        wait_until("gunicorn's workers", || gunicorn.output().matches("Booting worker").count() == 2);
        let projects = [&listening.project, &shared.project, &masterless, &gunicorn];
        let innocents: Vec<u32> = projects.into_iter().flat_map(Project::processes).collect();
        [&listening, &shared].iter().for_each(|server| server.wait_until_known(&daemon));
        kill_owners_and_outlast_the_grace(&daemon, projects);
        assert_eq!(expect_flagged(&daemon, &listening)["procwarden.ports"][0], 7000);
        expect_untouched(&daemon, &innocents);
        assert_eq!([7000, 7001, 7002].map(fetch), ["hello"; 3]);

        // Once the client's copy has had its answer and gone, nobody can speak to the server.
        shared.project.finish();
        assert_eq!(daemon.on_workload("workload-reaped", shared.main).rule(), 16);
    });
}

#[test]
fn what_waits_for_a_timer_a_reply_or_a_child_is_still_at_work() {
    isolated(|| {
        let daemon = agent_host().start();
        let _slow_site = TcpListener::bind("127.0.0.1:7003").unwrap();
        let scenes = [
            ("python timer.py", "python timer.py"),
            ("python pool.py forkserver", "python -c from multiprocessing.forkserver"),
            ("node owner.js sh -c 'echo ready; exec curl -s --data-binary @- 127.0.0.1:7003'", "curl"),
            ("node owner.js sh -c 'echo ready; exec xargs sh -c \"sleep 600\"'", "xargs"),
            ("node owner.js python child.py fill read sleep", "python child.py"),
            ("node owner.js python child.py read delegate", "python child.py"),
            ("bash -c 'echo ready; exec > >(exec python child.py read sleep); read -t 600 <> <(:)'", "python child.py"),
        ];
        let projects = scenes.map(|(line, _)| Project::start(line));
        let innocents: Vec<u32> = projects.iter().zip(scenes).map(|(project, (_, main))| project.find(main)).collect();
        kill_owners_and_outlast_the_grace(&daemon, &projects);
        daemon.about("workload-abandoned", innocents[1]).evidence("listens");
        expect_untouched(&daemon, &innocents);
    });
}

#[test]
fn a_shell_that_waited_for_a_handed_off_command_runs_its_next_step_too() {
    isolated(|| {
        let daemon = agent_host().start();
        let agent = Project::agent(&["exec >log 2>&1; nohup sleep 601 || (sleep 602; :) &"]);
        let first = agent.find("sleep 601");
        kill_owners_and_outlast_the_grace(&daemon, [&agent]);
        process::signal(first, Signal::SIGTERM);
        let next = agent.find("sleep 602");
        kill_owners_and_outlast_the_grace(&daemon, []);
        expect_untouched(&daemon, &[next]);
    });
}

#[test]
fn what_serves_a_handed_off_command_stays_and_a_folders_name_makes_no_agent() {
    isolated(|| {
        let daemon = agent_host().start();
        let agent = Project::agent(&[
            "nohup sleep 601 >/dev/null 2>&1 && touch done &",
            "mkfifo fifo; gzip <fifo >out.gz & nohup sleep 602 >fifo &",
            "tail -f claude | nohup wc >count 2>&1 &",
            r"printf 'protocol=https\nhost=x\nusername=u\npassword=p\n' | git credential-cache store",
        ]);
        let script = "mkdir claude-code; cp claude claude-code/start.js; exec node claude-code/start.js";
        let namesake = Project::start(&format!("sh -c '{script} \"sleep 603 &\"'"));
        let mut innocents = ["gzip", "tail", "wc"].map(|name| agent.find(name)).to_vec();
        let is_cache = |pid| process::words(pid).iter().any(|word| word.ends_with("credential-cache--daemon"));
        innocents.extend([process::find(is_cache)[0], namesake.find("sleep 603")]);
        innocents.push(process::parent(agent.find("sleep 601")).unwrap());
        kill_owners_and_outlast_the_grace(&daemon, [&agent, &namesake]);
        expect_untouched(&daemon, &innocents);
    });
}
