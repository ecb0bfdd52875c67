//! Shells and containers that are older than the daemon.

use std::time::Duration;

use procwarden_tests::container::Container;
use procwarden_tests::{Browser, Daemon, Group, Launch, Order, Puppet, Running, isolated, process, wait_until};

use crate::sweep::{sweep, victims};

fn script(name: &str) -> Launch {
    Puppet::launch("sh").arg(name).obeying()
}

/// A launcher's temporary profile would show by itself that there was no hand-off.
fn lasting() -> Browser {
    Browser::new().profile_worth_keeping()
}

#[test]
fn an_old_shell_above_a_launch_that_was_seen_spares_it_only_with_a_trace_of_nohup_or_setsid() {
    isolated(|| {
        let ways: [fn(Launch) -> Launch; 3] = [|it| it, |it| it.group(Group::Session), |it| it.behind(&["nohup"])];
        let mut old = ways.map(|way| {
            let mut owner = Puppet::start("script");
            (owner.spawn_puppet(way(script("loop.sh"))), owner)
        });
        let unseen = old[0].0.open(&lasting());
        let daemon = Daemon::start();
        for ((shell, owner), rules) in old.iter_mut().zip([[7, 7], [7, 6], [6, 6]]) {
            let mut job = shell.spawn_puppet(script("job.sh"));
            let browsers = [job.open(&lasting()), shell.open(&lasting())];
            for ((dying, browser), rule) in [&job, owner].into_iter().zip(&browsers).zip(rules) {
                dying.kill();
                if rule == 7 {
                    daemon.expect_reaped(browser, 7)
                } else {
                    daemon.expect_detached(browser, 6)
                };
            }
        }
        daemon.expect_detached(&unseen, 6).evidence("launch-unseen");
    });
}

fn orphan_in(container: &mut Container) -> Running {
    let mut owner = container.main.spawn_puppet(Puppet::launch("script").group(Group::Session));
    let browser = owner.open(&Browser::new());
    owner.kill();
    browser
}

#[test]
fn an_old_orphan_under_a_containers_pid_1_is_suspected_and_what_that_one_uses_is_not() {
    isolated(|| {
        let (mut sleeping, mut serving) = (Container::without_init(), Container::without_init());
        let (under_sleep, under_server) = (orphan_in(&mut sleeping), orphan_in(&mut serving));
        let service = sleeping.main.open(&Browser::new());
        sleeping.main.tell(&Order::Exec(vec!["sleep".into(), "infinity".into()]));
        wait_until("sleep to start", || process::name(sleeping.main.pid) == "sleep");
        let [in_use, between_uses] = [(); 2].map(|()| serving.main.open(&Browser::new()));
        serving.main.connect(in_use.port);

        let daemon = Daemon::start();
        assert_eq!(daemon.about("workload-suspected", under_sleep.pid).evidence("adopted-by")["name"], "sleep");
        daemon.about("workload-suspected", under_server.pid);
        daemon.barrier();
        serving.main.connect(between_uses.port);
        daemon.cleared("workload-suspected", between_uses.pid);
        assert!(!daemon.subjects("workload-suspected").contains(&in_use.pid));

        drop(daemon);
        serving.main.order(Order::Disconnect);
        assert_eq!(victims(&sweep(&["--reap-suspected"])), under_sleep.family());
        [service, under_server, in_use, between_uses].iter().for_each(Running::assert_untouched);
    });
}

#[test]
fn the_command_of_a_containers_init_is_no_orphan_and_a_later_shell_under_that_init_may_be() {
    isolated(|| {
        let mut container = Container::with_init();
        let become_shell = Order::Exec(script("loop.sh").argv);
        let mut command = Puppet::started_by(|| container.main.tell(&become_shell));
        process::wait_to_age(command.pid, Duration::from_millis(50));
        let mut job = command.spawn_puppet(script("job.sh"));
        let (service, of_job) = (command.open(&Browser::new().profile("/tmp/login")), job.open(&Browser::new()));
        let mut dying = command.spawn_puppet(Puppet::launch("script"));
        let orphan = dying.spawn_puppet(script("wrapper.sh")).open(&Browser::new());
        dying.kill();

        assert_eq!(victims(&sweep(&["--reap-suspected"])), orphan.family());
        let daemon = Daemon::start();
        daemon.barrier();
        job.kill();
        daemon.expect_swept_and_reaped(&of_job, 7);
        daemon.expect_spared(&service);
    });
}
