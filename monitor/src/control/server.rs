//! Accepts clients on a thread of its own, and hands their requests to the daemon's loop at a pace that it can afford.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use monitor_core::domain::Text;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::{sleep, timeout};

use crate::control::protocol::{Envelope, MAX_REQUEST_BYTES, Reply, Request, Response, VERSION};

const CONNECTIONS_PER_USER: usize = 16;
/// Root is not counted, so other users cannot lock it out.
const CONNECTIONS_OF_ALL_USERS: usize = 128;
/// For sending the request, and again for taking the response.
const CLIENT_TIME_LIMIT: Duration = Duration::from_secs(5);
/// After an answer, the next one waits this many times as long as that took, which leaves the loop mostly free.
const PAUSE_FACTOR: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(1);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Who is calling, by the kernel's word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    pub uid: u32,
}

impl Peer {
    pub fn is_root(self) -> bool {
        self.uid == 0
    }

    pub fn may_access(self, uid: u32) -> bool {
        self.is_root() || self.uid == uid
    }
}

pub struct Call {
    pub peer: Peer,
    pub request: Request,
    pub reply: oneshot::Sender<Answer>,
}

/// Tells whether a change has reached the ledger.
pub type Stored = Pin<Box<dyn Future<Output = bool> + Send>>;

pub struct Answer {
    pub result: Result<Reply>,
    /// The client gets the result only after this.
    pub stored: Option<Stored>,
}

/// Removes the socket when dropped.
pub struct Guard {
    path: PathBuf,
    inode: u64,
}

impl Drop for Guard {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|found| found.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Serves until the receiver is dropped.
pub fn listen(path: &Path) -> Result<(Guard, mpsc::Receiver<Call>)> {
    let listener = bind(path).with_context(|| {
        format!("cannot listen on {} (choose another place for the control socket with --socket)", path.display())
    })?;
    let guard = Guard { path: path.to_owned(), inode: fs::symlink_metadata(path)?.ino() };
    let (calls, receiver) = mpsc::channel(1);
    let (started, outcome) = std::sync::mpsc::channel();
    thread::Builder::new().name("control".to_owned()).spawn(move || match prepare_thread(listener) {
        Ok((runtime, listener)) => {
            drop(started);
            runtime.block_on(async {
                tokio::select! {
                    () = accept(listener, calls.clone()) => {}
                    () = calls.closed() => {}
                }
            });
        }
        Err(error) => drop(started.send(error)),
    })?;
    match outcome.recv() {
        Ok(error) => Err(error).context("cannot start the control socket's thread"),
        Err(_) => Ok((guard, receiver)),
    }
}

fn bind(path: &Path) -> Result<net::UnixListener> {
    if let Some(directory) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o755).create(directory)?;
    }
    if let Ok(found) = fs::symlink_metadata(path) {
        ensure!(found.file_type().is_socket(), "it exists and is not a socket");
        let is_stale = net::UnixStream::connect(path).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused);
        ensure!(is_stale, "another daemon is listening there");
        fs::remove_file(path)?;
    }
    let listener = net::UnixListener::bind(path)?;
    // Anyone may ask. What they are told depends on who they are.
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

fn prepare_thread(listener: net::UnixListener) -> io::Result<(Runtime, UnixListener)> {
    crate::sync::give_up_raised_priority();
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(async { UnixListener::from_std(listener) })?;
    Ok((runtime, listener))
}

/// Counts the open connections of each user: each holds a clone of that user's token.
#[derive(Default)]
struct OpenConnections(HashMap<u32, Arc<()>>);

impl OpenConnections {
    fn take(&mut self, peer: Peer) -> Option<Arc<()>> {
        let held = |token: &Arc<()>| Arc::strong_count(token) - 1;
        self.0.retain(|_, token| held(token) > 0);
        let by_all_users = self.0.values().map(held).sum::<usize>() - self.0.get(&0).map_or(0, held);
        let token = self.0.entry(peer.uid).or_default();
        let has_room = if peer.is_root() {
            held(token) < CONNECTIONS_OF_ALL_USERS
        } else {
            held(token) < CONNECTIONS_PER_USER && by_all_users < CONNECTIONS_OF_ALL_USERS
        };
        has_room.then(|| Arc::clone(token))
    }
}

/// The way to the daemon's loop. Root has a lane of its own, and each lane carries one call at a time.
#[derive(Clone)]
struct Lane(Arc<Mutex<(mpsc::Sender<Call>, Instant)>>);

impl Lane {
    fn new(calls: mpsc::Sender<Call>) -> Lane {
        Lane(Arc::new(Mutex::new((calls, Instant::now()))))
    }

    async fn ask(&self, peer: Peer, request: Request) -> Result<Reply> {
        const STOPPING: &str = "the daemon is stopping";
        let mut turn = self.0.lock().await;
        let (calls, next_call) = &mut *turn;
        tokio::time::sleep_until((*next_call).into()).await;
        let asked = Instant::now();
        let (reply, answer) = oneshot::channel();
        calls.send(Call { peer, request, reply }).await.ok().context(STOPPING)?;
        let Answer { result, stored } = answer.await.context(STOPPING)?;
        *next_call = Instant::now() + (asked.elapsed() * PAUSE_FACTOR).min(LONGEST_PAUSE);
        // A slow disk holds up only the client that waits for it.
        drop(turn);
        if let Some(stored) = stored {
            ensure!(
                stored.await,
                "the daemon has made the change but could not write its ledger in time, so `procwarden sweep` and a \
                 restart may not know of it; check that its state directory is writable, has room and answers"
            );
        }
        result
    }
}

