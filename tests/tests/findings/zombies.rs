//! Dead processes that nobody waits for.

use std::time::Duration;

use procwarden_tests::container::{CONTAINER_PID_LIMIT, Container};
use procwarden_tests::{Browser, Cgroup, Daemon, Launch, Order, Puppet, isolated, process};

fn watching(zombie_after: &str) -> Daemon {
    Daemon::setup().checking_often(&[&format!("zombie_after = {zombie_after:?}")]).start()
}

fn quitter() -> Launch {
    Puppet::launch("quitter").arg("exit").arg(0).arg(0)
}

#[test]
fn zombies_are_one_finding_for_their_parent_until_it_waits() {
    isolated(|| {
        let mut parent = Puppet::start("server");
        let cgroup = Cgroup::with_pid_limit(20);
        cgroup.add(parent.pid);
        // One is older than the daemon, which knows it only by what procfs keeps of a zombie.
        let mut zombies = vec![parent.spawn(quitter())];
        let daemon = watching("2s");
        zombies.extend([parent.spawn(quitter()), parent.spawn(quitter())]);

        let found = daemon.about("zombie-found", parent.pid);
        assert!(process::age(zombies[0]) >= Duration::from_secs(2));
        assert!(found["procwarden.programs"].to_string().contains("quitter"), "{found:?}");
        assert_eq!(found["procwarden.pid_headroom"], 16);
        assert!(found.text("procwarden.advice").contains("wait"), "{found:?}");
        procwarden_tests::wait_until("all to be old", || process::age(zombies[2]) > Duration::from_millis(2500));
        daemon.let_checks_pass();

        parent.order(Order::Reap);
        assert_eq!(daemon.cleared("zombie-found", parent.pid)["procwarden.count"], 3);
        assert_eq!(daemon.subjects("process-killed"), [0; 0]);
    });
}

#[test]
fn a_young_zombie_is_no_finding() {
    isolated(|| {
        let daemon = watching("1h");
        process::wait_gone(&[Puppet::start("server").spawn(quitter())]);
        daemon.let_checks_pass();
        daemon.expect_no_findings();
    });
}

#[test]
fn a_process_whose_main_thread_has_ended_is_no_zombie() {
    isolated(|| {
        let daemon = watching("300ms");
        let (mut innocent, mut negligent) = (Puppet::start("server"), Puppet::start("server"));
        innocent.spawn_puppet(Puppet::launch("threaded")).tell(&Order::EndMainThread);
        negligent.spawn(quitter());

        daemon.about("zombie-found", negligent.pid);
        daemon.let_checks_pass();
        assert_eq!(daemon.subjects("zombie-found"), [negligent.pid]);
    });
}

#[test]
fn a_container_without_an_init_is_told_to_get_one() {
    isolated(|| {
        let daemon = watching("1s");
        let mut container = Container::without_init();
        let mut owner = container.main.spawn_puppet(Puppet::launch("script"));
        let browser = owner.open(&Browser::new());
        owner.kill();
        daemon.expect_reaped(&browser, 7);

        let found = daemon.about("zombie-found", container.main.pid);
        assert_eq!(found["container.id"], container.id);
        assert!(found["procwarden.programs"].to_string().contains("script"), "{found:?}");
        assert_eq!(found["procwarden.pid_headroom"], CONTAINER_PID_LIMIT - 6);
        assert!(found.text("procwarden.advice").contains("--init"), "{found:?}");
        daemon.let_checks_pass();
        container.main.order(Order::Reap);
        daemon.cleared("zombie-found", container.main.pid);
    });
}
