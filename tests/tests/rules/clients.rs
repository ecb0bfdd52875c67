//! Who counts as a client, and what counts as use.

use std::time::Duration;

use procwarden_tests::scene::AgentBrowser;
use procwarden_tests::{
    Browser, Daemon, Group, Launch, Order, Puppet, Signal, isolated, meanwhile, process, scene, wait_until,
};

#[test]
fn a_client_counts_as_of_the_death_and_not_the_last_check() {
    isolated(|| {
        let daemon = Daemon::setup().policy(&[r#"check_every = "1h""#]).start();
        let mut owner = Puppet::start("script");
        let (deserted, joined) = (owner.open(&Browser::new()), owner.open(&Browser::new()));
        let mut worker = owner.fork();
        worker.connect(deserted.port);
        daemon.barrier();
        worker.exit(0);
        Puppet::start("client").connect(joined.port);
        owner.kill();

        daemon.expect_reaped(&deserted, 7).evidence("no-client");
        daemon.expect_detached(&joined, 5);
    });
}

#[test]
fn a_client_counts_on_ipv6_on_a_mapped_address_and_before_it_is_accepted() {
    isolated(|| {
        let daemon = Daemon::start();
        let (mut owner, mut client) = (Puppet::start("script"), Puppet::start("client"));
        let [on_ipv6, mapped] = [("[::1]", 9601), ("127.0.0.1", 9602)].map(|(host, port)| {
            let (browser, mut main) = owner.open_obedient(&Browser::new().without("--remote-debugging-port"));
            main.order(Order::ListenAt(format!("[::]:{port}")));
            client.order(Order::Connect(format!("{host}:{port}")));
            browser
        });
        let stopped = owner.open(&Browser::new());
        process::stop(stopped.pid);
        client.connect(stopped.port);
        owner.kill();

        for browser in [on_ipv6, mapped, stopped] {
            assert_eq!(daemon.expect_detached(&browser, 5).evidence("client")["pid"], client.pid);
        }
    });
}

#[test]
fn neither_the_browser_itself_nor_a_fork_that_dies_with_the_owner_is_a_client() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start_as(&Puppet::launch("script").group(Group::Own));
        let plan = Browser::new();
        let mut main = owner.spawn_puppet(plan.launch().arg("--stand-in-obey").group(Group::Session));
        let browser = plan.running();
        main.connect(browser.port);
        owner.connect(browser.port);
        owner.fork();
        nix::sys::signal::killpg(nix::unistd::Pid::from_raw(owner.pid as i32), Signal::SIGKILL).unwrap();
        daemon.expect_reaped(&browser, 7);
    });
}

#[test]
fn a_remote_peer_spares_the_browser() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut remote = scene::remote_host();
        let mut owner = Puppet::start("script");
        let (used, unused) = (owner.open(&Browser::new()), owner.open(&Browser::new()));
        remote.order(Order::Connect(format!("192.0.2.1:{}", used.port)));
        owner.kill();

        daemon.expect_reaped(&unused, 7);
        daemon.expect_detached(&used, 5);
    });
}

#[test]
fn a_fork_inherits_a_browser_only_if_it_holds_the_channel() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let piped = owner.open(&Browser::new().piped());
        let heir = owner.fork();
        let later = owner.open(&Browser::new().piped());
        let mut empty_handed = owner.fork();
        empty_handed.order(Order::Disconnect);
        owner.exit(0);

        daemon.expect_reaped(&later, 7);
        assert_eq!(daemon.on_workload("owner-died", piped.pid).rule(), 5);
        daemon.expect_spared(&piped);
        heir.kill();
        daemon.expect_reaped(&piped, 7);
    });
}

#[test]
fn a_browser_with_no_control_channel_has_no_client() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let portless = owner.open(&Browser::new().without("--remote-debugging-port"));
        let worker = owner.fork();
        owner.kill();

        daemon.expect_reaped(&portless, 7);
        assert!(process::is_alive(worker.pid));
    });
}

