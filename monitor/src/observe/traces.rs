//! What a hand-off leaves in a process's environment, signals, session and cgroup.

use std::hash::Hasher;
use std::io;

use fnv::FnvHasher;
use monitor_core::catalogue::{base_name, has_keep_mark, variable};
use monitor_core::domain::{COOKIES, Traces};
use procfs::process::Stat;

use crate::observe::process::ProcDir;

/// Of one of the masks in `stat` or `status`.
pub fn has_signal(mask: u64, signal: i32) -> bool {
    mask & (1 << (signal - 1)) != 0
}

pub fn read(process: &ProcDir, stat: &Stat, environment: &[u8]) -> io::Result<Traces> {
    Ok(Traces {
        session: stat.session as u32,
        cgroup: hash(&process.text("cgroup")?),
        ignores_hangup: has_signal(stat.sigignore, libc::SIGHUP),
        names_nohup: variable(environment, "_").is_some_and(|command| base_name(command.as_bytes()) == b"nohup"),
        keep_mark: has_keep_mark(environment),
        cookies: COOKIES.map(|name| variable(environment, name).map(|it| if it.is_empty() { 0 } else { hash(it) })),
    })
}

/// The ledger stores it, so it has to be the same in every release.
fn hash(text: &str) -> u64 {
    let mut hasher = FnvHasher::default();
    hasher.write(text.as_bytes());
    hasher.finish()
}
