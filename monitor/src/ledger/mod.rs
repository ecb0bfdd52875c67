//! The file in the state directory that carries workloads, owners and keep marks across restarts.

#[cfg(test)]
mod tests;

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use monitor_core::domain::{LedgerContents, Text};
use serde::{Deserialize, Serialize};

use crate::writes::{Outcome, Writes};

const MAX_BYTES: u64 = 256 << 20;

const VERSION: u32 = 1;

/// Pids and start times mean something only within one boot and one PID namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Header {
    version: u32,
    boot_id: String,
    pid_namespace: u64,
}

/// Held for as long as the daemon runs.
pub fn lock_state_dir(directory: &Path) -> Result<File> {
    let open = || -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        OpenOptions::new()
            .create(true)
            .append(true)
            .mode(0o600)
            .custom_flags(libc::O_NOFOLLOW)
            .open(directory.join("lock"))
    };
    let shown = directory.display();
    let lock = open()
        .with_context(|| format!("cannot use {shown} as the state directory (choose another with --state-dir)"))?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("another procwarden is already running with the state directory {shown}; stop it first")
        }
        other => other.with_context(|| format!("cannot lock {shown}"))?,
    }
    Ok(lock)
}

#[derive(Clone, Debug)]
pub struct Ledger {
    pub path: PathBuf,
    header: Header,
    writes: Arc<Writes>,
}

impl Ledger {
    pub fn in_directory(state_dir: &Path) -> Result<Ledger> {
        let boot_id = procfs::sys::kernel::random::boot_id().context("cannot read the boot id")?.trim().to_owned();
        let pid_namespace = fs::metadata("/proc/self/ns/pid")?.ino();
        Ok(Ledger {
            path: state_dir.join("ledger.json"),
            header: Header { version: VERSION, boot_id, pid_namespace },
            writes: Arc::default(),
        })
    }

    /// Empty if there is none, or it speaks of another boot. An error means that it is damaged.
    pub fn read(&self) -> Result<LedgerContents> {
        let file = match OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(LedgerContents::default()),
            other => other?,
        };
        let found = file.metadata()?;
        // It names processes to kill and directories to remove.
        let is_private = [0, nix::unistd::geteuid().as_raw()].contains(&found.uid()) && found.mode() & 0o022 == 0;
        ensure!(is_private, "another user could have written it");
        ensure!(found.len() <= MAX_BYTES, "it is larger than {} MiB", MAX_BYTES >> 20);
        let mut bytes = Vec::new();
        file.take(MAX_BYTES).read_to_end(&mut bytes)?;
        self.parse(&bytes)
    }

    fn parse(&self, bytes: &[u8]) -> Result<LedgerContents> {
        let header: Header = serde_json::from_slice(bytes)?;
        if (&header.boot_id, header.pid_namespace) != (&self.header.boot_id, self.header.pid_namespace) {
            return Ok(LedgerContents::default());
        }
        ensure!(header.version == VERSION, "it has version {}, and this procwarden reads {VERSION}", header.version);
        Ok(serde_json::from_slice(bytes)?)
    }

    /// None if it is damaged.
    pub fn read_or_set_aside(&self) -> Option<LedgerContents> {
        let aside = self.path.with_extension("json.damaged");
        let set_aside = |error: &anyhow::Error| {
            let fate = match fs::rename(&self.path, &aside) {
                Ok(()) => format!("is now {}", aside.display()),
                Err(error) => format!("cannot be moved away ({error})"),
            };
            tracing::warn!(
                "the ledger is damaged ({}) and {fate}; the workloads that are running now count as kept, \
                 until `procwarden keep --undo`",
                Text::new(format!("{error:#}"))
            );
        };
        self.read().inspect_err(set_aside).ok()
    }

    /// True if it was written. Warns once, until a write succeeds again.
    pub fn write_or_warn(&self, contents: &LedgerContents) -> bool {
        let outcome = self.writes.attempt(&format!("the ledger {}", self.path.display()), || self.write(contents));
        if let Outcome::BeganToFail(error) = &outcome {
            tracing::warn!("{error}; a restart would forget the latest changes");
        }
        outcome.is_written()
    }

    /// Why it cannot be written. This does no I/O.
    pub fn write_error(&self) -> Option<Text> {
        self.writes.trouble("the ledger")
    }

    /// Not synced: only a crash of the kernel could lose it, and after that it would be of no use.
    fn write(&self, contents: &LedgerContents) -> io::Result<()> {
        #[derive(Serialize)]
        struct Whole<'a> {
            #[serde(flatten)]
            header: &'a Header,
            #[serde(flatten)]
            contents: &'a LedgerContents,
        }
        let draft = self.path.with_extension("json.new");
        let _ = fs::remove_file(&draft);
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
        let mut writer = io::BufWriter::new(file);
        serde_json::to_writer(&mut writer, &Whole { header: &self.header, contents })?;
        writer.flush()?;
        fs::rename(&draft, &self.path)
    }
}
