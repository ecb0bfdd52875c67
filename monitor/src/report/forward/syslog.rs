//! RFC 5424 messages, octet-counted, over TCP (RFC 6587) or TLS (RFC 5425).
//!
//! Syslog has no acknowledgement, and a write to a dead collector succeeds. The nearest thing is an orderly close: a
//! receiver that closes only after we have, and sends no reset, has read every byte. So a connection lasts for one
//! burst of events, and the burst is sent again unless it ends that way.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, Stream};

use super::record::Record;
use super::sink::{Fate, Fault, Sink, TIMEOUT};
use super::tls::{self, Refusal};
use crate::report::encode::PRODUCT;
use crate::report::settings::{Endpoint, ForwardSettings};

const TCP_PORT: u16 = 514;
const TLS_PORT: u16 = 6514;
/// Facility `daemon`, with severity `warning` or `informational`.
const ALERT_PRIORITY: u8 = 3 * 8 + 4;
const EVENT_PRIORITY: u8 = 3 * 8 + 6;
const LONGEST_HOSTNAME: usize = 255;
const LONGEST_MESSAGE_ID: usize = 32;
const CLOSE_POLL: Duration = Duration::from_millis(5);

pub struct Syslog {
    host: String,
    port: u16,
    tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    connection: Option<Connection>,
}

impl Syslog {
    pub fn new(settings: &ForwardSettings, url: &Endpoint) -> anyhow::Result<Syslog> {
        let host = url.0.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let port = url.0.port_u16().unwrap_or(if url.uses_tls() { TLS_PORT } else { TCP_PORT });
        let mut syslog = Syslog { host, port, tls: None, connection: None };
        if url.uses_tls() {
            syslog.tls = Some((tls::for_collector(settings)?, tls::server_name(&syslog.host)?));
        }
        Ok(syslog)
    }

    fn connect(&self) -> io::Result<Connection> {
        let mut outcome = Err(io::Error::other("the host has no address"));
        for address in (self.host.as_str(), self.port).to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, TIMEOUT));
        }
        let socket = outcome?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        let tls = match self.tls.clone() {
            Some((config, name)) => Some(ClientConnection::new(config, name).map_err(io::Error::other)?),
            None => None,
        };
        Ok(Connection { socket, tls })
    }
}

impl Sink for Syslog {
    fn send(&mut self, records: &[Record]) -> Result<Vec<Fate>, Fault> {
        let mut connection = self.connection.take().map_or_else(|| self.connect(), Ok).map_err(fault)?;
        connection.write(records.iter().map(frame).collect::<String>().as_bytes()).map_err(fault)?;
        self.connection = Some(connection);
        Ok(vec![Fate::Taken; records.len()])
    }

    fn confirms_later(&self) -> bool {
        true
    }

    fn confirm(&mut self) -> Result<(), Fault> {
        self.connection.take().map_or(Ok(()), Connection::close).map_err(fault)
    }
}

fn fault(error: io::Error) -> Fault {
    match error.kind() {
        ErrorKind::WouldBlock => Fault::other(format!("the collector has not reacted for {} s", TIMEOUT.as_secs())),
        ErrorKind::NotConnected => Fault::other("the collector reset the connection"),
        _ => Refusal::within(&error).map_or_else(|| Fault::other(&error), Fault::other),
    }
}

/// The message is the bare JSON. With a byte order mark before it, parsers would not take it for JSON.
fn frame(record: &Record) -> String {
    let message = format!(
        "<{}>1 {} {} {PRODUCT} - {} - {}",
        if record.is_alert { ALERT_PRIORITY } else { EVENT_PRIORITY },
        humantime::format_rfc3339_micros(record.time),
        header_field(&record.host, LONGEST_HOSTNAME),
        header_field(&record.action, LONGEST_MESSAGE_ID),
        record.json
    );
    format!("{} {message}", message.len())
}

