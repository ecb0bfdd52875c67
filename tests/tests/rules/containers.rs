//! Workloads in other PID, mount, network and user namespaces, judged from the host.

use std::fs;

use procwarden_tests::container::{CONTAINER_ROOT, Container};
use procwarden_tests::{Browser, Daemon, Puppet, isolated, process};

#[test]
fn an_orphan_in_a_container_is_reaped_and_its_profile_removed_there_and_not_on_the_host() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut container = Container::with_init();
        let mut owner = container.main.spawn_puppet(Puppet::launch("script"));
        let plan = Browser::new();
        let browser = owner.open(&plan);
        owner.connect(browser.port);
        assert!(fs::exists(container.path(&browser.profile)).unwrap());

        // The same port and the same profile path, with a client.
        let mut namesake = Browser::new().without("--remote-debugging-port").profile(&browser.profile);
        namesake = namesake.arg(&format!("--remote-debugging-port={}", plan.port));
        let mut host_owner = Puppet::start("script");
        let on_host = host_owner.open(&namesake);
        host_owner.connect(plan.port);
        owner.kill();

        let reaped = daemon.expect_reaped(&browser, 7);
        assert_eq!(reaped["container.id"], container.id);
        assert_eq!(reaped["user.id"], CONTAINER_ROOT.to_string());
        daemon.profile_removed(&browser.profile);
        assert!(!fs::exists(container.path(&browser.profile)).unwrap());
        assert!(process::is_alive(container.main.pid));
        daemon.expect_spared(&on_host);
    });
}

#[test]
fn a_client_inside_the_container_spares_the_browser() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut container = Container::with_init();
        let mut owner = container.main.spawn_puppet(Puppet::launch("script"));
        let browser = owner.open(&Browser::new());
        container.main.connect(browser.port);
        owner.kill();
        assert_eq!(daemon.expect_detached(&browser, 5).evidence("client")["pid"], container.main.pid);
    });
}

#[test]
fn a_container_that_is_stopped_gives_no_crash() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut container = Container::without_init();
        let browser = container.main.open(&Browser::new());
        daemon.on_workload("workload-started", browser.pid);
        container.main.exit(0);

        daemon.on_workload("workload-ended", browser.pid);
        daemon.barrier();
        assert_eq!(daemon.subjects("browser-crashed"), [0; 0]);
    });
}
