//! Before Linux 5.11 the probes' maps count as locked memory. This needs such a kernel, and the right to lift the limit.

use std::fs;

use nix::sys::resource::{RLIM_INFINITY, Resource, setrlimit};
use procwarden_tests::{Daemon, doctor, isolated, procwarden};

/// The kernel's default, which a container gets unless its runtime sets another.
const SMALL_LIMIT: u64 = 64 << 10;
/// The capabilities of packaging/procwarden.service.
const AS_THE_UNIT: [&str; 2] =
    ["setpriv", "--bounding-set=-all,+sys_admin,+sys_ptrace,+dac_read_search,+kill,+setuid,+setgid,+sys_nice"];
const AND_SYS_RESOURCE: [&str; 2] = [
    "setpriv",
    "--bounding-set=-all,+sys_admin,+sys_ptrace,+dac_read_search,+kill,+setuid,+setgid,+sys_nice,+sys_resource",
];

#[track_caller]
fn expect_the_probes_to_load(wrapper: &[&'static str]) {
    doctor::assert_failures(&doctor::failures(procwarden().behind(wrapper), doctor::PLACES), &[]);
    Daemon::setup().behind(wrapper).start().stop();
}

#[test]
fn a_limit_on_locked_memory_is_lifted_if_that_is_allowed_and_else_named_where_it_matters() {
    isolated(|| {
        setrlimit(Resource::RLIMIT_MEMLOCK, SMALL_LIMIT, RLIM_INFINITY).unwrap();
        expect_the_probes_to_load(&AS_THE_UNIT);

        setrlimit(Resource::RLIMIT_MEMLOCK, SMALL_LIMIT, SMALL_LIMIT).unwrap();
        if !fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().starts_with("5.10.") {
            return expect_the_probes_to_load(&AS_THE_UNIT);
        }
        expect_the_probes_to_load(&AND_SYS_RESOURCE);
        let cure =
            "allows 64 KiB: lift it with LimitMEMLOCK=infinity or `ulimit -l unlimited`, or grant CAP_SYS_RESOURCE";
        let failed = doctor::failures(procwarden().behind(&AS_THE_UNIT), doctor::PLACES);
        doctor::assert_failures(&failed, &[("probes", cure)]);
        let daemon = Daemon::setup().behind(&AS_THE_UNIT).degraded().start();
        assert!(daemon.events()[0].text("procwarden.degraded_because").contains(cure));
    });
}
