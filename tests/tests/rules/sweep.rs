//! `procwarden sweep`, and the `headless-server` preset.

use std::fs;
use std::time::Duration;

use procwarden_tests::paths::{self, NOBODY};
use procwarden_tests::scene::{self, AgentBrowser};
use procwarden_tests::{Browser, Daemon, Launch, Puppet, Running, isolated, process, procwarden, wait_until};

const PRESET: [&str; 2] = ["--preset", "headless-server"];

fn sweep(flags: &[&str]) -> Launch {
    flags.iter().fold(procwarden().arg("sweep"), Launch::arg)
}

fn with_policy(sweep: Launch, line: &str) -> Launch {
    let config = paths::scratch("config").join("config.toml");
    fs::write(&config, format!("[policy]\n{line}\n")).unwrap();
    sweep.arg("--config").arg(config.display())
}

/// Runs the sweep, and returns the first pid on each line, ascending.
fn victims(sweep: &Launch) -> Vec<u32> {
    let printed = process::run(sweep);
    let pid_in = |line: &str| line.split_once("pid ")?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    let mut pids: Vec<u32> = printed.lines().map(|line| pid_in(line).unwrap_or_else(|| panic!("{printed}"))).collect();
    pids.sort_unstable();
    pids
}

fn agent_browser_orphan(adjust: impl FnOnce(Launch) -> Launch) -> Running {
    let agent = AgentBrowser::with(adjust);
    agent.daemon.kill();
    agent.browser
}

fn wait_until_two_seconds_old(pid: u32) {
    wait_until("the process to age", || process::age(pid) > Duration::from_millis(2100));
}

#[test]
fn prints_a_line_for_each_victim_and_then_nothing() {
    isolated(|| {
        let (orphan, healthy) = (agent_browser_orphan(|launch| launch), AgentBrowser::start());
        let suspected = scene::orphan(&Browser::new());

        assert_eq!(victims(&sweep(&["--dry-run"])), orphan.family());
        orphan.assert_untouched();
        assert_eq!(victims(&sweep(&[])), orphan.family());
        assert!(!orphan.family().into_iter().any(process::is_alive) && !orphan.profile.exists());

        let quiet = sweep(&[]).command().output().unwrap();
        assert!(quiet.status.success() && quiet.stdout.is_empty() && quiet.stderr.is_empty(), "{quiet:?}");
        healthy.browser.assert_untouched();
        suspected.assert_untouched();
    });
}

#[test]
fn reaps_the_suspected_when_told_to_but_none_that_is_owned_used_or_protected() {
    isolated(|| {
        let [suspected, used, protected] = [(); 3].map(|()| scene::orphan(&Browser::new()));
        let owned = Puppet::start("script").open(&Browser::new());
        Puppet::start("client").connect(used.port);

        let protect = protected.helpers[0].to_string();
        assert_eq!(victims(&sweep(&["--reap-suspected", "--protect", &protect])), suspected.family());
        [used, protected, owned].iter().for_each(Running::assert_untouched);
    });
}

#[test]
fn an_ordinary_user_sweeps_only_their_own_processes() {
    isolated(|| {
        let (own, roots) = (agent_browser_orphan(|launch| launch.user(NOBODY)), agent_browser_orphan(|launch| launch));
        assert_eq!(victims(&sweep(&[]).user(NOBODY)), own.family());
        assert!(!process::is_alive(own.pid) && !own.profile.exists());
        roots.assert_untouched();
    });
}

#[test]
fn honours_the_daemons_keep_marks_and_applies_no_idle_rule() {
    isolated(|| {
        let mut daemon = Daemon::start();
        let (kept, detached) = (AgentBrowser::start(), scene::left_behind(&Browser::new()));
        daemon.on_workload("workload-detached", detached.pid);
        let socket = daemon.setup.socket();
        process::run(&procwarden().arg("keep").arg(kept.browser.pid).arg("--socket").arg(socket.display()));
        daemon.stop();
        kept.daemon.kill();
        wait_until_two_seconds_old(detached.pid);

        let with_ledger = sweep(&["--state-dir", daemon.setup.state_dir().to_str().unwrap()]);
        assert_eq!(victims(&with_policy(with_ledger, r#"idle_after = "1s""#)), [0; 0]);
        assert_eq!(victims(&sweep(&[])), kept.browser.family());
    });
}

#[test]
fn the_preset_kills_old_automation_and_nothing_that_resembles_it() {
    isolated(|| {
        let mut shell = Puppet::start("session");
        let mut start = |name, argument| shell.spawn(Puppet::launch(name).arg("idle").arg(argument));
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
        let automation = || Puppet::launch("node").arg("--headless").arg("--stand-in-alone").arg("--stand-in-obey");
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
