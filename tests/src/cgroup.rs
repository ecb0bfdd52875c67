//! A control group, with a real limit on cgroup v1 or v2, or only as a place for processes.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{Signal, assert_isolated, wait_until};

const ROOT: &str = "/sys/fs/cgroup";

/// Dropping it kills its processes and removes it.
pub struct Cgroup {
    directory: PathBuf,
}

impl Cgroup {
    pub fn with_memory_limit(megabytes: u64) -> Cgroup {
        let (cgroup, bytes) = (Cgroup::new("memory"), megabytes << 20);
        // With swap, the limit would only slow the process down.
        for (file, value) in
            [("memory.limit_in_bytes", bytes), ("memory.swappiness", 0), ("memory.max", bytes), ("memory.swap.max", 0)]
        {
            if cgroup.directory.join(file).exists() {
                cgroup.write(file, value);
            }
        }
        cgroup
    }

    pub fn with_pid_limit(count: u64) -> Cgroup {
        let cgroup = Cgroup::new("pids");
        cgroup.write("pids.max", count);
        cgroup
    }

    /// As near below the test's own cgroup as the version allows, so that the limits on the test still hold.
    fn new(controller: &str) -> Cgroup {
        assert_isolated();
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = |hierarchy: &str| memberships.lines().find_map(|line| line.split_once(&format!(":{hierarchy}:/")));
        let parent = match (own(controller), own("")) {
            (Some((_, path)), _) => Path::new(ROOT).join(controller).join(path),
            (None, Some((_, path))) => {
                // Version 2 hands controllers down only from the root, or from a cgroup without processes.
                let own = Path::new(ROOT).join(path);
                let parent = if path.is_empty() { &own } else { own.parent().unwrap() };
                fs::write(parent.join("cgroup.subtree_control"), format!("+{controller}"))
                    .unwrap_or_else(|error| panic!("no {controller} controller in {}: {error}", parent.display()));
                parent.to_owned()
            }
            (None, None) => panic!("this test needs the {controller} cgroup controller, mounted under {ROOT}"),
        };
        Cgroup::unique_in(&parent)
    }

    /// Below the test's own in version 2's hierarchy, which is the one that systemd's units are read from.
    pub fn without_limit() -> Cgroup {
        assert_isolated();
        let mounts = [Path::new(ROOT).to_owned(), Path::new(ROOT).join("unified")];
        let mount = mounts.iter().find(|mount| mount.join("cgroup.controllers").exists());
        let mount = mount.unwrap_or_else(|| panic!("this test needs cgroup v2, mounted at one of {mounts:?}"));
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
        Cgroup::unique_in(&mount.join(memberships.lines().find_map(|line| line.strip_prefix("0::/")).unwrap()))
    }

    /// It has to be dropped before its parent.
    pub fn child(&self, name: &str) -> Cgroup {
        Cgroup::at(self.directory.join(name))
    }

    /// The same, with a limit of its own.
    pub fn child_with_pid_limit(&self, name: &str, count: u64) -> Cgroup {
        let controllers = self.directory.join("cgroup.subtree_control");
        if controllers.exists() {
            fs::write(controllers, "+pids").unwrap();
        }
        let child = self.child(name);
        child.write("pids.max", count);
        child
    }

    /// The last part of its path.
    pub fn name(&self) -> &str {
        self.directory.file_name().unwrap().to_str().unwrap()
    }

    fn unique_in(parent: &Path) -> Cgroup {
        Cgroup::at(parent.join(format!("procwarden-test-{:016x}", fastrand::u64(..))))
    }

    fn at(directory: PathBuf) -> Cgroup {
        fs::create_dir(&directory).unwrap_or_else(|error| panic!("cannot make {}: {error}", directory.display()));
        Cgroup { directory }
    }

    /// A wrapper that runs a program as a container runtime does: in this cgroup, which is all that its /sys/fs/cgroup
    /// shows. `namespaces` are flags of `unshare`, such as `--cgroup`.
    pub fn as_container(&self, namespaces: &str) -> [&'static str; 4] {
        let mount = self.directory.ancestors().take_while(|folder| folder.join("cgroup.procs").exists()).last();
        let (own, mount) = (self.directory.display(), mount.unwrap().display());
        let script = format!(
            r#"echo $$ >{own}/cgroup.procs
            exec unshare --mount {namespaces} sh -ec 'mount --bind {own} {mount}; exec "$@"' sh "$@""#
        );
        ["sh", "-ec", script.leak(), "sh"]
    }

    pub fn add(&self, pid: u32) {
        self.write("cgroup.procs", pid.into());
    }

    fn write(&self, file: &str, value: u64) {
        fs::write(self.directory.join(file), value.to_string()).unwrap();
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        wait_until("the cgroup to empty", || {
            let members = fs::read_to_string(self.directory.join("cgroup.procs")).unwrap_or_default();
            for pid in members.lines().filter_map(|line| line.parse().ok()).filter(|&pid| pid > 1) {
                let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), Signal::SIGKILL);
            }
            fs::remove_dir(&self.directory).is_ok()
        });
    }
}
