//! Workloads that have an owner and get no commands.

use std::fs;
use std::time::Duration;

use procwarden_tests::scene::AgentBrowser;
use procwarden_tests::{Browser, Daemon, Order, Puppet, Signal, isolated, meanwhile, process};

const OFTEN: Duration = Duration::from_millis(250);
const COMMAND: Order = Order::Send(300);
/// A WebSocket ping is six bytes.
const PING: Order = Order::Send(6);

fn impatient() -> Daemon {
    Daemon::setup().checking_often(&[r#"idle_after = "3s""#]).start()
}

#[test]
fn a_browser_without_commands_is_flagged_until_it_gets_one_on_port_or_pipe() {
    isolated(|| {
        let daemon = impatient();
        let [mut busy, mut pinging, mut silent] = [(); 3].map(|()| Puppet::start("script"));
        let (busy_port, _) = (busy.open(&Browser::new()), busy.open(&Browser::new().piped()));
        let (pinged, piped) = (pinging.open(&Browser::new()), silent.open(&Browser::new().piped()));
        busy.connect(busy_port.port);
        pinging.connect(pinged.port);

        let traffic = || _ = (busy.order(COMMAND), pinging.order(PING));
        meanwhile(OFTEN, traffic, || {
            for browser in [&pinged, &piped] {
                let idle = daemon.about("workload-idle", browser.pid);
                assert!(idle.rule() == 12 && idle.number("procwarden.idle_ms") >= 3000, "{idle:?}");
            }
            daemon.let_checks_pass();
        });
        assert_eq!(daemon.subjects("workload-idle").len(), 2);

        pinging.order(COMMAND);
        silent.order(COMMAND);
        for browser in [&pinged, &piped] {
            daemon.cleared("workload-idle", browser.pid);
            browser.assert_untouched();
        }
    });
}

#[test]
fn commands_count_on_a_connection_that_the_browser_was_slow_to_accept() {
    isolated(|| {
        let daemon = impatient();
        let [mut busy, mut silent] = [(); 2].map(|()| Puppet::start("script"));
        let connect_while_stopped = |owner: &mut Puppet| {
            // With a throwaway profile it would be looked at again anyway, in search of a singleton directory.
            let browser = owner.open(&Browser::new().profile_worth_keeping());
            daemon.let_checks_pass();
            process::stop(browser.pid);
            owner.connect(browser.port);
            browser
        };
        let resume = |pid| {
            daemon.let_checks_pass();
            process::signal(pid, Signal::SIGCONT);
        };

        // The one in use goes first, so it would be flagged first if its commands went unseen. They start with its
        // connection, since the steps below can take longer than `idle_after`.
        let used = connect_while_stopped(&mut busy);
        let traffic = || _ = busy.order(COMMAND);
        meanwhile(OFTEN, traffic, || {
            resume(used.pid);
            let earlier = daemon.subjects("workload-idle").len();
            let unused = connect_while_stopped(&mut silent);
            resume(unused.pid);
            daemon.about("workload-idle", unused.pid);
            daemon.let_checks_pass();
            assert!(!daemon.subjects("workload-idle")[earlier..].contains(&used.pid));
        });
    });
}

#[test]
fn a_browser_with_too_many_connections_to_follow_counts_as_in_use() {
    isolated(|| {
        let daemon = impatient();
        let mut owner = Puppet::start("script");
        let [crowded, quiet] = [300, 200].map(|connections| {
            let browser = owner.open(&Browser::new());
            (0..connections).for_each(|_| owner.connect(browser.port));
            browser
        });
        daemon.about("workload-idle", quiet.pid);
        daemon.let_checks_pass();
        assert!(!daemon.subjects("workload-idle").contains(&crowded.pid));
    });
}

#[test]
fn a_forgotten_agent_browser_is_reaped_with_its_browser_and_one_in_use_is_not() {
    isolated(|| {
        let daemon = impatient();
        let [mut commanding, viewed, writing] = [(); 3].map(|()| AgentBrowser::start());
        Puppet::start("viewer").order(Order::ConnectUnix(viewed.socket()));
        let output = writing.socket_directory.join("_stdout_click");
        let [mut pinging, churning] = [(); 2].map(|()| AgentBrowser::start());
        let directory = fs::File::open(&churning.socket_directory).unwrap();

        let traffic = || {
            commanding.daemon.order(COMMAND);
            fs::write(&output, "done").unwrap();
            directory.set_modified(std::time::SystemTime::now()).unwrap();
            pinging.daemon.tell_if_alive(&PING);
        };
        meanwhile(OFTEN, traffic, || {
            for forgotten in [&pinging.browser, &churning.browser] {
                forgotten.wait_gone();
            }
            daemon.let_checks_pass();
        });

        assert_eq!(daemon.on_workload("workload-reaped", churning.daemon.pid).rule(), 11);
        process::wait_gone(&[pinging.daemon.pid, churning.daemon.pid]);
        for used in [&commanding, &viewed, &writing] {
            used.browser.assert_untouched();
            assert!(process::is_alive(used.daemon.pid));
        }
    });
}

#[test]
fn an_agent_browsers_own_idle_timeout_or_keep_mark_is_respected() {
    isolated(|| {
        let daemon = Daemon::setup().checking_often(&[r#"idle_after = "2s""#]).start();
        let [never, kept, long, short] = [
            ("AGENT_BROWSER_IDLE_TIMEOUT_MS", 0),
            ("PROCWARDEN_KEEP", 1),
            ("AGENT_BROWSER_IDLE_TIMEOUT_MS", 60_000),
            ("AGENT_BROWSER_IDLE_TIMEOUT_MS", 200),
        ]
        .map(|(name, value)| AgentBrowser::with(|launch| launch.env(name, value)));

        daemon.about("workload-idle", never.daemon.pid).evidence("idle-timeout-disabled");
        let reaped = daemon.on_workload("workload-reaped", short.daemon.pid);
        assert!(reaped.evidence("idle-for")["seconds"].as_u64() >= Some(4), "{reaped:?}");
        short.browser.wait_gone();
        for spared in [never, kept, long] {
            daemon.expect_spared(&spared.browser);
            assert!(process::is_alive(spared.daemon.pid));
        }
    });
}
