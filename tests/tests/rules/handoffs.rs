//! Clients, browsers left on purpose, and marks that protect.

use std::time::Duration;

use procwarden_tests::{Browser, Daemon, Group, Launch, Order, Puppet, Signal, isolated, meanwhile, process, scene};

#[test]
fn a_client_counts_as_of_the_death_and_not_the_last_check() {
    isolated(|| {
        let daemon = Daemon::setup().policy(&[r#"check_every = "1h""#]).start();
        let mut owner = Puppet::start("script");
        let (deserted, joined) = (owner.open(&Browser::new()), owner.open(&Browser::new()));
        let mut client = Puppet::start("client");
        client.connect(deserted.port);
        daemon.barrier();
        client.order(Order::Disconnect);
        client.connect(joined.port);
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
            main.order(Order::ListenDualStack(port));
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
fn a_shell_that_exits_before_its_browser_starts_has_left_it_behind() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let late = r#"(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; exec "$@") &"#;
        let plan = Browser::new();
        process::wait_gone(&[owner.spawn(plan.launch().in_shell(late))]);
        owner.order(Order::Reap);
        let browser = plan.running();
        daemon.expect_detached(&browser, 9);
        owner.kill();
        daemon.expect_spared(&browser);
    });
}

#[test]
fn a_remote_peer_spares_the_browser() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut remote = Puppet::start_as(&Puppet::launch("remote").behind(&["unshare", "--net"]));
        let wire = r#"ip link add near type veth peer name far netns "$1"
            ip address add 192.0.2.1/24 dev near; ip link set near up
            nsenter --target "$1" --net sh -ec 'ip address add 192.0.2.2/24 dev far; ip link set far up'"#;
        process::run(&Launch::new(["sh", "-ec", wire, "sh"]).arg(remote.pid));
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
        let screenshot = owner.open(&Browser::new().without("--remote-debugging-port").arg("--screenshot"));
        let worker = owner.fork();
        owner.kill();

        daemon.expect_reaped(&screenshot, 7);
        assert!(process::is_alive(worker.pid));
    });
}

#[test]
fn nohup_and_setsid_hand_a_browser_off() {
    isolated(|| {
        let daemon = Daemon::start();
        for wrapper in [&["nohup"][..], &["setsid"], &["setsid", "--fork"], &["nohup", "sh", "-c", r#""$@"; :"#, "sh"]]
        {
            let mut owner = Puppet::start("script");
            let browser = owner.open_as(&Browser::new(), |launch| launch.behind(wrapper));
            owner.kill();
            daemon.expect_detached(&browser, 6).evidence("left-through");
        }
    });
}

#[test]
fn the_browser_of_a_script_under_nohup_is_reaped_when_the_script_is_killed() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut scraper = Puppet::start_as(&Puppet::launch("node").in_shell(r#"nohup "$@" >/dev/null &"#));
        let browser = scraper.open(&Browser::new());
        daemon.expect_spared(&browser);
        scraper.kill();
        daemon.expect_reaped(&browser, 7);
    });
}

#[test]
fn a_background_job_outlives_an_interactive_shell_but_not_a_script() {
    isolated(|| {
        let daemon = Daemon::start();
        let [interactive, scripted] = ["-ic", "-c"].map(|flags| {
            let browser = Browser::new();
            let shell = process::spawn(&browser.launch().behind(&["bash", "--norc", flags, r#""$@" & wait"#, "bash"]));
            let running = browser.running();
            process::signal(shell, Signal::SIGKILL);
            running
        });
        daemon.expect_reaped(&scripted, 7);
        daemon.expect_detached(&interactive, 6);
    });
}

#[test]
fn the_keep_variable_spares_a_browser_only_when_it_is_1() {
    isolated(|| {
        let daemon = Daemon::start();
        let [kept, unmarked] = [1, 0].map(|value| {
            let mut owner = Puppet::start_as(&Puppet::launch("script").env("PROCWARDEN_KEEP", value));
            let browser = owner.open(&Browser::new());
            owner.kill();
            browser
        });
        daemon.expect_reaped(&unmarked, 7);
        daemon.expect_detached(&kept, 1).evidence("keep-mark");
    });
}

#[test]
fn the_keep_variable_of_an_owner_holds_though_it_gives_its_browser_another_environment() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start_as(&Puppet::launch("script").env("PROCWARDEN_KEEP", 1));
        let browser = owner.open_as(&Browser::new(), |launch| launch.behind(&["env", "-i"]));
        daemon.barrier();
        owner.kill();
        daemon.expect_detached(&browser, 1);
    });
}

#[test]
fn protect_spares_what_it_matches_and_the_ancestors_of_that() {
    isolated(|| {
        let daemon = Daemon::setup().policy(&[r#"protect = ["--kiosk-*", "backup"]"#]).start();
        let mut owner = Puppet::start("script");
        let matching = owner.open(&Browser::new().arg("--kiosk-lobby"));
        let (ancestor, mut main) = owner.open_obedient(&Browser::new());
        main.spawn_puppet(Puppet::launch("backup"));
        let (near_miss, mut main) = owner.open_obedient(&Browser::new().arg("--no--kiosk-lobby"));
        main.spawn_puppet(Puppet::launch("backups"));
        owner.kill();

        daemon.expect_reaped(&near_miss, 7);
        daemon.expect_detached(&matching, 1);
        daemon.expect_detached(&ancestor, 1);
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
