//! Which directories are removed, and what a removal must never reach.

use std::fs;
use std::os::unix::fs::{chown, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use procwarden_tests::paths::{self, NOBODY};
use procwarden_tests::{Browser, Daemon, Disk, Launch, Puppet, Running, Signal};
use procwarden_tests::{isolated, meanwhile, process, wait_until};

pub fn is_whole(profile: &Path) -> bool {
    profile.join("Default/Cookies").exists()
}

/// A directory with a profile's content, which no removal may touch.
fn precious(directory: impl Into<PathBuf>) -> PathBuf {
    let directory = directory.into();
    fs::create_dir_all(directory.join("Default")).unwrap();
    fs::write(directory.join("Default/Cookies"), "precious").unwrap();
    directory
}

fn link_singleton(browser: &Running, directory: &str) {
    fs::create_dir_all(directory).unwrap();
    let socket = format!("{directory}/SingletonSocket");
    let _ = std::os::unix::net::UnixListener::bind(&socket);
    symlink(socket, browser.profile.join("SingletonSocket")).unwrap();
}

/// The daemon looks for a profile again and again after its browser starts, and then knows it by its inode.
pub fn wait_found(daemon: &Daemon, browser: &Running) {
    let entry = format!(r#""relative":"{}""#, browser.profile.file_name().unwrap().display());
    procwarden_tests::wait_until("the daemon to find the profile", || daemon.ledger().contains(&entry));
}

#[test]
fn removes_each_launchers_temporary_profile_and_reports_what_that_freed() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let browsers = [
            "/tmp/puppeteer_dev_profile-Ab3dEf",
            "/tmp/playwright_chromiumdev_profile-Ab3dEf",
            "/tmp/agent-browser-profile-6f1c0b52-7d0e-4c1a-9a53-0c8e2f4b7d11",
            "/tmp/.org.chromium.Chromium.scoped_dir.Ab3dEf",
            "/tmp/.com.google.Chrome.Ab3dEf",
            "/tmp/rust_mozprofileAb3dEf",
            "/tmp/rod/user-data/6f1c",
            "/tmp/chromedp-runner123",
            "/tmp/browser-use-user-data-dir-ab3",
            "/tmp/browseruse-tmp-ab3",
            "/tmp/browserless-data-dirs/browserless-data-dir-ab3",
            "/tmp/chrome-puppeteer-proxy-ab3",
            "/tmp/.com.microsoft.Edge.Ab3dEf",
            "/tmp/testcafe/chrome-profile--412-Ab3dEfGh4iJk",
            "/tmp/DrissionPage/autoPortData/9611",
            "/run/home/.local/share/pyppeteer/.dev_profile/tmpab3_ef12",
            "/var/tmp/puppeteer_dev_profile-Ab3dEf",
            "/dev/shm/puppeteer_dev_profile-Gh4iJk",
        ]
        .map(|profile| owner.open(&Browser::new().profile(profile)));
        owner.kill();

        for browser in browsers {
            let removed = daemon.profile_removed(&browser.profile);
            assert_eq!(removed["procwarden.inodes"], 3);
            assert!((8192..32768).contains(&removed.number("procwarden.bytes")), "{removed:?}");
            assert!(!browser.profile.exists() && browser.profile.parent().unwrap().exists());
        }
    });
}

#[test]
fn keeps_every_profile_that_is_not_plainly_throwaway() {
    isolated(|| {
        let daemon = Daemon::start();
        let another_users = precious("/tmp/puppeteer_dev_chrome_profile-theirs");
        chown(&another_users, Some(NOBODY), Some(NOBODY)).unwrap();
        symlink(precious("/tmp/saved"), "/tmp/puppeteer_dev_chrome_profile-linked").unwrap();
        fs::create_dir("/tmp/puppeteer_dev_profile-dotdot").unwrap();
        let mut owner = Puppet::start("script");
        let browsers = [
            "/tmp/my-profile",
            "/tmp/tmpab3def12",
            "/tmp/chrome-puppeteer-proxy-default",
            "/tmp/DrissionPage/userData/9222",
            "/run/home/.local/share/pyppeteer/.dev_profile/login",
            "/run/home/.dev_profile/tmpab3_ef12",
            "/tmp/crawl4ai-persistent-ab3",
            "/tmp/project/puppeteer_dev_chrome_profile-nested",
            "/tmp/puppeteer_dev_profile-dotdot/../escaped",
            "/run/home/puppeteer_dev_chrome_profile-Ab3dEf",
            "/run/home/.cache/ms-playwright-mcp/mcp-chrome-ab3",
            "/tmp/puppeteer_dev_chrome_profile-theirs",
            "/tmp/puppeteer_dev_chrome_profile-linked",
        ]
        .map(|profile| owner.open(&Browser::new().profile(profile)));
        owner.kill();

        browsers.iter().for_each(|browser| drop(daemon.expect_reaped(browser, 7)));
        daemon.let_removals_finish();
        for browser in browsers {
            assert!(is_whole(&browser.profile), "{}", browser.profile.display());
        }
    });
}

