//! The commands' end of the control socket.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use monitor_core::domain::ProcessId;
use serde::de::DeserializeOwned;

use crate::config::{self, Config, DEFAULT_SOCKET, Overrides};
use crate::control::protocol::{Envelope, Page, Request, Response, VERSION};

const READ_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, clap::Args)]
pub struct Client {
    /// The daemon's control socket [default: the configured one, or /run/procwarden/control.sock]
    #[arg(long, value_name = "PATH", env = "PROCWARDEN_SOCKET")]
    socket: Option<PathBuf>,
    #[arg(skip)]
    default_socket: OnceLock<PathBuf>,
}

impl Client {
    pub fn at(socket: &Path) -> Client {
        Client { socket: Some(socket.to_owned()), default_socket: OnceLock::new() }
    }

    pub fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        let line = self.exchange(request).map_err(|error| self.describe(error))?;
        ensure!(!line.is_empty(), "the daemon at {} hung up without an answer; try again", self.socket().display());
        let response: Response<T> = serde_json::from_slice(&line).with_context(|| {
            format!(
                "the answer from {} is not understood; restart the daemon after an upgrade",
                self.socket().display()
            )
        })?;
        match response {
            Response::Ok(reply) => Ok(reply),
            Response::Error(reason) => bail!("{reason}"),
        }
    }

    /// Asks for one page after another, to the end of the list.
    pub fn ask_for_all<T: DeserializeOwned>(&self, request: impl Fn(Option<ProcessId>) -> Request) -> Result<Vec<T>> {
        let mut whole: Page<T> = self.ask(request(None))?;
        while whole.next.is_some() {
            let page: Page<T> = self.ask(request(whole.next))?;
            whole.items.extend(page.items);
            whole.next = page.next;
        }
        Ok(whole.items)
    }

    /// False only if nothing listens there. Any other trouble shows at the first request.
    pub fn is_there(&self) -> bool {
        !UnixStream::connect(self.socket())
            .is_err_and(|it| matches!(it.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused))
    }

    pub fn socket(&self) -> &Path {
        self.socket.as_deref().unwrap_or_else(|| self.default_socket.get_or_init(default_socket))
    }

    fn exchange(&self, request: Request) -> io::Result<Vec<u8>> {
        let mut stream = UnixStream::connect(self.socket())?;
        stream.set_read_timeout(Some(READ_TIMEOUT))?;
        let mut line = serde_json::to_vec(&Envelope { version: VERSION, request })?;
        line.push(b'\n');
        // A daemon that turns the connection away says why and closes it, so there is an answer even if this fails.
        let _ = stream.write_all(&line);
        line.clear();
        BufReader::new(stream).read_until(b'\n', &mut line)?;
        Ok(line)
    }

    fn describe(&self, error: io::Error) -> anyhow::Error {
        let socket = self.socket().display();
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => anyhow!(
                "no daemon is listening on {socket}\n\
                 Start one with `sudo systemctl start procwarden` or `sudo procwarden run`, \
                 or name its socket with --socket."
            ),
            ErrorKind::WouldBlock => {
                anyhow!("the daemon at {socket} did not answer within {READ_TIMEOUT:?}; is it stopped?")
            }
            ErrorKind::PermissionDenied => anyhow!("you may not open {socket}; try again with sudo"),
            _ => anyhow!("cannot talk to the daemon at {socket}: {error}"),
        }
    }
}

/// A user's own daemon comes before the system's while it runs. A broken config does not hide a running daemon.
fn default_socket() -> PathBuf {
    let configured = Config::load(None, &Overrides::default()).ok().map(|config| config.socket);
    let applies = |path: &PathBuf| config::user_socket().as_ref() != Some(path) || UnixStream::connect(path).is_ok();
    configured.filter(applies).unwrap_or(DEFAULT_SOCKET.into())
}
