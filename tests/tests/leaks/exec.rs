//! `procwarden exec`, with no daemon.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use procwarden_tests::paths::{self, NOBODY};
use procwarden_tests::project::Project;
use procwarden_tests::{Cgroup, Group, Launch, Signal, chromium, process, procwarden, wait_until};

use crate::{DAEMONS, daemons, open_page};

/// `exec` watches the files `nohup` and `setsid`, which tests that run at the same time must therefore not share.
fn isolated(body: impl FnOnce()) {
    procwarden_tests::isolated(|| {
        let copy = "for name in nohup setsid; do cp /usr/bin/$name /run; mount --bind /run/$name /usr/bin/$name; done";
        process::run(&Launch::new(["sh", "-ec", copy]));
        body();
    });
}

/// Runs the lines of a step. Once told to go on, the step fails with status 3.
fn step(flags: &[&str], lines: &[&str]) -> Launch {
    let script = format!("{}\nuntil [ -e go ]; do sleep 0.1; done; exit 3", lines.join("\n"));
    flags.iter().chain(&["--", "bash", "-c", &script]).fold(procwarden().arg("exec"), Launch::arg)
}

#[track_caller]
fn end(step: &Project) {
    step.go();
    assert_eq!(step.wait_for_owner().code(), Some(3));
}

/// What it printed about the trees that it `ended`, `would end` or `left`.
fn lines(step: &Project, verb: &str) -> Vec<String> {
    step.output().lines().filter(|line| line.starts_with(&format!("procwarden: {verb}"))).map(str::to_owned).collect()
}

/// As a shell gives it.
fn code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap())
}