#[test]
fn follows_tmpdir_and_keeps_a_profile_made_long_before_its_browser() {
    isolated(|| {
        let (daemon, disk) = (Daemon::start(), Disk::mount(&["puppeteer_dev_profile-old"]));
        let mut owner = Puppet::start_as(&Puppet::launch("script").env("TMPDIR", &disk.path));
        let [old, new] = ["old", "new"]
            .map(|name| owner.open(&Browser::new().profile(format!("{}/puppeteer_dev_profile-{name}", disk.path))));
        owner.kill();

        daemon.profile_removed(&new.profile);
        daemon.expect_reaped(&old, 7);
        daemon.let_removals_finish();
        assert!(is_whole(&old.profile) && !new.profile.exists());
    });
}

#[test]
fn where_births_are_not_recorded_an_old_file_keeps_a_profile_even_after_chown() {
    isolated(|| {
        let (daemon, folder) = (Daemon::start(), paths::scratch("ramfs").display().to_string());
        let prepare = r#"mount -t ramfs ramfs "$1"; cd "$1"; mkdir puppeteer_dev_profile-old puppeteer_dev_profile-new
            touch --date=yesterday puppeteer_dev_profile-old/Login; touch puppeteer_dev_profile-new/Login; chown -R 0:0 ."#;
        process::run(&Launch::new(["sh", "-ec", prepare, "sh", &folder]));
        let mut owner = Puppet::start_as(&Puppet::launch("script").env("TMPDIR", &folder));
        let [old, new] = ["old", "new"]
            .map(|name| owner.open(&Browser::new().profile(format!("{folder}/puppeteer_dev_profile-{name}"))));
        owner.kill();

        daemon.profile_removed(&new.profile);
        daemon.expect_reaped(&old, 7);
        daemon.let_removals_finish();
        assert!(old.profile.join("Login").exists() && !new.profile.exists());
    });
}

#[test]
fn removes_the_browsers_own_singleton_directory_and_no_other() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let [honest, lying] = [(); 2].map(|()| owner.open(&Browser::new()));
        let (own, strangers) = ("/tmp/org.chromium.Chromium.Ab3dEf", precious("/tmp/org.chromium.Chromium.Other1"));
        link_singleton(&honest, own);
        link_singleton(&lying, precious("/tmp/documents").to_str().unwrap());
        owner.kill();

        daemon.profile_removed(&honest.profile);
        daemon.profile_removed(&lying.profile);
        daemon.let_removals_finish();
        assert!(!Path::new(own).exists());
        assert!(is_whole(&strangers) && is_whole(Path::new("/tmp/documents")));
    });
}

#[test]
fn a_singleton_directory_made_just_before_the_death_goes_though_the_owner_removes_the_profile() {
    isolated(|| {
        let daemon = Daemon::start();
        let (mut owner, plan) = (Puppet::start("script"), Browser::new().without("--remote-debugging-port"));
        let wrapper = owner.spawn(plan.launch().behind(&["timeout", "1000"]));
        let (browser, singleton) = (plan.running(), "/tmp/org.chromium.Chromium.Ab3dEf");
        wait_found(&daemon, &browser);
        link_singleton(&browser, singleton);
        owner.signal(wrapper, Signal::SIGKILL);
        daemon.expect_reaped(&browser, 7);

        fs::remove_dir_all(&browser.profile).unwrap();
        owner.exit(0);
        wait_until("the singleton directory's removal", || !Path::new(singleton).exists());
    });
}

