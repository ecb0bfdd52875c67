//! The kernel is locked down. That lasts until the next boot, so this is the last test of a virtual machine.

use std::fs;

use nix::mount::{MsFlags, mount, umount};
use procwarden_tests::{Browser, Daemon, Puppet, assert_disposable_machine, doctor, isolated, procwarden, scene};

/// securityfs is gone again afterwards, as it is in a container.
fn lock_down(level: &str) {
    const SECURITYFS: &str = "/sys/kernel/security";
    assert_disposable_machine();
    mount(Some("securityfs"), SECURITYFS, Some("securityfs"), MsFlags::empty(), None::<&str>).unwrap();
    fs::write(format!("{SECURITYFS}/lockdown"), level).unwrap();
    umount(SECURITYFS).unwrap();
}

#[test]
fn the_probes_load_under_lockdown_for_integrity_and_that_for_confidentiality_is_named_with_its_cure() {
    isolated(|| {
        lock_down("integrity");
        let mut daemon = Daemon::start();
        daemon.expect_reaped(&scene::orphan(&Browser::new()), 7);
        daemon.stop();

        lock_down("confidentiality");
        let cure = "boot with lockdown=integrity in place of lockdown=confidentiality";
        doctor::assert_failures(&doctor::failures(procwarden(), doctor::PLACES), &[("probes", cure)]);
        let daemon = Daemon::setup().degraded().start();
        let because = daemon.events()[0].text("procwarden.degraded_because").to_owned();
        assert!(because.contains(cure) && !because.contains("or later"), "{because}");

        let [mut killed, mut living] = [(); 2].map(|()| Puppet::start("script"));
        let (orphan, owned) = (killed.open(&Browser::new().piped()), living.open(&Browser::new().piped()));
        daemon.on_workload("workload-started", owned.pid);
        killed.kill();
        daemon.expect_swept_and_reaped(&orphan, 7);
        daemon.expect_spared(&owned);
    });
}
