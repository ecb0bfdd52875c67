//! A login is still there for the next session, whatever procwarden did in between.

use std::fs;
use std::path::Path;

use nix::sys::signal::killpg;
use nix::unistd::Pid;
use procwarden_tests::script::{Script, agent_browser, launcher};
use procwarden_tests::site::{self, Site};
use procwarden_tests::{Daemon, Group, Launch, Puppet, Signal, chromium, isolated, paths, process, wait_until};

fn on_profile(launch: &Launch, profile: &Path, page: &str) -> Script {
    Script::start(&launch.clone().env("PROFILE", profile.display()).env("PAGE", page))
}

fn close(mut script: Script) {
    script.tell("close");
    process::wait_gone(&[script.pid]);
    chromium::wait_all_gone();
}

#[track_caller]
fn expect_login(launch: &Launch, profile: &Path) {
    let mut next_session = on_profile(launch, profile, site::WHO_AM_I);
    assert_eq!(next_session.work(), site::LOGGED_IN);
    close(next_session);
}

fn check_killed_owner(launch: impl FnOnce() -> Launch) {
    isolated(|| {
        let (daemon, site, launch, profile) = (Daemon::start(), Site::start(), launch(), paths::scratch("profile"));
        let script = on_profile(&launch, &profile, site::LOGIN);
        site.wait_for_login();
        process::signal(script.owner, Signal::SIGKILL);
        chromium::wait_all_gone();
        daemon.barrier();
        expect_login(&launch, &profile);
    });
}

#[test]
fn playwrights_chromium_keeps_its_login_when_the_script_is_killed() {
    check_killed_owner(|| launcher("playwright.js", "launch"));
}

#[test]
fn puppeteers_headless_shell_keeps_its_login_when_the_script_is_killed() {
    check_killed_owner(|| launcher("puppeteer.js", "port").env("CHROMIUM", chromium::HEADLESS_SHELL));
}

#[test]
fn firefox_keeps_its_login_when_the_script_is_killed() {
    check_killed_owner(|| launcher("puppeteer.js", "firefox"));
}

#[test]
fn a_browser_that_gets_ctrl_c_with_its_owner_is_not_interrupted_again() {
    isolated(|| {
        let (daemon, site, profile) = (Daemon::start(), Site::start(), paths::scratch("profile"));
        let mut owner = Puppet::start_as(&Puppet::launch("script").group(Group::Own));
        owner.spawn(chromium::unsandboxed(profile.to_str().unwrap()).arg("--remote-debugging-port=0").arg(site::LOGIN));
        site.wait_for_login();
        let browser = chromium::main();
        // The browser is held in the middle of closing, so that the verdict is sure to find it there.
        let catches_sigint = || process::stat_field(browser, 34).unwrap().parse::<u64>().unwrap() & 2 != 0;
        process::stop(daemon.pid());
        killpg(Pid::from_raw(owner.pid as i32), Signal::SIGINT).unwrap();
        while catches_sigint() {}
        process::stop(browser);
        process::signal(daemon.pid(), Signal::SIGCONT);

        let ended = daemon.on_workload("workload-ended", browser);
        assert_eq!(ended["procwarden.ending.how"], "exited", "{ended:?}");
        assert_eq!(daemon.victims(browser), [0; 0]);
    });
}

#[test]
fn a_live_script_finds_its_own_temporary_profile_again_in_its_second_session() {
    isolated(|| {
        let (daemon, _site) = (Daemon::start(), Site::start());
        for library in ["playwright", "selenium"] {
            let mut script = Script::start(&launcher("two_sessions.py", library).env("PAGE", site::LOGIN));
            chromium::wait_all_gone();
            daemon.let_removals_finish();
            assert_eq!(script.work(), site::LOGGED_IN, "{library}");
            script.finish();
            if library == "selenium" {
                daemon.profile_removed(script.endpoint.as_ref());
            }
        }
    });
}

#[test]
fn a_profile_with_a_name_of_the_users_choice_stays_from_run_to_run() {
    isolated(|| {
        let (daemon, site, launch) = (Daemon::start(), Site::start(), launcher("puppeteer.js", "port"));
        // The second has the very shape that `mkdtemp` gives, but Chromium makes it and not a launcher.
        for profile in ["/tmp/browser-profile-alice", "/tmp/browser-profile-account1"].map(Path::new) {
            let script = on_profile(&launch, profile, site::LOGIN);
            site.wait_for_login();
            close(script);
            daemon.let_removals_finish();
            expect_login(&launch, profile);
            daemon.let_removals_finish();
            assert!(site::has_saved_login(profile));
        }
    });
}

#[test]
fn a_profile_that_its_user_gave_to_agent_browser_stays() {
    isolated(|| {
        let (daemon, site) = (Daemon::start(), Site::start());
        for version in ["old", "new"] {
            let profile = Path::new("/tmp").join(format!("agent-browser-profile-{version}"));
            let mut script = on_profile(&agent_browser(version), &profile, site::LOGIN);
            site.wait_for_login();
            script.tell("close");
            process::wait_gone(&[script.pid, script.owner]);
            chromium::wait_all_gone();
            daemon.let_removals_finish();
            assert!(site::has_saved_login(&profile), "{version}");
        }
    });
}

#[test]
fn an_idle_agent_browser_that_saves_its_session_only_on_close_is_left_to_do_so() {
    isolated(|| {
        let (daemon, site) = (Daemon::setup().checking_often(&[r#"idle_after = "2s""#]).start(), Site::start());
        let named = agent_browser("old").env("AGENT_BROWSER_SESSION_NAME", "shop").env("PAGE", site::LOGIN);
        let mut named = Script::start(&named);
        site.wait_for_login();
        let plain = Script::start(&agent_browser("old").env("AGENT_BROWSER_SESSION", "plain"));

        assert_eq!(daemon.on_workload("workload-reaped", plain.owner).rule(), 11);
        daemon.about("workload-idle", named.owner).evidence("saves-on-close");
        named.tell("close");
        let sessions = Path::new(paths::HOME).join(".agent-browser/sessions");
        wait_until("the session to be saved", || fs::exists(&sessions).unwrap() && site::has_saved_login(&sessions));
    });
}