#[test]
fn a_detached_browser_is_reaped_once_idle_unless_it_is_used_or_worth_keeping() {
    isolated(|| {
        let daemon = Daemon::setup().checking_often(&[r#"idle_after = "3s""#]).start();
        let mut owner = Puppet::start("script");
        let [visited, held, forgotten] = [(); 3].map(|()| owner.open(&Browser::new()));
        let worth_keeping = owner.open(&Browser::new().profile_worth_keeping());
        let on_purpose = owner.open_as(&Browser::new(), |launch| launch.behind(&["nohup"]));
        Puppet::start("client").connect(held.port);

        meanwhile(
            Duration::from_millis(500),
            || visited.visit(),
            || {
                owner.exit(0);
                assert!(daemon.expect_reaped(&forgotten, 10).evidence("idle-for")["seconds"].as_u64() >= Some(3));
                assert_eq!(daemon.about("workload-idle", worth_keeping.pid).rule(), 10);
                daemon.let_checks_pass();
            },
        );
        for browser in [&visited, &held, &worth_keeping, &on_purpose] {
            daemon.expect_spared(browser);
        }
        daemon.expect_reaped(&visited, 10);
    });
}

#[test]
fn a_visit_between_two_checks_counts_as_use() {
    isolated(|| {
        let daemon = Daemon::setup().policy(&[r#"idle_after = "3s""#, r#"check_every = "2s""#]).start();
        let mut client = Puppet::start("client");
        let visited = scene::left_behind(&Browser::new());
        let visit = || {
            client.connect(visited.port);
            client.order(Order::Disconnect);
        };
        meanwhile(Duration::from_millis(700), visit, || {
            daemon.expect_reaped(&scene::left_behind(&Browser::new()), 10);
            daemon.expect_spared(&visited);
        });
    });
}

#[test]
fn of_two_heirs_the_one_that_lives_keeps_the_browser() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let browser = owner.open(&Browser::new());
        owner.connect(browser.port);
        let mut heirs = [owner.fork(), owner.fork()];
        owner.kill();
        let chosen = daemon.on_workload("owner-died", browser.pid).evidence("client")["pid"].clone();
        heirs.sort_by_key(|heir| chosen != heir.pid);

        // A large process dies slowly, and still holds its socket when the daemon looks.
        heirs[0].order(Order::HoldMegabytes(100));
        heirs[0].kill();
        assert_eq!(daemon.about("owner-died", heirs[0].pid).evidence("client")["pid"], heirs[1].pid);
        daemon.expect_spared(&browser);
        heirs[1].kill();
        daemon.expect_reaped(&browser, 7);
    });
}

#[test]
fn visits_still_count_after_another_browser_on_the_same_port_number_has_ended() {
    isolated(|| {
        let daemon = Daemon::setup().checking_often(&[r#"idle_after = "3s""#]).start();
        let mut owner = Puppet::start("script");
        let [visited, twin] = ["127.0.0.1:9222", "[::1]:9222"].map(|address| {
            let (browser, mut main) = owner.open_obedient(&Browser::new().without("--remote-debugging-port"));
            main.order(Order::ListenAt(address.to_owned()));
            browser
        });
        daemon.barrier();

        let visit = || drop(std::net::TcpStream::connect("127.0.0.1:9222"));
        meanwhile(Duration::from_millis(500), visit, || {
            owner.exit(0);
            daemon.on_workload("workload-detached", twin.pid);
            process::signal(twin.pid, Signal::SIGKILL);
            daemon.on_workload("workload-ended", twin.pid);
            daemon.expect_reaped(&scene::left_behind(&Browser::new()), 10);
            daemon.expect_spared(&visited);
        });
        daemon.expect_reaped(&visited, 10);
    });
}

#[test]
fn a_client_counts_after_the_listener_has_closed() {
    isolated(|| {
        let daemon = Daemon::start();
        let (mut owner, mut client) = (Puppet::start("script"), Puppet::start("client"));
        let [shared, private] = [8001, 8002].map(|port| {
            let (browser, mut main) = owner.open_obedient(&Browser::new());
            main.order(Order::ListenOnce(port));
            browser
        });
        daemon.barrier();
        client.connect(8001);
        owner.connect(8002);
        for port in [8001, 8002] {
            let listeners = || process::run(&Launch::new(["ss", "-ltnH", &format!("sport = {port}")]));
            wait_until("the listener to close", || listeners().is_empty());
        }
        owner.kill();
        assert_eq!(daemon.expect_detached(&shared, 5).evidence("client")["pid"], client.pid);
        daemon.expect_reaped(&private, 7);
    });
}

#[test]
fn a_client_counts_on_a_multipath_listener() {
    isolated(|| {
        let daemon = Daemon::start();
        let (mut owner, mut client) = (Puppet::start("script"), Puppet::start("client"));
        let [shared, private] = [8001, 8002].map(|port| {
            let (browser, mut main) = owner.open_obedient(&Browser::new().without("--remote-debugging-port"));
            main.order(Order::ListenMultipath(port));
            browser
        });
        daemon.barrier();
        client.connect(8001);
        owner.connect(8002);
        owner.kill();
        assert_eq!(daemon.expect_detached(&shared, 5).evidence("client")["pid"], client.pid);
        daemon.expect_reaped(&private, 7);
    });
}

#[test]
fn a_download_spares_a_browser_and_keeps_its_driver_from_idleness_until_it_is_over() {
    isolated(|| {
        let daemon = Daemon::setup().checking_often(&[r#"idle_after = "2s""#]).start();
        let mut owner = Puppet::start("script");
        let mut agent = AgentBrowser::start();
        let open_with = |owner: &mut Puppet, file: &str| {
            let (browser, mut main) = owner.open_obedient(&Browser::new());
            main.order(Order::HoldFile(format!("/run/home/{file}")));
            (browser, main)
        };
        let (_, mut agents_main) = open_with(&mut agent.daemon, "Unconfirmed 1.crdownload");
        let (downloading, mut main) = open_with(&mut owner, "report.pdf.part");
        let (logging, _) = open_with(&mut owner, "report.part.log");
        owner.kill();

        daemon.expect_reaped(&logging, 7);
        daemon.expect_detached(&downloading, 5).evidence("downloading");
        daemon.expect_reaped(&scene::left_behind(&Browser::new()), 10);
        daemon.expect_spared(&downloading);
        daemon.expect_spared(&agent.browser);

        main.order(Order::Disconnect);
        agents_main.order(Order::Disconnect);
        daemon.expect_reaped(&downloading, 10);
        assert_eq!(daemon.on_workload("workload-reaped", agent.daemon.pid).rule(), 11);
    });
}
