//! Proxies, with curl as the reference for what their variables mean.

use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use procwarden_tests::{Launch, isolated, paths, process, procwarden, wait_for, wait_until};
use rustls::{ALL_VERSIONS, ServerConnection, StreamOwned};

use crate::certificates::Certificates;
use crate::collector::{ADDRESS, Collector, Kind, TOKEN, section};
use crate::warden::{Warden, forwarder, get, health, with_proxy_variables};

/// Reads up to the empty line, and no further.
fn read_head(stream: &mut impl Read) -> io::Result<String> {
    let (mut head, mut byte) = (String::new(), [0]);
    while !head.ends_with("\r\n\r\n") {
        stream.read_exact(&mut byte)?;
        head.push(byte[0].into());
    }
    Ok(head)
}

/// Connects each tunnel to the collector, whatever it asks for.
fn tunnel(mut client: impl Read + Write, socket: &TcpStream, heads: &Mutex<Vec<String>>) -> io::Result<()> {
    let head = read_head(&mut client)?;
    heads.lock().unwrap().push(head);
    let mut collector = TcpStream::connect(ADDRESS)?;
    client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
    // A TLS stream cannot be split between two threads, so the two directions take turns.
    for end in [socket, &collector] {
        end.set_read_timeout(Some(Duration::from_millis(5)))?;
    }
    let pass_on = |from: &mut dyn Read, to: &mut dyn Write| match io::copy(from, to) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => to.flush().is_ok(),
        _ => false,
    };
    while pass_on(&mut client, &mut collector) && pass_on(&mut collector, &mut client) {}
    Ok(())
}

/// Listens on port 3128, and returns the heads of the requests that it gets.
fn start_proxy(certificates: Option<&Certificates>) -> Arc<Mutex<Vec<String>>> {
    let (listener, heads) = (TcpListener::bind("127.0.0.1:3128").unwrap(), Arc::<Mutex<_>>::default());
    let (tls, own) = (certificates.map(|issued| issued.server(ALL_VERSIONS)), heads.clone());
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let (tls, heads) = (tls.clone(), own.clone());
            thread::spawn(move || match tls {
                Some(tls) => tunnel(StreamOwned::new(ServerConnection::new(tls).unwrap(), &socket), &socket, &heads),
                None => tunnel(&socket, &socket, &heads),
            });
        }
    });
    heads
}

#[test]
fn the_variables_send_the_daemon_where_they_send_curl() {
    const DIRECT: u16 = 8000;
    isolated(|| {
        let hosts = paths::scratch("hosts").join("hosts");
        fs::write(&hosts, "127.0.0.1 splunk.corp.test corp.test notcorp.test\n").unwrap();
        process::run(&Launch::new(["mount", "--bind", hosts.to_str().unwrap(), "/etc/hosts"]));
        let called = Arc::new(Mutex::new(Vec::new()));
        for port in [DIRECT, 8001, 8002] {
            let (listener, called) = (TcpListener::bind(("127.0.0.1", port)).unwrap(), called.clone());
            thread::spawn(move || listener.incoming().for_each(|_socket| called.lock().unwrap().push(port)));
        }
        let cases = [
            ("http://corp.test", "https_proxy=A", DIRECT),
            ("https://corp.test", "http_proxy=A HTTP_PROXY=A", DIRECT),
            ("http://corp.test", "ALL_PROXY=A HTTPS_PROXY=A http_proxy=B", 8002),
            ("https://corp.test", "all_proxy=A http_proxy=A HTTPS_PROXY=B", 8002),
            ("https://corp.test", "HTTPS_PROXY=A https_proxy=B", 8002),
            ("https://corp.test", "https_proxy= ALL_PROXY=A", 8001),
            ("https://splunk.corp.test", "HTTPS_PROXY=A NO_PROXY=other.test,CORP.test", DIRECT),
            ("https://corp.test", "HTTPS_PROXY=A NO_PROXY=.corp.test", DIRECT),
            ("https://notcorp.test", "HTTPS_PROXY=A NO_PROXY=corp.test", 8001),
            ("https://corp.test", "HTTPS_PROXY=A NO_PROXY=corp.test no_proxy=other.test", 8001),
            ("https://127.0.0.1", "HTTPS_PROXY=A NO_PROXY=127.0.0.0/8", DIRECT),
            ("https://127.0.0.1", "HTTPS_PROXY=A NO_PROXY=10.0.0.0/8", 8001),
        ];
        for (url, variables, wanted) in cases {
            let (url, variables) = (format!("{url}:{DIRECT}"), variables.replace("=A", "=127.0.0.1:8001"));
            let variables = variables.replace("=B", "=http://127.0.0.1:8002");
            let variables: Vec<_> = variables.split(' ').collect();
            let curl = Launch::new(["curl", "--disable", &url]).behind(&with_proxy_variables(&variables));
            curl.command().output().unwrap();
            let warden = Warden::start_with(&variables, &format!("[[forward]]\nkind = 'elasticsearch'\nurl = '{url}'"));
            wait_until("the daemon's attempt", || forwarder()["error"].is_string());
            drop(warden);
            // A retry may have been under way. Each listener takes its connections in order, so ours comes after it.
            for port in [DIRECT, 8001, 8002] {
                io::read_to_string(TcpStream::connect(("127.0.0.1", port)).unwrap()).unwrap();
                let mut called = called.lock().unwrap();
                let ours = called.iter().rposition(|one| *one == port).unwrap();
                called.remove(ours);
            }
            let ports = std::mem::take(&mut *called.lock().unwrap());
            assert!(ports.len() >= 2 && ports.iter().all(|port| *port == wanted), "{url} {variables:?}: {ports:?}");
        }
    });
}

