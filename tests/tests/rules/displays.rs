//! A real Xvfb goes with the browser that its dead owner left, unless anyone could still want it.

use std::path::Path;

use procwarden_tests::{Browser, Daemon, Launch, Order, Puppet, Running, isolated, paths, process, wait_until};

struct Display {
    pid: u32,
    number: u32,
}

impl Display {
    fn start(starter: &mut Puppet, adjust: impl FnOnce(Launch) -> Launch) -> Display {
        let number = paths::serial();
        let xvfb = Launch::new(["Xvfb", &format!(":{number}"), "-screen", "0", "64x64x24"]);
        let display = Display { pid: starter.spawn(adjust(xvfb).in_shell(r#"exec "$@" 2>/dev/null"#)), number };
        wait_until("Xvfb to listen", || display.files().iter().all(|file| Path::new(file).exists()));
        display
    }

    fn open_browser(&self, owner: &mut Puppet) -> Running {
        owner.open_as(&Browser::new(), |launch| launch.env("DISPLAY", format!(":{}", self.number)))
    }

    fn files(&self) -> [String; 2] {
        [format!("/tmp/.X11-unix/X{}", self.number), format!("/tmp/.X{}-lock", self.number)]
    }

    #[track_caller]
    fn expect_reaped(&self, daemon: &Daemon) {
        assert_eq!(daemon.on_workload("workload-reaped", self.pid).rule(), 7);
        process::wait_gone(&[self.pid]);
        assert!(!self.files().iter().any(|file| Path::new(file).exists()));
    }

    #[track_caller]
    fn expect_spared(&self, daemon: &Daemon) {
        daemon.barrier();
        assert!(process::is_alive(self.pid) && self.files().iter().all(|file| Path::new(file).exists()));
    }
}

fn job() -> (Puppet, Display, Running) {
    let mut owner = Puppet::start("script");
    let display = Display::start(&mut owner, |launch| launch);
    let browser = display.open_browser(&mut owner);
    (owner, display, browser)
}

#[test]
fn a_display_goes_with_its_lock_and_socket_unless_it_is_shared_named_kept_or_handed_off() {
    isolated(|| {
        let daemon = Daemon::start();
        let (mut owner, own, browser) = job();
        let [shared, named, not_given] = [(); 3].map(|()| Display::start(&mut owner, |launch| launch));
        let kept = Display::start(&mut owner, |launch| launch.env("PROCWARDEN_KEEP", 1));
        let handed_off = Display::start(&mut owner, |launch| launch.behind(&["nohup"]));
        let anothers = Display::start(&mut Puppet::start("script"), |launch| launch);
        for display in [&shared, &named, &kept, &handed_off, &anothers] {
            display.open_browser(&mut owner);
        }
        Puppet::start("viewer").order(Order::ConnectUnix(shared.files()[0].clone()));
        Puppet::start_as(&Puppet::launch("next-step").env("DISPLAY", format!("localhost:{}.0", named.number)));
        Puppet::start_as(&Puppet::launch("bystander").env("DISPLAY", format!(":{}0", own.number)));
        owner.kill();

        daemon.expect_reaped(&browser, 7);
        own.expect_reaped(&daemon);
        for (display, rule) in [(shared, 5), (named, 5), (kept, 1), (handed_off, 6)] {
            assert_eq!(daemon.on_workload("owner-died", display.pid).rule(), rule);
            display.expect_spared(&daemon);
        }
        anothers.expect_spared(&daemon);
        not_given.expect_spared(&daemon);
    });
}

#[test]
fn a_display_stays_without_a_reaped_browser_and_for_a_fork_of_its_owner() {
    isolated(|| {
        let daemon = Daemon::start();
        let (mut exiting, left, _) = job();
        let (mut forking, inherited, reaped) = job();
        let mut browserless = Puppet::start("script");
        let alone = Display::start(&mut browserless, |launch| launch);
        let fork = forking.fork();
        exiting.exit(0);
        browserless.kill();
        forking.kill();

        daemon.expect_reaped(&reaped, 7);
        assert_eq!(daemon.on_workload("owner-died", inherited.pid).evidence("client")["pid"], fork.pid);
        [left, inherited, alone].iter().for_each(|display| display.expect_spared(&daemon));
    });
}

#[test]
fn a_display_goes_when_the_drivers_owner_or_the_wrapper_that_started_it_is_dead_and_not_while_that_one_lives() {
    isolated(|| {
        let daemon = Daemon::start();
        for kills_starter in [true, false] {
            let mut selenium = Puppet::start("script");
            let of_drivers_owner = Display::start(&mut selenium, |launch| launch);
            let mut driver = selenium.spawn_puppet(Puppet::launch("chromedriver"));
            let driven = of_drivers_owner.open_browser(&mut driver);
            let mut owner = Puppet::start("script");
            let script = Puppet::launch("sh").arg("job.sh").obeying();
            let mut wrapper = owner.spawn_puppet(script);
            let of_wrapper = Display::start(&mut wrapper, |launch| launch);
            let wrapped = of_wrapper.open_browser(&mut wrapper);
            let dying = if kills_starter { [&selenium, &wrapper] } else { [&driver, &owner] };
            dying.into_iter().for_each(Puppet::kill);

            for (browser, display) in [(driven, of_drivers_owner), (wrapped, of_wrapper)] {
                daemon.expect_reaped(&browser, 7);
                if kills_starter { display.expect_reaped(&daemon) } else { display.expect_spared(&daemon) }
            }
        }
    });
}

#[test]
fn a_display_stays_once_another_job_has_tried_to_start_it_too() {
    isolated(|| {
        let daemon = Daemon::start();
        let [(first, wanted, _), (second, unwanted, _)] = [(); 2].map(|()| job());
        let retry = Launch::new(["Xvfb", &format!(":{}", wanted.number)]).command().output().unwrap();
        assert!(!retry.status.success());
        [first, second].iter().for_each(Puppet::kill);
        unwanted.expect_reaped(&daemon);
        wanted.expect_spared(&daemon);
    });
}

#[test]
fn a_dry_run_names_the_display_and_leaves_it() {
    isolated(|| {
        let daemon = Daemon::setup().flags(&["--dry-run"]).start();
        let (owner, display, _) = job();
        owner.kill();
        assert_eq!(daemon.on_workload("workload-reaped", display.pid)["procwarden.dry_run"], true);
        display.expect_spared(&daemon);
    });
}