#[test]
fn keeps_a_profile_that_a_live_process_uses() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let [shared, entered, read] = [(); 3].map(|()| owner.open(&Browser::new()));
        let successor = Puppet::start("script").open(&Browser::new().profile(&shared.profile));
        Puppet::start_as(&Puppet::launch("visitor").in_shell(&format!(r#"cd {:?}; exec "$@""#, entered.profile)));
        let cookies = read.profile.join("Default/Cookies");
        Puppet::start_as(&Puppet::launch("reader").in_shell(&format!(r#"exec "$@" <{cookies:?}"#)));
        owner.kill();

        for browser in [&shared, &entered, &read] {
            daemon.expect_reaped(browser, 7);
            daemon.let_removals_finish();
            assert!(is_whole(&browser.profile), "{browser:?}");
        }
        successor.assert_untouched();
    });
}

#[test]
fn keeps_a_profile_while_it_is_mounted_elsewhere() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let (browser, elsewhere) = (owner.open(&Browser::new()), paths::scratch("data"));
        process::run(&Launch::new(["mount", "--bind"]).arg(browser.profile.display()).arg(elsewhere.display()));
        owner.kill();

        daemon.expect_reaped(&browser, 7);
        daemon.let_removals_finish();
        assert!(is_whole(&elsewhere));
        process::run(&Launch::new(["umount"]).arg(elsewhere.display()));
        daemon.profile_removed(&browser.profile);
    });
}

#[test]
fn a_removal_follows_no_link_and_crosses_no_mount() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let [linked, mounted_in, mounted_over] = [(); 3].map(|()| owner.open(&Browser::new()));
        // On the profiles' own file system, so that device numbers cannot tell a bind mount apart.
        let documents = precious("/tmp/documents");
        symlink(&documents, linked.profile.join("directory")).unwrap();
        symlink(documents.join("Default/Cookies"), linked.profile.join("file")).unwrap();
        fs::create_dir(mounted_in.profile.join("mount")).unwrap();
        wait_found(&daemon, &mounted_over);
        for target in [&mounted_in.profile.join("mount"), &mounted_over.profile] {
            process::run(&Launch::new(["mount", "--bind"]).arg(documents.display()).arg(target.display()));
        }
        owner.kill();

        daemon.profile_removed(&linked.profile);
        daemon.expect_reaped(&mounted_in, 7);
        daemon.expect_reaped(&mounted_over, 7);
        daemon.let_removals_finish();
        assert!(!linked.profile.exists());
        assert_eq!(fs::read_to_string(documents.join("Default/Cookies")).unwrap(), "precious");
    });
}

#[test]
fn keeps_a_directory_that_was_put_in_the_profiles_place() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start("script");
        let browser = owner.open(&Browser::new());
        wait_found(&daemon, &browser);
        fs::rename(&browser.profile, "/tmp/moved").unwrap();
        fs::rename(precious("/tmp/documents"), &browser.profile).unwrap();
        owner.kill();

        daemon.expect_reaped(&browser, 7);
        daemon.let_removals_finish();
        assert!(is_whole(&browser.profile) && is_whole(Path::new("/tmp/moved")));
    });
}

#[test]
fn directories_swapped_for_links_during_a_removal_lead_nowhere() {
    isolated(|| {
        let daemon = Daemon::start();
        let documents = precious("/tmp/documents");
        let mut owner = Puppet::start("script");
        let browser = owner.open(&Browser::new());
        let entry = |kind: &str, number: u32| browser.profile.join(format!("{kind}-{number}"));
        for number in 0..500 {
            precious(entry("directory", number));
            symlink(&documents, entry("link", number)).unwrap();
        }
        let swap_all = || {
            for number in 0..500 {
                let (directory, link) = (entry("directory", number), entry("link", number));
                let _ = renameat2(AT_FDCWD, &directory, AT_FDCWD, &link, RenameFlags::RENAME_EXCHANGE);
            }
        };
        meanwhile(Duration::ZERO, swap_all, || {
            owner.kill();
            daemon.expect_reaped(&browser, 7);
            let entries = || fs::read_dir(&browser.profile).map_or(0, Iterator::count);
            wait_until("the removal to begin", || entries() < 900);
            daemon.let_removals_finish();
        });
        assert!(is_whole(&documents));
    });
}

#[test]
fn a_removal_has_only_the_rights_of_the_browsers_user() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut owner = Puppet::start_as(&Puppet::launch("script").user(paths::NOBODY));
        let browser = owner.open(&Browser::new());
        let roots = precious(browser.profile.join("roots"));
        owner.kill();

        wait_until("the user's own files to go", || !is_whole(&browser.profile));
        daemon.let_removals_finish();
        assert!(is_whole(&roots));
    });
}
