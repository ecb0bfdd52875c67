//! At a death, a connection that opened in the last minute counts as a client, unless it was the dead's own.

use std::time::Duration;

use procwarden_tests::scene::{self, Selenium};
use procwarden_tests::{Browser, Daemon, Group, Order, Puppet, Signal, isolated, process};

fn visit(client: &mut Puppet, port: u16) {
    client.connect(port);
    client.order(Order::Disconnect);
}

/// Has `runner` start a program that visits the port and exits.
fn visit_through_curl(runner: &mut Puppet, port: u16) {
    let mut curl = runner.spawn_puppet(Puppet::launch("curl").in_shell(r#""$@"; :"#));
    let shell = process::parent(curl.pid).unwrap();
    visit(&mut curl, port);
    curl.exit(0);
    process::wait_gone(&[shell]);
}

#[test]
fn another_programs_brief_visit_spares_a_browser_and_the_dead_owners_does_not() {
    isolated(|| {
        let daemon = Daemon::start();
        let (mut owner, mut poller, mut remote) =
            (Puppet::start("script"), Puppet::start("poller"), scene::remote_host());
        let [polled, curled, from_afar, private] = [(); 4].map(|()| owner.open(&Browser::new()));
        daemon.barrier();
        visit(&mut poller, polled.port);
        visit_through_curl(&mut poller, curled.port);
        // In the first 10 ms after a port is found, a connection with no known caller is taken for the launcher's.
        process::wait_to_age(Puppet::start("clock").pid, Duration::from_millis(30));
        remote.order(Order::Connect(format!("192.0.2.1:{}", from_afar.port)));
        remote.order(Order::Disconnect);
        for browser in [&polled, &curled, &from_afar, &private] {
            visit(&mut owner, browser.port);
            visit_through_curl(&mut owner, browser.port);
        }
        owner.kill();

        daemon.expect_reaped(&private, 7).evidence("no-client");
        assert_eq!(daemon.expect_detached(&polled, 5).evidence("recent-client")["pid"], poller.pid);
        daemon.expect_detached(&curled, 5).evidence("recent-client");
        assert!(daemon.expect_detached(&from_afar, 5).evidence("recent-client")["pid"].is_null());
    });
}

#[test]
fn a_worker_of_the_owner_counts_only_if_it_outlives_the_owner() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start_as(&Puppet::launch("script").group(Group::Own));
        let [wanted, unwanted] = [(); 2].map(|()| owner.open_as(&Browser::new(), |it| it.group(Group::Session)));
        let mut survivor = owner.spawn_puppet(Puppet::launch("worker").group(Group::Own));
        let mut doomed = owner.spawn_puppet(Puppet::launch("worker"));
        daemon.barrier();
        visit_through_curl(&mut survivor, wanted.port);
        visit_through_curl(&mut doomed, unwanted.port);
        nix::sys::signal::killpg(nix::unistd::Pid::from_raw(owner.pid as i32), Signal::SIGTERM).unwrap();

        daemon.expect_reaped(&unwanted, 7);
        assert_eq!(daemon.expect_detached(&wanted, 5).evidence("recent-client")["pid"], survivor.pid);
    });
}

#[test]
fn an_owner_that_polls_keeps_its_browser_when_the_wrapper_is_killed_and_a_clean_exit_still_hands_off() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let browser = owner.open_as(&Browser::new(), |launch| launch.in_shell(r#""$@"; :"#));
        let exiting = r#"trap 'exit 0' USR1; "$@" & wait"#;
        let handed_off = owner.open_as(&Browser::new(), |launch| launch.in_shell(exiting));
        daemon.barrier();
        visit_through_curl(&mut owner, browser.port);
        visit_through_curl(&mut owner, handed_off.port);
        process::signal(process::parent(handed_off.pid).unwrap(), Signal::SIGUSR1);
        daemon.on_workload("workload-detached", handed_off.pid);
        process::signal(process::parent(browser.pid).unwrap(), Signal::SIGKILL);
        assert_eq!(daemon.on_workload("owner-died", browser.pid).rule(), 5);
        daemon.expect_spared(&browser);

        owner.kill();
        daemon.expect_reaped(&browser, 7);
        daemon.expect_spared(&handed_off);
    });
}

#[test]
fn neither_a_drivers_dead_owner_nor_a_driver_that_goes_with_the_same_death_is_a_client() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut selenium = Selenium::start();
        let [attached, borrowed] = [(); 2].map(|()| selenium.script.open(&Browser::new()));
        let mut other = Selenium::start();
        daemon.barrier();
        visit(&mut selenium.script, selenium.browser.port);
        selenium.driver.connect(attached.port);
        other.driver.connect(borrowed.port);
        selenium.script.kill();

        daemon.expect_reaped(&selenium.browser, 7);
        daemon.expect_reaped(&attached, 7);
        daemon.expect_detached(&borrowed, 5);
    });
}

#[test]
fn a_script_that_has_called_its_browser_keeps_it_unless_it_only_waits_for_it() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let check = Puppet::launch("curl").argv.remove(0);
        let printing = Browser::new().without("--remote-debugging-port").arg("--print-to-pdf");
        let print = format!("{}; :", printing.launch().argv.join(" "));
        let [waited_for, in_use, used_after_printing] =
            ["wait", "while sleep 0.01; do :; done", &print].map(|afterwards| {
                let plan = Browser::new();
                let mut curl = owner.spawn_puppet(plan.launch().in_shell(&format!(r#""$@" & {check}; {afterwards}"#)));
                let browser = plan.running();
                daemon.barrier();
                visit(&mut curl, browser.port);
                curl.exit(0);
                browser
            });
        let printing = printing.running();
        owner.kill();

        daemon.expect_reaped(&waited_for, 7);
        assert_eq!(daemon.on_workload("workload-detached", used_after_printing.pid).rule(), 5);
        printing.pids().into_iter().for_each(|pid| process::signal(pid, Signal::SIGKILL));
        let verdict = daemon.expect_detached(&in_use, 5);
        assert_eq!(verdict.evidence("recent-client")["pid"], process::parent(in_use.pid).unwrap());
    });
}
