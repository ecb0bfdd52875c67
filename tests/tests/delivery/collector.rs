//! A loopback server that answers as Splunk's HEC and the bulk API are documented to, and misbehaves on request.

use std::collections::{HashMap, VecDeque};
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use procwarden_tests::{Event, paths};
use rustls::{ALL_VERSIONS, ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::certificates::Certificates;
use crate::warden::{action, id};

pub const TOKEN: &str = "hunter2-0000";
/// It has 502 in it, and so has the text of every error that names it.
pub const ADDRESS: &str = "127.0.0.1:5020";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Hec,
    Bulk,
}

#[derive(Clone, Copy)]
pub enum Mishap {
    Status(u16),
    /// Closes the connection with nothing stored.
    Drop,
    StoreThenDrop,
    Hang,
    /// Answers 429 for every second item of a bulk request.
    HalfBusy,
}

#[derive(Default)]
pub struct State {
    /// One for each of the next requests.
    pub mishaps: VecDeque<Mishap>,
    /// Closes every connection as soon as it has accepted it.
    pub is_down: bool,
    /// Events with this action are invalid.
    pub refused_action: &'static str,
    /// The bulk API then takes them with status 201, as Elasticsearch 9.2 does for `logs-*-*`.
    pub has_failure_store: bool,
    /// For the next connections.
    pub tls: Option<Arc<ServerConfig>>,
    pub requests: usize,
    pub stored: Vec<Event>,
    /// The index that each stored event was meant for.
    pub indexes: Vec<Value>,
}

pub struct Request {
    pub line: String,
    /// By their names in lower case.
    pub headers: HashMap<String, String>,
    pub body: String,
}

impl Request {
    /// `None` once the connection has ended.
    pub fn read(stream: &mut impl BufRead) -> Option<Request> {
        let mut head = stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let line = head.next()?;
        let pair = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
        let headers: HashMap<_, _> = head.filter_map(pair).collect();
        let mut body = vec![0; headers["content-length"].parse().unwrap()];
        stream.read_exact(&mut body).ok()?;
        Some(Request { line, headers, body: String::from_utf8(body).unwrap() })
    }
}

#[derive(Clone)]
pub struct Collector {
    kind: Kind,
    state: Arc<Mutex<State>>,
}

/// A `[[forward]]` section, to which keys can be added.
pub fn section(kind: Kind, scheme: &str) -> String {
    let token_file = paths::scratch("token").join("token");
    fs::write(&token_file, format!("{TOKEN}\n")).unwrap();
    let kind = if kind == Kind::Hec { "splunk-hec" } else { "elasticsearch" };
    format!("[[forward]]\nkind = '{kind}'\nurl = '{scheme}://{ADDRESS}'\ntoken_file = {token_file:?}\n")
}

impl Collector {
    pub fn start(kind: Kind, certificates: Option<&Certificates>) -> Collector {
        let listener = TcpListener::bind(ADDRESS).unwrap();
        let collector = Collector { kind, state: Arc::default() };
        collector.state().tls = certificates.map(|issued| issued.server(ALL_VERSIONS));
        let own = collector.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten().filter(|_| !own.state().is_down) {
                let (own, tls) = (own.clone(), own.state().tls.clone());
                thread::spawn(move || match tls {
                    Some(tls) => own.serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket)),
                    None => own.serve(socket),
                });
            }
        });
        collector
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn stored(&self) -> Vec<Event> {
        self.state().stored.clone()
    }

    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        while let Some((status, reply)) = Request::read(&mut stream).and_then(|request| self.answer(&request)) {
            let response = format!("HTTP/1.1 {status} Status\r\nContent-Length: {}\r\n\r\n{reply}", reply.len());
            stream.get_mut().write_all(response.as_bytes())?;
            stream.get_mut().flush()?;
        }
        Ok(())
    }

    fn answer(&self, Request { line, headers, body }: &Request) -> Option<(u16, String)> {
        let mut state = self.state();
        if state.is_down {
            return None;
        }
        state.requests += 1;
        let (path, scheme, content_type) = match self.kind {
            Kind::Hec => ("/services/collector/event", "Splunk", "application/json"),
            Kind::Bulk => ("/_bulk", "ApiKey", "application/x-ndjson"),
        };
        assert_eq!(
            (line.as_str(), headers["content-type"].as_str()),
            (&*format!("POST {path} HTTP/1.1"), content_type)
        );
        assert_eq!(headers["authorization"], format!("{scheme} {TOKEN}"));
        assert!(body.ends_with('\n') && body.len() < 1_000_000);
        let lines: Vec<Value> = body.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let mishap = state.mishaps.pop_front();
        let (status, reply) = match (mishap, self.kind) {
            (Some(Mishap::Drop), _) => return None,
            (Some(Mishap::Hang), _) => {
                drop(state);
                loop {
                    thread::park();
                }
            }
            (Some(Mishap::Status(429)), Kind::Hec) => (429, json!({"text": "HEC queue is at capacity", "code": 26})),
            // As a proxy's error page may, it repeats the request's headers.
            (Some(Mishap::Status(status)), _) => return Some((status, format!("<html>{TOKEN}</html>"))),
            (_, Kind::Hec) => state.collect(&lines),
            (_, Kind::Bulk) => state.bulk(&lines, matches!(mishap, Some(Mishap::HalfBusy))),
        };
        (!matches!(mishap, Some(Mishap::StoreThenDrop))).then(|| (status, reply.to_string()))
    }
}

impl State {
    fn collect(&mut self, envelopes: &[Value]) -> (u16, Value) {
        for (number, envelope) in envelopes.iter().enumerate() {
            let event = Event(Arc::new(envelope["event"].clone()));
            assert!(envelope["time"].is_f64() && envelope["host"].is_string(), "{envelope}");
            if action(&event) == self.refused_action {
                return (400, json!({"text": "Invalid data format", "code": 6, "invalid-event-number": number}));
            }
            self.stored.push(event);
            self.indexes.push(envelope["index"].clone());
        }
        (200, json!({"text": "Success", "code": 0}))
    }

    fn bulk(&mut self, lines: &[Value], is_half_busy: bool) -> (u16, Value) {
        let mut items = Vec::new();
        for (number, pair) in lines.chunks(2).enumerate() {
            let (create, event) = (&pair[0]["create"], Event(Arc::new(pair[1].clone())));
            assert_eq!(create["_id"], id(&event));
            let failure = |status: u16, kind: &str| json!({"status": status, "error": {"type": kind, "reason": "no"}});
            let outcome = if is_half_busy && number % 2 == 0 {
                failure(429, "es_rejected_execution_exception")
            } else if action(&event) == self.refused_action && self.has_failure_store {
                json!({"status": 201, "result": "created", "failure_store": "used"})
            } else if action(&event) == self.refused_action || !event["@timestamp"].is_string() {
                failure(400, "document_parsing_exception")
            } else if self.stored.iter().any(|stored| create["_id"] == id(stored)) {
                failure(409, "version_conflict_engine_exception")
            } else {
                self.stored.push(event);
                self.indexes.push(create["_index"].clone());
                json!({"status": 201, "result": "created"})
            };
            items.push(json!({"create": outcome}));
        }
        (200, json!({"took": 1, "errors": items.iter().any(|item| item["create"]["status"] != 201), "items": items}))
    }
}
