//! Keep marks and hand-offs belong to the process, whatever the config makes of it from one day to the next.

use procwarden_tests::paths::NOBODY;
use procwarden_tests::scene::{self, AgentBrowser};
use procwarden_tests::{Browser, Daemon, Puppet, Running, isolated, process, procwarden, wait_until};

fn entry(name: &str, executable: &str) -> String {
    format!("[[catalogue.workload]]\nname = {name:?}\nkind = \"browser\"\nexecutables = [{executable:?}]\n")
}

/// Browsers with each kind of mark and one with none, under one owner.
struct Marked {
    owner: Puppet,
    kept: Running,
    by_owners_variable: Running,
    under_nohup: Running,
    left_behind: Running,
    unmarked: Running,
}

impl Marked {
    fn start(daemon: &Daemon, executable: &str) -> Marked {
        let plan = || Browser::new().named(executable);
        let mut owner = Puppet::start("script");
        let (kept, unmarked) = (owner.open(&plan()), owner.open(&plan()));
        let under_nohup = owner.open_as(&plan(), |launch| launch.behind(&["nohup"]));
        let mut marked_owner = Puppet::start_as(&Puppet::launch("script").env("PROCWARDEN_KEEP", 1));
        let by_owners_variable = marked_owner.open_as(&plan(), |launch| launch.behind(&["env", "-i"]));
        let left_behind = scene::left_behind(&plan());
        daemon.barrier();
        marked_owner.kill();
        daemon.ask(&["keep", &kept.pid.to_string()]);
        daemon.barrier();
        Marked { owner, kept, by_owners_variable, under_nohup, left_behind, unmarked }
    }

    #[track_caller]
    fn check(&self, daemon: &Daemon) {
        self.owner.kill();
        daemon.expect_swept_and_reaped(&self.unmarked, 7);
        daemon.expect_detached(&self.kept, 1);
        daemon.expect_detached(&self.under_nohup, 6);
        for (browser, is_kept) in [(&self.by_owners_variable, true), (&self.left_behind, false)] {
            daemon.expect_spared(browser);
            let explained = daemon.ask(&["explain", "--json", &browser.pid.to_string()]);
            let workload = &serde_json::from_str::<serde_json::Value>(&explained).unwrap()["workload"];
            assert!(workload["state"] == "detached" && workload["kept"] == is_kept, "{workload}");
        }
    }
}

#[test]
fn marks_survive_a_reload_that_gives_the_executable_another_entry() {
    isolated(|| {
        let mut daemon = Daemon::start();
        let marked = Marked::start(&daemon, "chromium");
        daemon.reload(&entry("our-chromium", "chromium"));
        marked.check(&daemon);
        assert_eq!(
            daemon.on_workload("workload-reaped", marked.unmarked.pid)["procwarden.workload.name"],
            "our-chromium"
        );
    });
}

#[test]
fn marks_survive_a_restart_that_gives_the_executable_another_entry() {
    isolated(|| {
        let mut daemon = Daemon::start();
        let marked = Marked::start(&daemon, "chromium");
        daemon.stop();
        marked.check(&daemon.setup.clone().config(&entry("our-chromium", "chromium")).start());
    });
}

#[test]
fn marks_survive_a_time_and_a_restart_with_no_entry_at_all() {
    isolated(|| {
        let mut daemon = Daemon::setup().config(&entry("vivaldi", "vivaldi-bin")).start();
        let marked = Marked::start(&daemon, "vivaldi-bin");
        daemon.reload("");
        daemon.on_workload("workload-ended", marked.kept.pid);
        daemon.restart();
        daemon.reload(&entry("vivaldi", "vivaldi-bin"));
        marked.check(&daemon);
    });
}

#[test]
fn an_ordinary_users_sweep_honours_the_daemons_marks_and_spares_what_it_cannot_know() {
    isolated(|| {
        let defaults = procwarden().arg("run").arg("--log").arg("/run/work/log");
        // The system's state directory, in a mount namespace that is this test's own.
        nix::mount::mount(Some("tmpfs"), "/var/lib", Some("tmpfs"), nix::mount::MsFlags::empty(), None::<&str>)
            .unwrap();
        let daemon = process::spawn(&defaults.arg("--dry-run"));
        let as_user = |words: &[&str]| words.iter().fold(procwarden(), |it, word| it.arg(word)).user(NOBODY);
        let is_ok = |words: &[&str]| as_user(words).command().output().unwrap().status.success();
        wait_until("the daemon to start", || is_ok(&["status"]));
        let [kept, unmarked] = [(); 2].map(|()| AgentBrowser::with(|launch| launch.user(NOBODY)));
        process::run(&as_user(&["keep", &kept.browser.pid.to_string()]));
        kept.daemon.kill();
        unmarked.daemon.kill();
        let has_verdict = || std::fs::read_to_string("/run/work/log").unwrap().contains("workload-reaped");
        wait_until("the dry run's verdict", has_verdict);

        process::run(&as_user(&["sweep"]));
        assert!(!process::is_alive(unmarked.browser.pid));
        kept.browser.assert_untouched();

        process::signal(daemon, procwarden_tests::Signal::SIGTERM);
        process::wait_gone(&[daemon]);
        process::wait_to_age(Puppet::start("clock").pid, std::time::Duration::from_millis(30));
        let later = AgentBrowser::with(|launch| launch.user(NOBODY));
        later.daemon.kill();
        let output = as_user(&["sweep"]).command().output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("no daemon answers"), "{output:?}");
        assert!(!process::is_alive(later.browser.pid));
        kept.browser.assert_untouched();
    });
}
