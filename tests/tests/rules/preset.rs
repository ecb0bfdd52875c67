//! The `headless-server` preset.

use std::fs;

use procwarden_tests::{Browser, Daemon, Launch, Puppet, isolated, paths, process, wait_until};

use crate::sweep::{sweep, victims, wait_until_two_seconds_old, with_policy};

const PRESET: [&str; 2] = ["--preset", "headless-server"];

#[test]
fn the_preset_kills_old_automation_and_nothing_that_resembles_it() {
    isolated(|| {
        let mut shell = Puppet::start("session");
        let mut start = |name, argument| shell.spawn(Puppet::launch(name).arg(argument).arg("--stand-in-alone"));
        let mut doomed = vec![
            start("node", "/srv/node_modules/puppeteer/run.js"),
            start("python3", "--remote-debugging-port=9222"),
            start("chrome", "https://a.test/"),
        ];
        let innocent = [
            start("node", "build.js"),
            start("vim", "playwright.config.ts"),
            start("less", "/srv/puppeteer.log"),
            start("node", "/usr/lib/node_modules/@anthropic-ai/claude-code/cli.js --headless"),
        ];
        let owned = shell.open(&Browser::new().named("headless_shell"));
        doomed.extend(owned.pids());
        wait_until_two_seconds_old(owned.crash_handler);

        assert_eq!(victims(&sweep(&PRESET)), [0; 0], "none is an hour old");
        assert_eq!(victims(&with_policy(sweep(&PRESET), r#"max_age = "2s""#)), doomed);
        assert!(!doomed.into_iter().any(process::is_alive));
        assert!(innocent.into_iter().chain([shell.pid]).all(process::is_alive));
    });
}

#[test]
fn the_preset_spares_the_ancestors_of_the_sweep_and_of_a_harness() {
    isolated(|| {
        let automation = || Puppet::launch("node").arg("--headless").obeying();
        let [mut above_sweep, mut above_harness, other] = [(); 3].map(|()| Puppet::start_as(&automation()));
        let harness = above_harness.spawn_puppet(Puppet::launch("claude"));
        wait_until_two_seconds_old(other.pid);

        let sweep = above_sweep.spawn(with_policy(sweep(&PRESET), r#"max_age = "2s""#));
        process::wait_gone(&[sweep]);
        assert!(!process::is_alive(other.pid));
        assert!([above_sweep.pid, above_harness.pid, harness.pid].into_iter().all(process::is_alive));
    });
}

#[test]
fn the_preset_spares_a_script_with_a_descendant_that_is_marked_to_be_kept() {
    isolated(|| {
        let daemon = Daemon::setup().flags(&PRESET).checking_often(&[r#"max_age = "3s""#]).start();
        let [marked, unmarked] = [1, 0].map(|value| {
            let script = Puppet::launch("node").arg("/srv/puppeteer/run.js").arg("--stand-in-alone");
            let mut script = Puppet::start_as(&script.arg("--stand-in-obey"));
            [script.spawn_puppet(Puppet::launch("upload").env("PROCWARDEN_KEEP", value)).pid, script.pid]
        });
        process::wait_gone(&unmarked);
        daemon.barrier();
        assert!(marked.into_iter().all(process::is_alive));
    });
}

#[test]
fn with_the_preset_the_daemon_reaps_a_browser_for_its_age_though_it_is_in_use() {
    isolated(|| {
        let daemon = Daemon::setup().flags(&PRESET).checking_often(&[r#"max_age = "2s""#]).start();
        let mut owner = Puppet::start("script");
        let kept = owner.open_as(&Browser::new(), |launch| launch.env("PROCWARDEN_KEEP", 1));
        let browser = owner.open(&Browser::new());
        owner.connect(browser.port);

        assert!(daemon.expect_reaped(&browser, 2).evidence("age")["seconds"].as_u64() >= Some(2));
        daemon.let_checks_pass();
        daemon.expect_spared(&kept);
        assert!(process::is_alive(owner.pid));
    });
}

/// A Python script with this name that starts a child and sleeps.
fn python(name: &str) -> Launch {
    let script = paths::scratch("script").join(name);
    fs::write(&script, "import subprocess\nsubprocess.run(['sleep', '600'])\n").unwrap();
    Launch::new(["/usr/bin/python3"]).arg(script.display())
}

fn children(pid: u32) -> Vec<u32> {
    procwarden_tests::wait_for("a child", || {
        Some(process::find(|it| process::parent(it) == Some(pid) && process::name(it) == "sleep"))
            .filter(|it| !it.is_empty())
    })
}

#[test]
fn the_preset_takes_no_program_for_a_word_in_its_arguments_and_no_supervisor_or_harness() {
    isolated(|| {
        let folder = paths::scratch("supervisor");
        let config = folder.join("playwright.conf");
        let settings = format!("logfile={0}/log\npidfile={0}/pid\nuser=root\nsilent=true", folder.display());
        fs::write(&config, format!("[supervisord]\n{settings}\n[program:api]\ncommand=sleep 600\n")).unwrap();
        let supervisord = Launch::new(["/usr/bin/supervisord", "-n", "-c"]).arg(config.display());
        let starter = paths::scratch("script").join("playwright_start.py");
        fs::write(&starter, "import subprocess, sys\nsubprocess.run(sys.argv[1:])\n").unwrap();
        let above_supervisor = process::spawn(&supervisord.behind(&["/usr/bin/python3", starter.to_str().unwrap()]));
        let supervisor = procwarden_tests::wait_for("supervisord", || {
            process::find(|pid| process::parent(pid) == Some(above_supervisor)).pop()
        });
        let server = Launch::new(["/usr/bin/python3", "-m", "http.server", "--directory", "playwright-reports"]);
        let mut innocent = vec![above_supervisor, process::spawn(&server)];
        for parent in [
            supervisor,
            process::spawn(&python("agent.py").arg("fix the flaky playwright tests")),
            process::spawn(&python("agent.py").arg("--headless-docs").arg("run it with --headless")),
            process::spawn(&python("aider").arg("--headless")),
        ] {
            innocent.extend(children(parent).into_iter().chain([parent]));
        }
        let script = process::spawn(&python("run_playwright.py"));
        let doomed = [vec![script], children(script)].concat();
        wait_until_two_seconds_old(script);

        assert_eq!(victims(&with_policy(sweep(&PRESET), r#"max_age = "2s""#)), doomed);
        assert!(innocent.into_iter().all(process::is_alive));
    });
}

#[test]
fn what_the_preset_will_take_shows_beforehand_and_can_be_kept() {
    isolated(|| {
        let mut daemon = Daemon::setup().flags(&PRESET).start();
        let [kept, undone, doomed] = [(); 3].map(|()| process::spawn(&python("run_playwright.py")));
        let innocent = process::spawn(&python("build.py"));
        let child = children(doomed)[0];
        children(innocent);

        for pid in [doomed, child] {
            let explained = daemon.ask(&["explain", &pid.to_string()]);
            assert!(explained.contains("when it reaches max_age, in 59m"), "{explained}");
            assert!(explained.contains("reaped under rule 2") && !explained.contains("unused"), "{explained}");
        }
        assert!(daemon.ask(&["explain", &innocent.to_string()]).contains("Nothing"));
        for pid in [kept, undone] {
            daemon.ask(&["keep", &pid.to_string()]);
        }
        daemon.restart();
        daemon.ask(&["keep", "--undo", &undone.to_string()]);
        let tree = daemon.ask(&["tree"]);
        assert!([kept, undone, doomed].iter().all(|pid| tree.contains(&process::id(*pid))), "{tree}");
        assert!(!tree.contains(&process::id(innocent)) && tree.contains("max_age will reap 2 of them"), "{tree}");

        daemon.reload("[policy]\nmax_age = \"10ms\"");
        wait_until("the preset to act", || ![undone, doomed, child].into_iter().any(process::is_alive));
        daemon.barrier();
        assert!(process::is_alive(kept) && process::is_alive(innocent));
    });
}
