//! Sockets left in CLOSE_WAIT.

use procwarden_tests::container::Container;
use procwarden_tests::{Browser, Daemon, Order, Puppet, isolated, process};

fn watching(close_wait_after: &str) -> Daemon {
    Daemon::setup().checking_often(&[&format!("close_wait_after = {close_wait_after:?}")]).start()
}

/// Has `holder` connect `count` times to a server, which has accepted them all when this returns.
fn connect(holder: &mut Puppet, server: u32, port: u16, count: usize) {
    let descriptors = || std::fs::read_dir(format!("/proc/{server}/fd")).unwrap().count();
    let before = descriptors();
    (0..count).for_each(|_| holder.connect(port));
    // A connection still in the backlog would be reset by the server's death, and not closed.
    procwarden_tests::wait_until("the server to accept", || descriptors() >= before + count);
}

#[test]
fn sockets_to_a_crashed_browser_are_one_finding_that_names_it() {
    isolated(|| {
        let daemon = watching("500ms");
        let mut proxy = Puppet::start_as(&Puppet::launch("proxy").behind(&["prlimit", "--nofile=64"]));
        let ((browser, mut main), healthy) = (proxy.open_obedient(&Browser::new()), proxy.open(&Browser::new()));
        connect(&mut proxy, browser.pid, browser.port, 3);
        proxy.connect(healthy.port);
        main.crash();

        let found = daemon.about("close-wait-found", proxy.pid);
        let open = std::fs::read_dir(format!("/proc/{}/fd", proxy.pid)).unwrap().count();
        assert_eq!(found["procwarden.count"], 3);
        assert_eq!(found["procwarden.descriptor_headroom"], 64 - open);
        let peer = &found["procwarden.peers"][0];
        assert_eq!((&peer["name"], &peer["port"]), (&"chromium".into(), &browser.port.into()));
        assert_eq!(peer["ending"]["culprit"]["kind"], "fault");

        daemon.let_checks_pass();
        proxy.order(Order::Disconnect);
        daemon.cleared("close-wait-found", proxy.pid);
        daemon.expect_spared(&healthy);
    });
}

#[test]
fn sockets_to_any_server_are_found_in_a_container_too() {
    isolated(|| {
        let daemon = watching("500ms");
        let mut container = Container::with_init();
        let server = container.main.spawn_puppet(Puppet::launch("database").arg("--port=5432"));
        connect(&mut container.main, server.pid, 5432, 2);
        server.kill();

        let found = daemon.about("close-wait-found", container.main.pid);
        assert_eq!(found["container.id"], container.id);
        assert_eq!(found["procwarden.count"], 2);
        assert_eq!(found["procwarden.peers"], serde_json::json!([]));
        daemon.let_checks_pass();
        assert!(process::is_alive(container.main.pid));
        container.main.kill();
        daemon.cleared("close-wait-found", container.main.pid);
    });
}

#[test]
fn a_socket_that_closed_lately_is_no_finding() {
    isolated(|| {
        let daemon = watching("1h");
        let server = Puppet::start_as(&Puppet::launch("database").arg("--port=5432"));
        connect(&mut Puppet::start("client"), server.pid, 5432, 1);
        server.kill();
        daemon.let_checks_pass();
        daemon.expect_no_findings();
    });
}