fn header_field(text: &str, longest: usize) -> String {
    let field: String = text.chars().filter(char::is_ascii_graphic).take(longest).collect();
    if field.is_empty() { "-".to_owned() } else { field }
}

struct Connection {
    socket: TcpStream,
    tls: Option<ClientConnection>,
}

impl Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(tls) = &mut self.tls else { return self.socket.write_all(bytes) };
        let mut stream = Stream::new(tls, &mut self.socket);
        stream.write_all(bytes)?;
        stream.flush()
    }

    /// Returns once the collector has closed its side. It has nothing to say, so whatever does is something else.
    fn read_end(&mut self) -> io::Result<()> {
        let outcome = match &mut self.tls {
            Some(tls) => Stream::new(tls, &mut self.socket).read(&mut [0]),
            None => self.socket.read(&mut [0]),
        };
        match outcome {
            Ok(0) => Ok(()),
            Ok(_) => {
                Err(io::Error::other("the peer answers, which syslog never does; check the port, and tcp:// or tls://"))
            }
            // rsyslog closes without sending TLS's close_notify.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn close(mut self) -> io::Result<()> {
        self.socket.set_nonblocking(true)?;
        match self.read_end() {
            Ok(()) => return Err(io::Error::other("the collector closed the connection early")),
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.socket.set_nonblocking(false)?,
            Err(error) => return Err(error),
        }
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
            Stream::new(tls, &mut self.socket).flush()?;
        }
        self.socket.shutdown(Shutdown::Write)?;
        self.read_end()?;
        // Its close may have crossed our last bytes. The socket has a peer until they are acknowledged or refused.
        let deadline = Instant::now() + TIMEOUT;
        while self.socket.peer_addr().is_ok() {
            if Instant::now() > deadline {
                return Err(ErrorKind::WouldBlock.into());
            }
            std::thread::sleep(CLOSE_POLL);
        }
        self.socket.take_error()?.map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::time::UNIX_EPOCH;

    use super::*;

    fn record() -> Record {
        Record {
            json: r#"{"a":"é"}"#.to_owned(),
            is_ecs: true,
            id: "a-1".to_owned(),
            action: "zombie-found".to_owned(),
            host: "a hôst".to_owned(),
            time: UNIX_EPOCH + Duration::from_micros(1_000_002),
            is_alert: true,
        }
    }

    /// Sends one record, and returns the collector's end of the connection.
    fn sent() -> (Syslog, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let mut syslog = Syslog { host: "127.0.0.1".to_owned(), port, tls: None, connection: None };
        syslog.send(&[record()]).unwrap();
        (syslog, listener.accept().unwrap().0)
    }

    #[test]
    fn a_collector_that_reads_to_the_end_confirms_the_frames() {
        let (mut syslog, collector) = sent();
        let collector = std::thread::spawn(move || io::read_to_string(collector).unwrap());
        assert_eq!(syslog.confirm(), Ok(()));
        let wanted = r#"77 <28>1 1970-01-01T00:00:01.000002Z ahst procwarden - zombie-found - {"a":"é"}"#;
        assert_eq!(collector.join().unwrap(), wanted);
    }

    #[test]
    fn a_collector_that_closes_first_confirms_nothing() {
        let (mut syslog, mut collector) = sent();
        collector.read_exact(&mut vec![0; frame(&record()).len()]).unwrap();
        drop(collector);
        // Waits for the close to arrive.
        assert_eq!(syslog.connection.as_ref().unwrap().socket.peek(&mut [0]).unwrap(), 0);
        assert!(syslog.confirm().is_err());
    }

    #[test]
    fn a_collector_that_dies_with_events_unread_confirms_nothing() {
        use rustix::event::{PollFd, PollFlags, poll};
        let (mut syslog, collector) = sent();
        // It dies only after our side has been closed.
        std::thread::spawn(move || poll(&mut [PollFd::new(&collector, PollFlags::RDHUP)], None));
        assert!(syslog.confirm().is_err());
    }
}