#[test]
fn it_passes_on_the_streams_and_the_exit_status_and_adds_nothing() {
    isolated(|| {
        let exec = |words: &[&str]| words.iter().fold(procwarden().arg("exec").arg("--"), Launch::arg);
        let run = |launch: Launch| launch.command().output().unwrap();
        let output = run(exec(&["sh", "-c", "cat; echo \"$0\" >&2", "--dry-run"]).in_shell(r#"echo in | "$@""#));
        assert_eq!((code(output.status), &*output.stdout, &*output.stderr), (0, &b"in\n"[..], &b"--dry-run\n"[..]));
        for (script, status) in [("exit 42", 42), ("kill -TERM $$", 143), ("kill -KILL $$", 137)] {
            assert_eq!(code(run(exec(&["sh", "-c", script])).status), status, "{script}");
        }
        let missing = run(exec(&["no-such-program"]));
        assert_eq!(code(missing.status), 127);
        assert!(String::from_utf8_lossy(&missing.stderr).contains("no-such-program"));
        // The blocked and the ignored ones, without those that the C library uses itself.
        let signals = ["grep", "-oP", r"^Sig(Blk|Ign).*\K.{7}$", "/proc/self/status"];
        assert_eq!(process::run(&exec(&signals)), process::run(&Launch::new(signals)));
    });
}

#[test]
fn it_passes_on_signals_and_cleans_up_after_a_cancelled_step() {
    isolated(|| {
        let traps = r#"for name in HUP INT QUIT USR1 USR2; do trap "echo got SIG$name" $name; done"#;
        let step = Project::spawn(&step(&[], &[traps, "sleep 600 &", "echo ready"])).ready();
        step.find("sleep 600");
        for signal in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGUSR1, Signal::SIGUSR2] {
            process::signal(step.owner, signal);
            step.wait_to_print(&format!("got {signal}"));
        }
        process::signal(step.owner, Signal::SIGTERM);
        assert_eq!(code(step.wait_for_owner()), 143);
        assert_eq!(step.processes(), [0; 0]);
    });
}

#[test]
fn a_signal_to_the_whole_group_reaches_the_command_once() {
    isolated(|| {
        // The second signal comes after any copy of the first, and the wake-up descriptor shows every delivery.
        let count = "import os, signal
r, w = os.pipe(); os.set_blocking(w, False); signal.set_wakeup_fd(w)
for s in signal.SIGUSR1, signal.SIGUSR2: signal.signal(s, lambda *_: None)
os.killpg(0, signal.SIGUSR1); seen = os.read(r, 1); os.kill(os.getppid(), signal.SIGUSR2)
while signal.SIGUSR2 not in seen: seen += os.read(r, 1)
print(seen.count(signal.SIGUSR1))";
        let exec = ["exec", "--", "/usr/bin/python3", "-c", count].iter().fold(procwarden(), Launch::arg);
        assert_eq!(process::run(&exec.group(Group::Own)), "1\n");
    });
}

fn check_ends_what_was_left(uid: u32) {
    let commands = [
        "npx --offline vite --host 127.0.0.1 --port 5173 &",
        "node mcp_client.js node notes_server.js --deaf & client=$!",
        "python pool.py spawn & pool=$!",
        "until [ $(grep -c ready output) = 3 ]; do sleep 0.1; done; kill -KILL $client $pool; wait $client $pool",
        "echo all set",
    ];
    let bystander = Project::spawn(&Launch::new(["sh", "-c", "sleep 600 &"]).user(uid));
    let step = Project::spawn(&step(&[], &commands).user(uid));
    step.wait_to_print("all set");
    end(&step);
    assert_eq!((step.processes().len(), bystander.processes().len()), (0, 1));
    assert_eq!(fs::read_dir("/dev/shm").unwrap().count(), 0);
    let ended = lines(&step, "ended");
    assert_eq!(ended.len(), 3);
    for name in ["vite", "node notes_server.js", "python"] {
        assert!(ended.iter().any(|line| line.contains(name)), "{name}");
    }
}

#[test]
fn it_ends_a_job_a_server_and_a_pool_and_prints_a_line_for_each() {
    isolated(|| check_ends_what_was_left(0));
}

#[test]
fn it_ends_a_job_in_a_cgroup_namespace_of_its_own() {
    isolated(|| {
        let pod = Cgroup::without_limit();
        let script = "sleep 999 >/dev/null 2>&1 & echo $!; sleep 2";
        let step = ["exec", "--", "sh", "-c", script].iter().fold(procwarden(), Launch::arg);
        let job = process::run(&step.behind(&pod.as_container("--cgroup")));
        assert!(!process::is_alive(job.trim().parse().unwrap()));
    });
}

#[test]
fn it_does_the_same_for_an_ordinary_user() {
    isolated(|| check_ends_what_was_left(NOBODY));
}

#[test]
fn it_ends_a_hung_test_with_its_browser_and_a_browser_left_alone() {
    isolated(|| {
        let browser = format!("chromium --headless {} --remote-debugging-port=0", chromium::AS_ROOT.join(" "));
        let browser = format!("{browser} --user-data-dir=/tmp/puppeteer_dev_chrome_profile-abcdef &");
        let step = Project::spawn(&step(&[], &["python -m pytest -qs test_hang.py &", &browser])).ready();
        step.wait_to_print("DevTools listening");
        end(&step);
        chromium::wait_all_gone();
        assert_eq!(step.processes(), [0; 0]);
        assert!(lines(&step, "ended").iter().any(|line| line.contains("python -m pytest")));
    });
}

#[test]
fn it_spares_daemons_hand_offs_marks_and_a_server_in_use() {
    isolated(|| {
        let more = [
            "nohup sleep 601 >/dev/null 2>&1 &",
            "setsid sleep 602 &",
            "PROCWARDEN_KEEP=1 sleep 603 &",
            "BUILD_ID=dontKillMe sleep 604 &",
            "RUNNER_TRACKING_ID= sleep 605 &",
            "sleep 600 &",
            "vite --host 127.0.0.1 --port 5173 &",
        ];
        let launch = step(&[], &[&DAEMONS[..], &more].concat()).env("BUILD_ID", 7).env("RUNNER_TRACKING_ID", "abc");
        let step = Project::spawn(&launch).ready();
        let mut innocents = daemons(&step);
        innocents.extend((601..=605).map(|number| step.find(&format!("sleep {number}"))));
        innocents.push(step.find("node vite"));
        let (guilty, _page) = (step.find("sleep 600"), open_page(5173));
        end(&step);
        innocents.retain(|&pid| !process::is_alive(pid));
        assert_eq!((innocents, process::is_alive(guilty), lines(&step, "ended").len()), (vec![], false, 1));
        assert!(lines(&step, "left").iter().any(|line| line.contains("vite")));
    });
}

#[test]
fn a_step_that_itself_runs_under_nohup_still_has_its_jobs_ended() {
    isolated(|| {
        let step = Project::spawn(&step(&[], &["sleep 600 &"]).behind(&["nohup"]));
        let job = step.find("sleep 600");
        end(&step);
        assert!(!process::is_alive(job));
    });
}

/// Node restores SIGHUP, which leaves no trace of `nohup` in the process.
#[test]
fn it_spares_node_under_nohup_and_ends_the_same_without() {
    isolated(|| {
        let server = "node notes_server.js </dev/null >log 2>&1 &";
        // A process that starts right beside a `nohup` has the benefit of the doubt.
        let step = Project::spawn(&step(&[], &[server, "sleep 2", &format!("sh -c 'nohup {server}'"), "sleep 2"]));
        let guilty = step.find("node notes_server.js");
        end(&step);
        assert!(!process::is_alive(guilty));
        assert_eq!(step.processes(), [step.find("node notes_server.js")]);
    });
}

#[test]
fn a_nohup_on_the_last_line_counts_although_it_runs_after_the_command_has_ended() {
    isolated(|| {
        let line = "nohup node notes_server.js </dev/null >log 2>&1 &";
        let step = Project::spawn(&["exec", "--", "dash", "-c", line].iter().fold(procwarden(), Launch::arg));
        assert!(step.wait_for_owner().success());
        assert_eq!((lines(&step, "left").len(), step.processes().len()), (1, 1));
    });
}

#[test]
fn the_session_that_an_agent_gives_its_shell_saves_no_job() {
    isolated(|| {
        let exec = procwarden().arg("exec").arg("--").arg("node").arg("claude");
        let agent = Project::spawn(&exec.arg("node notes_server.js --listen >log 2>&1 &")).ready();
        let job = agent.find("node notes_server.js");
        process::wait_to_age(job, std::time::Duration::from_secs(1));
        process::signal(agent.find("node claude"), Signal::SIGUSR2);
        assert!(agent.wait_for_owner().success() && !process::is_alive(job));
    });
}

#[test]
fn it_leaves_alone_the_children_that_it_had_before_the_command() {
    isolated(|| {
        let script = r#"sleep 600 & exec "$0" exec -- sh -c 'sleep 601 & seq 1000' > >(gzip >out.gz)"#;
        let shell = Project::spawn(&Launch::new(["bash", "-c", script, &procwarden().argv[0]]));
        assert!(shell.wait_for_owner().success());
        let earlier = shell.find("sleep 600");
        wait_until("only the earlier child to be left", || shell.processes() == [earlier]);
        let written = process::run(&Launch::new(["zcat"]).arg(shell.directory.join("out.gz").display()));
        assert_eq!(written.lines().count(), 1000);
    });
}

#[test]
fn the_command_does_not_outlive_its_sigkill() {
    isolated(|| {
        let step = Project::spawn(&procwarden().arg("exec").arg("--").arg("sleep").arg(600));
        step.find("sleep 600");
        step.kill_owner();
        step.wait_all_gone();
    });
}

#[test]
fn a_dry_run_says_what_it_would_end() {
    isolated(|| {
        let step = Project::spawn(&step(&["--dry-run"], &["sleep 600 &"]));
        let job = step.find("sleep 600");
        end(&step);
        assert!(matches!(&lines(&step, "would end")[..], [line] if line.contains("sleep")));
        assert!(process::is_alive(job) && lines(&step, "ended").is_empty());
    });
}

#[test]
fn in_a_terminal_the_command_reads_the_keyboard_and_can_be_suspended_and_interrupted() {
    isolated(|| {
        let socket = paths::scratch("tmux").join("socket").display().to_string();
        let tmux = |words: &[&str]| process::run(&Launch::new(["tmux", "-S", &socket].iter().chain(words)));
        let shows = |text: &str| wait_until(text, || tmux(&["capture-pane", "-pJ"]).contains(text));
        let enter = |line: &str| tmux(&["send-keys", line, "Enter"]);
        tmux(&["new-session", "-d", "env", "PS1=prompt ", "bash", "--norc"]);
        shows("prompt");
        let command = r#"sh -c 'sleep 600 & while read line </dev/tty; do echo "heard $line"; done'"#;
        enter(&format!("{} exec -- {command}", procwarden().argv[0]));
        enter("this");
        shows("heard this");
        tmux(&["send-keys", "C-z"]);
        shows("Stopped");
        enter("fg");
        enter("that");
        shows("heard that");
        tmux(&["send-keys", "C-c"]);
        shows("procwarden: ended");
        enter("echo status $?");
        shows("status 130");
        assert_eq!(process::find(|pid| process::name(pid) == "sleep"), [0; 0]);
    });
}
