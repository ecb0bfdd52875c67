//! Why the kernel refused the probes, and the cure. Its error numbers each have several causes.

use std::io;

use anyhow::{Error, anyhow};
use aya::programs::ProgramError;
use procfs::KernelVersion;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// The oldest that `cargo xtask vm` tests.
pub const OLDEST_KERNEL: KernelVersion = KernelVersion { major: 5, minor: 10, patch: 0 };
/// From this one on, maps are charged to the memory cgroup and not to `RLIMIT_MEMLOCK`.
const FIRST_WITHOUT_MEMLOCK: KernelVersion = KernelVersion { major: 5, minor: 11, patch: 0 };

pub fn kernel_needed() -> String {
    format!("Linux {}.{} or later", OLDEST_KERNEL.major, OLDEST_KERNEL.minor)
}

pub fn explain(error: Error) -> Error {
    let is_denied = (error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()))
        .any(|cause| cause.raw_os_error() == Some(libc::EPERM));
    if is_denied {
        anyhow!(why_denied())
    } else if is_locked_down(&error) {
        anyhow!(
            "the kernel's lockdown forbids the probes to read its memory: \
             boot with lockdown=integrity in place of lockdown=confidentiality"
        )
    } else {
        error.context(format!("the kernel refused the probes, which need {} with CONFIG_BPF_EVENTS=y", kernel_needed()))
    }
}

fn why_denied() -> String {
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    let may_load =
        held.contains(CapabilitySet::SYS_ADMIN) || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON);
    let counts_maps = KernelVersion::current().is_ok_and(|version| version < FIRST_WITHOUT_MEMLOCK);
    // With CAP_SYS_RESOURCE, aya has lifted the limit by now.
    match getrlimit(Resource::Memlock).current {
        Some(limit) if may_load && counts_maps => format!(
            "before Linux 5.11 the probes count as locked memory, of which RLIMIT_MEMLOCK allows {} KiB: \
             lift it with LimitMEMLOCK=infinity or `ulimit -l unlimited`, or grant CAP_SYS_RESOURCE",
            limit >> 10
        ),
        _ => "loading the probes needs CAP_BPF and CAP_PERFMON, or CAP_SYS_ADMIN: run procwarden as root".to_owned(),
    }
}

/// Lockdown hides the helpers that read kernel memory. aya then falls back on the oldest, and the verifier stops with
/// `unknown func bpf_probe_read#4`. securityfs would tell too, but a container does not have it.
fn is_locked_down(error: &Error) -> bool {
    let Some(ProgramError::LoadError { verifier_log, .. }) = error.downcast_ref() else { return false };
    let log = verifier_log.to_string();
    ["unknown func", "cannot use helper"].iter().any(|words| log.contains(&format!("{words} bpf_probe_read")))
}
