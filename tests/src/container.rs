//! A container under the real runc, with the host's programs and a `/tmp` of its own.

use std::fs::{self, File};
use std::path::Path;

use serde_json::{Value, json};

use crate::orders::{CONTROL_SOCKET, CONTROL_VARIABLE};
use crate::{Launch, Puppet, paths, process};

/// Who the container's root is on the host.
pub const CONTAINER_ROOT: u32 = 100_000;
pub const CONTAINER_PID_LIMIT: u64 = 500;
const SHARED: [&str; 9] = ["/bin", "/etc", "/lib", "/lib64", "/sbin", "/usr", "/sys", paths::BIN, paths::WORK];

/// It has its own PID, mount, network, IPC and user namespaces. Dropping it deletes it.
pub struct Container {
    pub id: String,
    /// The container's command.
    pub main: Puppet,
}

impl Container {
    /// Debian's tini is pid 1.
    pub fn with_init() -> Container {
        Container::start(Puppet::launch("entrypoint").behind(&["/usr/bin/tini", "--"]))
    }

    /// The command is pid 1, and waits for nobody.
    pub fn without_init() -> Container {
        Container::start(Puppet::launch("entrypoint"))
    }

    fn start(command: Launch) -> Container {
        let id = format!("{:032x}{:032x}", fastrand::u128(..), fastrand::u128(..));
        let bundle = paths::scratch("bundle");
        fs::create_dir(bundle.join("rootfs")).unwrap();
        std::os::unix::fs::chown(bundle.join("rootfs"), Some(CONTAINER_ROOT), Some(CONTAINER_ROOT)).unwrap();
        serde_json::to_writer(File::create(bundle.join("config.json")).unwrap(), &config(&id, &command)).unwrap();
        let run = runc().arg("run").arg("--bundle").arg(bundle.display()).arg(&id);
        Container { main: Puppet::started_by(|| process::spawn(&run)), id }
    }

    /// The host's way to a path inside.
    pub fn path(&self, inside: impl AsRef<Path>) -> String {
        format!("/proc/{}/root{}", self.main.pid, inside.as_ref().display())
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = runc().arg("delete").arg("--force").arg(&self.id).command().output();
    }
}

fn runc() -> Launch {
    Launch::new(["/usr/sbin/runc", "--root", "/run/runc"])
}

fn config(id: &str, command: &Launch) -> Value {
    let mut mounts = vec![json!({ "destination": "/proc", "type": "proc", "source": "proc" })];
    for (folder, mode) in [("/dev", "mode=755"), ("/dev/shm", "mode=1777"), ("/tmp", "mode=1777")] {
        mounts.push(json!({ "destination": folder, "type": "tmpfs", "source": "tmpfs", "options": [mode] }));
    }
    for folder in SHARED.into_iter().filter(|folder| Path::new(folder).exists()) {
        mounts.push(json!({ "destination": folder, "type": "bind", "source": folder, "options": ["rbind"] }));
    }
    let mapping = json!([{ "containerID": 0, "hostID": CONTAINER_ROOT, "size": 65536 }]);
    let namespaces = ["pid", "mount", "network", "ipc", "user"].map(|kind| json!({ "type": kind }));
    json!({
        "ociVersion": "1.0.2",
        "root": { "path": "rootfs" },
        "process": {
            "args": command.argv,
            "cwd": "/",
            "env": ["PATH=/usr/bin:/bin", "HOME=/tmp", format!("{CONTROL_VARIABLE}={CONTROL_SOCKET}")],
            "user": { "uid": 0, "gid": 0 },
        },
        "mounts": mounts,
        "linux": {
            "cgroupsPath": id,
            "resources": { "pids": { "limit": CONTAINER_PID_LIMIT } },
            "namespaces": namespaces,
            "uidMappings": mapping,
            "gidMappings": mapping,
        },
    })
}
