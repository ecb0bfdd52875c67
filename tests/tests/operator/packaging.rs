//! The packaged files. `cargo xtask package --verify` also installs them.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::time::Duration;

use procwarden_tests::paths::NOBODY;
use procwarden_tests::{
    Browser, Daemon, Launch, Puppet, Signal, isolated, meanwhile, paths, patience, process, procwarden,
};

use crate::{Ran, run};

fn packaged(name: &str) -> String {
    fs::read_to_string(paths::checkout().join("packaging").join(name)).unwrap()
}

/// Without `CAP_`.
fn capabilities_of_the_unit() -> Vec<String> {
    let unit = packaged("procwarden.service");
    let lists = unit.lines().filter_map(|line| line.strip_prefix("CapabilityBoundingSet="));
    lists.flat_map(|list| list.split(' ')).map(|name| name.replace("CAP_", "")).collect()
}

#[test]
fn the_units_capabilities_are_enough_to_reap_another_users_browser_in_another_namespace() {
    isolated(|| {
        let granted: String =
            capabilities_of_the_unit().iter().map(|name| format!(",+{}", name.to_lowercase())).collect();
        // The daemon leaves alone a priority that someone has chosen, as whoever runs the tests may have.
        rustix::process::setpriority_process(None, 0).unwrap();
        let daemon = Daemon::setup().behind(&["setpriv", format!("--bounding-set=-all{granted}").leak()]).start();
        assert_eq!(process::stat_field(daemon.pid(), 19).unwrap(), "-20");

        let as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
        let contained =
            Puppet::launch("script").behind(&as_nobody).in_shell(r#"ip link set lo up; umask 077; exec "$@""#);
        let mut owner = Puppet::start_as(&contained.behind(&["unshare", "--net"]));
        let (used, unused) = (owner.open(&Browser::new()), owner.open(&Browser::new()));
        owner.spawn_puppet(Puppet::launch("viewer")).connect(used.port);
        owner.kill();

        assert_eq!(daemon.expect_reaped(&unused, 7)["user.id"], NOBODY.to_string());
        daemon.on_workload("profile-removed", unused.pid);
        assert!(!unused.profile.exists());
        daemon.expect_detached(&used, 5).evidence("client");
    });
}

#[test]
fn the_daemonset_and_the_docs_have_the_units_capabilities_and_this_version() {
    let (manifest, mut capabilities) = (packaged("daemonset.yaml"), capabilities_of_the_unit());
    // systemd lifts the limit on locked memory for the daemon, which in a pod has to do that itself.
    assert!(packaged("procwarden.service").contains("\nLimitMEMLOCK=infinity\n"));
    capabilities.push("SYS_RESOURCE".to_owned());
    assert!(manifest.contains(&format!("add: [{}]", capabilities.join(", "))), "{capabilities:?}");
    let docs = fs::read_to_string(paths::checkout().join("docs/install.md")).unwrap();
    assert!(capabilities.iter().all(|name| docs.contains(&format!("`CAP_{name}`"))));
    for text in [manifest, docs, packaged("Containerfile")] {
        assert!(text.contains(concat!("procwarden:", env!("CARGO_PKG_VERSION"))));
    }
}

#[test]
fn the_daemonsets_configuration_is_valid() {
    isolated(|| {
        let manifest = packaged("daemonset.yaml");
        let config = manifest.split_once("config.toml: |\n").unwrap().1.split_once("---").unwrap().0;
        fs::write("/tmp/config.toml", config).unwrap();
        run("check-config /tmp/config.toml").text();
    });
}

#[test]
fn systemd_finds_nothing_wrong_with_the_unit() {
    isolated(|| {
        let bin = Path::new(&procwarden().argv[0]).parent().unwrap().display().to_string();
        process::run(&Launch::new(["mount", "--rbind", &bin, "/usr/local/bin"]));
        fs::write("/tmp/procwarden.service", packaged("procwarden.service")).unwrap();
        let mut verify = Launch::new(["systemd-analyze", "verify", "--man=no", "/tmp/procwarden.service"]).command();
        let ran = Ran::of(&mut verify);
        assert!(ran.code == Some(0) && !ran.stderr.contains("procwarden"), "{ran:?}");
    });
}

#[test]
fn the_daemon_tells_systemd_that_it_is_ready_alive_and_stopping() {
    isolated(|| {
        let systemd = UnixDatagram::bind("/run/work/notify").unwrap();
        systemd.set_read_timeout(Some(patience())).unwrap();
        let next = || {
            let mut message = [0; 64];
            let length = systemd.recv(&mut message).unwrap();
            String::from_utf8_lossy(&message[..length]).trim().to_owned()
        };
        let script = r#"export NOTIFY_SOCKET=/run/work/notify WATCHDOG_USEC=30000000 WATCHDOG_PID=$$; exec "$@""#;
        let mut daemon = Daemon::setup().policy(&[r#"check_every = "1h""#]).behind(&["sh", "-c", script, "sh"]).start();
        assert_eq!([next(), next(), next()], ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]);
        let pid = daemon.pid();
        let despite_reloads =
            meanwhile(Duration::from_millis(50), || process::signal(pid, Signal::SIGHUP), || [next(), next(), next()]);
        assert_eq!(despite_reloads, ["WATCHDOG=1"; 3]);
        assert!(daemon.end_with(Signal::SIGTERM).success());
        while next() != "STOPPING=1" {}
    });
}
