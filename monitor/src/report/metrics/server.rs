//! Serves `/metrics` and `/healthz`. Any local user can connect, and the daemon needs its descriptors to kill, so
//! connections are few, short and all on one thread.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Builder;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use super::{Condition, Metrics};
use crate::sync;

const MOST_CONNECTIONS: usize = 16;
const CONNECTION_LIMIT: Duration = Duration::from_secs(5);
const LONGEST_REQUEST: usize = 8 << 10;
const MOST_HEADERS: usize = 64;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const STOP_LIMIT: Duration = Duration::from_millis(500);
const PLAIN: &str = "text/plain; charset=utf-8";

/// Dropping it frees the address.
pub struct Server {
    stop: Arc<Notify>,
    thread: JoinHandle<()>,
}

impl Server {
    pub fn start(address: SocketAddr, metrics: Arc<Metrics>) -> anyhow::Result<Server> {
        let listener = std::net::TcpListener::bind(address).with_context(|| {
            format!("cannot serve metrics on {address}; set `listen` in [metrics] to a free address")
        })?;
        Server::on(listener, metrics)
    }

    pub(super) fn on(listener: std::net::TcpListener, metrics: Arc<Metrics>) -> anyhow::Result<Server> {
        listener.set_nonblocking(true)?;
        let stop: Arc<Notify> = Arc::default();
        let stopped = stop.clone();
        let thread = sync::spawn("metrics", move || {
            let runtime = Builder::new_current_thread().enable_all().build();
            if let Err(error) = runtime.and_then(|runtime| runtime.block_on(serve(listener, metrics, &stopped))) {
                tracing::error!("cannot serve metrics: {error}");
            }
        })?;
        Ok(Server { stop, thread })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.notify_one();
        sync::wait_for_end(&self.thread, Instant::now() + STOP_LIMIT);
    }
}

async fn serve(listener: std::net::TcpListener, metrics: Arc<Metrics>, stop: &Notify) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    let mut open = VecDeque::new();
    loop {
        let accepted = tokio::select! {
            () = stop.notified() => return Ok(()),
            accepted = listener.accept() => accepted,
        };
        let Ok((stream, _)) = accepted else {
            tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        open.retain(|task: &AbortHandle| !task.is_finished());
        // The oldest makes way, so that idle connections cannot lock a health check out.
        if open.len() == MOST_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        open.push_back(
            tokio::spawn(tokio::time::timeout(CONNECTION_LIMIT, answer(stream, metrics.clone()))).abort_handle(),
        );
        tokio::task::yield_now().await;
    }
}

async fn answer(mut stream: TcpStream, metrics: Arc<Metrics>) -> anyhow::Result<()> {
    let mut received = Vec::with_capacity(LONGEST_REQUEST);
    let (is_head, (status, content_type, body)) = loop {
        anyhow::ensure!(stream.read_buf(&mut received).await? > 0, "the client left");
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match (request.parse(&received), request.method, request.path) {
            (Ok(httparse::Status::Complete(_)), Some(method), Some(target)) => {
                break (method == "HEAD", route(method, target, &metrics)?);
            }
            (Ok(httparse::Status::Partial), ..) if received.len() < LONGEST_REQUEST => {}
            _ => break (false, ("400 Bad Request", PLAIN, String::new())),
        }
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
         Connection: close\r\n\r\n{}",
        body.len(),
        if is_head { "" } else { &body }
    );
    Ok(stream.write_all(response.as_bytes()).await?)
}

/// The status, the content type and the body.
fn route(method: &str, target: &str, metrics: &Metrics) -> anyhow::Result<(&'static str, &'static str, String)> {
    Ok(match (method, target.split('?').next()) {
        ("GET" | "HEAD", Some("/metrics")) => ("200 OK", prometheus::TEXT_FORMAT, metrics.render()?),
        ("GET" | "HEAD", Some("/healthz")) => {
            let health_reply = metrics.health_reply(Instant::now());
            let status = if health_reply.status == Condition::Stalled { "503 Service Unavailable" } else { "200 OK" };
            (status, "application/json", serde_json::to_string(&health_reply)? + "\n")
        }
        ("GET" | "HEAD", _) => ("404 Not Found", PLAIN, "try /metrics or /healthz\n".to_owned()),
        _ => ("405 Method Not Allowed", PLAIN, String::new()),
    })
}
