//! Wrappers hide no owner, and one that is killed abandons its browser whoever runs it.

use std::time::Duration;

use procwarden_tests::{Browser, Daemon, Launch, Order, Puppet, Running, Signal, isolated, meanwhile, paths, process};

/// A stand-in with these arguments that takes orders.
fn obeying(name: &str, arguments: &[&str]) -> Launch {
    arguments.iter().fold(Puppet::launch(name), Launch::arg).obeying()
}

fn open_through_script(owner: &mut Puppet, before: &[&str]) -> (Puppet, Running) {
    let mut script = owner.spawn_puppet(obeying("sh", &["job.sh"]).behind(before));
    let browser = script.open(&Browser::new());
    (script, browser)
}

#[test]
fn a_wrapper_that_a_runtime_runs_is_known_by_its_script_and_a_user_can_add_one() {
    isolated(|| {
        let daemon = Daemon::setup().config("[catalogue]\nwrappers = ['my-runner.js']").start();
        let mut owner = Puppet::start("script");
        let [built_in, added, owning] = ["/usr/bin/npx", "/srv/my-runner.js", "/srv/npx/scrape.js"]
            .map(|script| owner.spawn_puppet(obeying("node", &[script])).open(&Browser::new()));
        owner.kill();
        daemon.expect_reaped(&built_in, 7);
        daemon.expect_reaped(&added, 7);
        daemon.expect_spared(&owning);
    });
}

#[test]
fn a_relay_has_five_seconds_to_clean_up_and_keeps_a_browser_that_it_drives_or_was_left() {
    isolated(|| {
        let daemon = Daemon::start();
        let (mut killed, mut exiting) = (Puppet::start("python3"), Puppet::start("python3"));
        let open = |script: &mut Puppet| {
            let mut relay = script.spawn_puppet(obeying("node", &["cli.js", "run-driver"]));
            let browser = relay.open(&Browser::new().piped());
            (relay, browser)
        };
        let [(silent, abandoned), (mut busy, driven)] = [(); 2].map(|()| open(&mut killed));
        let (mut heir, left) = open(&mut exiting);
        meanwhile(
            Duration::from_millis(100),
            || _ = busy.order(Order::Send(100)),
            || {
                killed.kill();
                exiting.exit(0);
                assert!(daemon.expect_reaped(&abandoned, 7).number("procwarden.reaction_us") >= 5_000_000);
                for browser in [&driven, &left] {
                    assert_eq!(daemon.on_workload("owner-died", browser.pid).rule(), 5);
                    daemon.expect_spared(browser);
                }
            },
        );
        assert!(process::is_alive(silent.pid), "a wrapper is never signalled");
        heir.exit(1);
        daemon.expect_reaped(&left, 7);
    });
}

#[test]
fn a_killed_script_abandons_its_browser_under_an_init_a_supervisor_or_a_prompt_and_any_other_end_does_not() {
    isolated(|| {
        let daemon = Daemon::start();
        for (name, rule) in [("dumb-init", 4), ("runsv", 4), ("bash", 6)] {
            let mut owner = Puppet::start(name);
            for signal in [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGINT] {
                let (script, browser) = open_through_script(&mut owner, &[]);
                process::signal(script.pid, signal);
                daemon.expect_reaped(&browser, 7);
            }
            let (mut failing, browser) = open_through_script(&mut owner, &[]);
            failing.exit(1);
            daemon.expect_detached(&browser, rule);
            let (hung_up, browser) = open_through_script(&mut owner, &[]);
            process::signal(hung_up.pid, Signal::SIGHUP);
            daemon.expect_detached(&browser, rule);
            let plan = Browser::new();
            let piped = owner.spawn(plan.launch().in_shell(r#""$@" & wait"#).behind(&["env", "--default-signal"]));
            let browser = plan.running();
            process::signal(piped, Signal::SIGPIPE);
            daemon.expect_detached(&browser, rule);
            for detacher in ["nohup", "setsid"] {
                let (handed_off, browser) = open_through_script(&mut owner, &[detacher]);
                handed_off.kill();
                daemon.expect_detached(&browser, 6).evidence("left-through");
            }

            let (script, browser) = open_through_script(&mut owner, &[]);
            owner.kill();
            script.kill();
            daemon.expect_detached(&browser, rule);
        }
    });
}

#[test]
fn a_script_at_a_prompt_still_answers_for_its_browser_after_an_exec_and_the_prompt_does_not() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut shell = Puppet::start("bash");
        let (mut script, of_script) = open_through_script(&mut shell, &[]);
        let of_prompt = shell.open(&Browser::new());
        let mut closed = Puppet::start("bash");
        let (mut outliving, left) = open_through_script(&mut closed, &[]);
        let outliving = Puppet::started_by(|| outliving.tell(&Order::Exec(vec![paths::stand_in("tests")])));
        closed.kill();
        outliving.kill();
        daemon.expect_detached(&left, 6);
        for puppet in [&mut script, &mut shell] {
            Puppet::started_by(|| puppet.tell(&Order::Exec(vec![paths::stand_in("tests")]))).kill();
            daemon.barrier();
        }
        daemon.expect_reaped(&of_script, 7);
        daemon.expect_detached(&of_prompt, 6);
    });
}

