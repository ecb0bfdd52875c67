//! Where a one-off sweep learns of keep marks and hand-offs: from the ledger, or from the daemon that keeps it.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result};
use monitor_core::Inheritance;
use monitor_core::domain::{LedgerContents, Moment};
use nix::unistd::geteuid;

use crate::clock;
use crate::config::{self, Config, DEFAULT_SOCKET, DEFAULT_STATE_DIR};
use crate::control::client::Client;
use crate::control::protocol::Request;
use crate::daemon::inheritance;
use crate::ledger::Ledger;

pub fn gather(config: &Config, socket_was_named: bool) -> Inheritance {
    read_all(config, socket_was_named).unwrap_or_else(|error| {
        tracing::warn!("no workload is reaped, because the keep marks are not known: {error:#}");
        inheritance(None)
    })
}

fn read_all(config: &Config, socket_was_named: bool) -> Result<Inheritance> {
    let mut state_dirs = BTreeSet::from([config.state_dir.as_path()]);
    let mut sockets = BTreeSet::from_iter(socket_was_named.then_some(config.socket.as_path()));
    // An ordinary user's defaults are those of a daemon of their own, but the system's watches their processes too.
    if !geteuid().is_root() {
        state_dirs.insert(Path::new(DEFAULT_STATE_DIR));
        sockets.extend([config.socket.as_path(), Path::new(DEFAULT_SOCKET)]);
    }
    sockets.retain(|socket| UnixStream::connect(socket).is_ok());
    let mut workloads = Vec::new();
    for socket in &sockets {
        workloads.extend(Client::at(socket).ask_for_all(|after| Request::Marks { after })?);
    }
    let system_answered = sockets.iter().any(|socket| config::user_socket().as_deref() != Some(socket));
    let mut marks_unknown_until = None;
    for state_dir in state_dirs {
        let ledger = Ledger::in_directory(state_dir)?;
        match ledger.read() {
            Ok(contents) => workloads.extend(contents.workloads),
            Err(error) if is_denied(&error) && system_answered => {}
            Err(error) if is_denied(&error) => marks_unknown_until = marks_unknown_until.max(last_written(state_dir)),
            Err(error) => return Err(error).with_context(|| format!("{} is damaged", ledger.path.display())),
        }
    }
    // Of two records of one process, one with a keep mark wins, and otherwise a daemon's answer does.
    workloads.sort_by_key(|it| !it.is_kept());
    let mut seen = BTreeSet::new();
    workloads.retain(|it| seen.insert(it.main.id));
    Ok(Inheritance { marks_unknown_until, contents: LedgerContents { workloads, ..LedgerContents::default() } })
}

fn is_denied(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == ErrorKind::PermissionDenied)
}

/// Each write of the ledger renames a file, which shows in the directory's time. None if that was before this boot.
fn last_written(state_dir: &Path) -> Option<Moment> {
    let written =
        Some(clock::moment_at(fs::metadata(state_dir).ok()?.modified().ok()?)).filter(|at| *at > Moment(0))?;
    tracing::warn!(
        "no daemon answers and the keep marks in {} cannot be read, so what started before they were last written is \
         spared; start the daemon, name its socket with --socket, or sweep as root",
        state_dir.display()
    );
    Some(written)
}