#[test]
fn a_proxy_gets_its_password_and_no_diagnostic_shows_it() {
    isolated(|| {
        let variable = "HTTP_PROXY=http://Aladdin:open%20sesame@127.0.0.1:3128";
        let collector = Collector::start(Kind::Hec, None);
        let warden = Warden::start_with(&[variable], &section(Kind::Hec, "http"));
        let error = wait_for("the failure", || forwarder()["error"].as_str().map(str::to_owned));
        assert!(error.starts_with("through the proxy http://127.0.0.1:3128,"), "{error}");
        wait_until("the warning", || warden.stderr().contains("through the proxy"));
        let status = procwarden().arg("status").arg("--socket").arg(warden.setup.socket().display()).command().output();
        let status = String::from_utf8(status.unwrap().stdout).unwrap();
        assert!(status.contains("through the proxy"), "{status}");
        let shown = [status, warden.stderr(), health().to_string(), get("/metrics").unwrap()].concat();
        assert!(!shown.contains("sesame") && collector.state().requests == 0, "{shown}");

        let heads = start_proxy(None);
        warden.expect_delivered(|| collector.stored());
        let head = heads.lock().unwrap()[0].clone();
        assert!(head.starts_with(&format!("CONNECT {ADDRESS} ")) && !head.contains(TOKEN), "{head}");
        // RFC 7617's example.
        assert!(head.contains("Proxy-Authorization: Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="), "{head}");
    });
}

#[test]
fn a_variable_that_cannot_be_used_stops_delivery_but_not_reaping_unless_the_key_overrides_it() {
    isolated(|| {
        let variables = ["ALL_PROXY=socks5://me:sesame@127.0.0.1:3128", "NO_PROXY=other.test"];
        let (collector, heads) = (Collector::start(Kind::Hec, None), start_proxy(None));
        let config = |line: &str| format!("{}{line}", section(Kind::Hec, "http"));
        let error = Warden::refusal(&variables, &config("proxy = 'http://me:sesame@127.0.0.1:3128'"));
        assert!(error.contains("no credentials") && !error.contains("sesame"), "{error}");

        let warden = Warden::start_with(&variables, &config(""));
        warden.reap();
        wait_until("the forwarder to name the variable", || warden.status(&[]).contains("ALL_PROXY"));
        assert!(!(warden.status(&[]) + &warden.stderr()).contains("sesame"));
        drop(warden);
        assert_eq!(collector.state().requests, 0);

        Warden::start_with(&variables, &config("proxy = 'none'")).expect_delivered(|| collector.stored());
        assert!(heads.lock().unwrap().is_empty());

        let warden = Warden::start_with(&["NO_PROXY=*"], &config("proxy = 'http://127.0.0.1:3128'"));
        warden.expect_delivered(|| collector.stored());
        assert!(!heads.lock().unwrap().is_empty());
    });
}

#[test]
fn through_an_https_proxy_the_pin_is_for_the_collector_and_the_systems_authorities_for_the_proxy() {
    isolated(|| {
        let (stock, proxys) = (Certificates::like_splunks("rsa:2048"), Certificates::for_loopback());
        let (collector, heads) = (Collector::start(Kind::Hec, Some(&proxys)), start_proxy(Some(&proxys)));
        let start = |trusted: &Certificates| {
            let variables = ["HTTPS_PROXY=https://127.0.0.1:3128", &format!("SSL_CERT_FILE={}", trusted.authority)];
            Warden::start_with(
                &variables,
                &format!("{}fingerprint = '{}'", section(Kind::Hec, "https"), stock.fingerprint()),
            )
        };
        let expect_error = |words| wait_until(words, || forwarder()["error"].to_string().contains(words));

        let warden = start(&stock);
        expect_error("invalid peer certificate: UnknownIssuer");
        assert!(heads.lock().unwrap().is_empty());
        drop(warden);

        let warden = start(&proxys);
        expect_error("not one that `fingerprint` names");
        assert_eq!(collector.state().requests, 0);
        collector.state().tls = Some(stock.server(ALL_VERSIONS));
        warden.expect_delivered(|| collector.stored());
    });
}