#[test]
fn the_browser_of_a_script_that_was_killed_at_a_prompt_goes_when_its_last_client_has() {
    isolated(|| {
        let daemon = Daemon::setup().checking_often(&[r#"idle_after = "1s""#]).start();
        let (mut shell, mut client) = (Puppet::start("bash"), Puppet::start("client"));
        let [(killed, abandoned), (mut ended, left)] = [(); 2].map(|()| open_through_script(&mut shell, &[]));
        assert!(daemon.ask(&["explain", &left.pid.to_string()]).contains("if a wrapper is killed"));
        [&abandoned, &left].iter().for_each(|browser| client.connect(browser.port));
        ended.exit(0);
        killed.kill();
        daemon.expect_detached(&abandoned, 5);
        client.exit(0);
        daemon.expect_reaped(&abandoned, 10);
        daemon.expect_spared(&left);
    });
}

#[test]
fn an_owner_that_connects_after_its_shell_has_exited_owns_a_throwaway_browser_again() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let [taken_up, lasting, left] = [Browser::new(), Browser::new().profile_worth_keeping(), Browser::new()]
            .map(|plan| owner.open_as(&plan, |launch| launch.in_shell(r#""$@" &"#)));
        [&taken_up, &lasting, &left].iter().for_each(|browser| drop(daemon.expect_detached(browser, 9)));
        owner.connect(taken_up.port);
        owner.connect(lasting.port);
        daemon.barrier();
        owner.kill();
        daemon.expect_reaped(&taken_up, 7);
        daemon.expect_spared(&lasting);
        daemon.expect_spared(&left);
    });
}

#[test]
fn a_browser_behind_too_many_wrappers_is_given_up_on_in_the_log_the_status_and_the_metrics() {
    isolated(|| {
        let daemon = Daemon::setup().config("[metrics]").start();
        let mut owner = Puppet::start("script");
        let [within, beyond] = [16, 17]
            .map(|depth| owner.open_as(&Browser::new(), |launch| launch.behind(&["timeout", "600"].repeat(depth))));
        owner.kill();
        daemon.expect_reaped(&within, 7);
        daemon.expect_spared(&beyond);
        assert_eq!(daemon.subjects("gave-up"), [beyond.pid]);
        assert!(daemon.ask(&["status"]).contains("1 too-many-wrappers"));
        let page = process::run(&Launch::new(["curl", "-s", "http://127.0.0.1:9477/metrics"]));
        assert!(page.contains(r#"procwarden_given_up_total{because="too-many-wrappers"} 1"#), "{page}");
    });
}

#[test]
fn supervisord_abandons_the_browser_of_a_script_that_it_stops_unless_it_is_shutting_down() {
    isolated(|| {
        let daemon = Daemon::start();
        let folder = paths::scratch("supervisor").display().to_string();
        let plans = [Browser::new(), Browser::new()];
        let mut config = format!(
            "[supervisord]\nnodaemon=true\nsilent=true\nlogfile={folder}/log\npidfile={folder}/pid\n\
             [unix_http_server]\nfile={folder}/socket\n[supervisorctl]\nserverurl=unix://{folder}/socket\n\
             [rpcinterface:supervisor]\nsupervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface\n"
        );
        for (name, plan) in ["stopped", "running"].iter().zip(&plans) {
            config += &format!("[program:{name}]\ncommand=sh -c '{} & wait'\n", plan.launch().argv.join(" "));
        }
        let file = format!("{folder}/config");
        std::fs::write(&file, config).unwrap();
        let supervisor = process::spawn(&Launch::new(["supervisord", "-c", &file]));
        let [stopped, running] = plans.map(|plan| plan.running());

        process::run(&Launch::new(["supervisorctl", "-c", &file, "stop", "stopped"]));
        daemon.expect_reaped(&stopped, 7);
        process::signal(supervisor, Signal::SIGTERM);
        daemon.expect_detached(&running, 4);
    });
}