async fn accept(listener: UnixListener, calls: mpsc::Sender<Call>) {
    let (root_lane, user_lane) = (Lane::new(calls.clone()), Lane::new(calls));
    let mut connections = OpenConnections::default();
    loop {
        let (stream, peer) = match next_client(&listener).await {
            Ok(client) => client,
            Err(error) => {
                tracing::debug!("cannot accept a control client: {error}");
                sleep(PAUSE_AFTER_ERROR).await;
                continue;
            }
        };
        let Some(token) = connections.take(peer) else {
            let refusal = encode(Err(anyhow::anyhow!("too many connections are open; try again shortly")));
            let _ = rustix::io::write(&stream, &refusal);
            drop(stream);
            sleep(PAUSE_AFTER_REFUSAL).await;
            continue;
        };
        let lane = if peer.is_root() { &root_lane } else { &user_lane }.clone();
        tokio::spawn(async move {
            serve(stream, peer, &lane).await;
            drop(token);
        });
    }
}

async fn next_client(listener: &UnixListener) -> io::Result<(UnixStream, Peer)> {
    let stream = listener.accept().await?.0;
    let peer = Peer { uid: stream.peer_cred()?.uid() };
    Ok((stream, peer))
}

async fn serve(mut stream: UnixStream, peer: Peer, lane: &Lane) {
    let answer = match read_request(&mut stream).await {
        Ok(request) => lane.ask(peer, request).await,
        Err(error) => Err(error),
    };
    // A client that has left, or does not read, has no one to be told.
    drop(timeout(CLIENT_TIME_LIMIT, stream.write_all(&encode(answer))).await);
}

async fn read_request(stream: &mut UnixStream) -> Result<Request> {
    let mut line = Vec::new();
    timeout(CLIENT_TIME_LIMIT, BufReader::new(stream.take(MAX_REQUEST_BYTES + 1)).read_until(b'\n', &mut line))
        .await
        .ok()
        .with_context(|| format!("no request came within {CLIENT_TIME_LIMIT:?}"))??;
    ensure!(line.len() as u64 <= MAX_REQUEST_BYTES, "a request may have at most {MAX_REQUEST_BYTES} bytes");
    parse(&line)
}

fn parse(line: &[u8]) -> Result<Request> {
    let envelope: Envelope<serde_json::Value> = serde_json::from_slice(line).context("this is not a request")?;
    ensure!(
        envelope.version == VERSION,
        "the daemon speaks protocol {VERSION} and this command speaks {}; restart the daemon after an upgrade",
        envelope.version
    );
    serde_json::from_value(envelope.request).context("the daemon does not know this request")
}

fn encode(answer: Result<Reply>) -> Vec<u8> {
    let response = match answer {
        Ok(reply) => Response::Ok(reply),
        Err(error) => Response::Error(Text::new(format!("{error:#}"))),
    };
    let mut line = serde_json::to_vec(&response).expect("a reply has only string keys");
    line.push(b'\n');
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_who_hold_every_connection_do_not_lock_root_out() {
        let mut connections = OpenConnections::default();
        let mut held: Vec<_> = (0..100).filter_map(|_| connections.take(Peer { uid: 1 })).collect();
        assert_eq!(held.len(), CONNECTIONS_PER_USER);
        held.extend((2..1000).filter_map(|uid| connections.take(Peer { uid })));
        assert_eq!(held.len(), CONNECTIONS_OF_ALL_USERS);
        assert!(connections.take(Peer { uid: 0 }).is_some());

        held.pop();
        assert!(connections.take(Peer { uid: 1 }).is_none());
        assert!(connections.take(Peer { uid: 5000 }).is_some());
    }

    #[test]
    fn a_client_that_waits_for_the_ledger_holds_up_no_other() {
        let (calls, mut daemon) = mpsc::channel::<Call>(1);
        let lane = Lane::new(calls);
        Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            tokio::spawn(async move {
                while let Some(call) = daemon.recv().await {
                    let stored = (call.peer.uid == 1).then(|| Box::pin(std::future::pending()) as Stored);
                    drop(call.reply.send(Answer { result: Err(anyhow::anyhow!("answered")), stored }));
                }
            });
            tokio::select! {
                biased;
                _ = lane.ask(Peer { uid: 1 }, Request::Status) => panic!("the first was answered before the write"),
                second = timeout(Duration::from_mins(1), lane.ask(Peer { uid: 2 }, Request::Status)) => {
                    assert_eq!(second.unwrap().err().unwrap().to_string(), "answered");
                }
            }
        });
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn a_request_is_refused_in_one_plain_line_or_means_what_it_says(
            line in r#"\{"version":(1|1|1|-1|null),"command":"(keep|reap|processes|\\u001b\[2J|(?s:.){0,4})"(,"(target|after|keep)":(true|[0-9]{1,22}|"[0-9]{1,11}-[0-9]{1,21}"|"(?s:.){0,4}")){0,3}\}"#,
        ) {
            match parse(line.as_bytes()) {
                Ok(request) => assert_eq!(parse(&serde_json::to_vec(&Envelope { version: VERSION, request }).unwrap()).unwrap(), request),
                Err(error) => assert!(!encode(Err(error)).trim_ascii_end().iter().any(u8::is_ascii_control)),
            }
        }
    }
}
