use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use monitor_core::domain::{Detail, LossStage};

use super::*;
use crate::report::samples;

fn metrics() -> Arc<Metrics> {
    Arc::new(Metrics::new(Arc::new(Forwarders::new(Arc::default()))).unwrap())
}

fn serve() -> (Server, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (Server::on(listener, metrics()).unwrap(), address)
}

fn ask(address: SocketAddr, request: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    std::io::read_to_string(stream).unwrap()
}

#[test]
fn events_are_counted_and_a_dry_run_reclaims_nothing() {
    let metrics = metrics();
    for event in samples::all() {
        metrics.count(&event);
        if event.workload.is_some() {
            metrics.count(&Event { dry_run: true, ..event });
        }
    }
    metrics.count(&samples::bare(Detail::EventsLost { count: 4, stage: LossStage::Probes, forwarder: None }, ""));
    metrics.set_gauges(Gauges { workloads_by_state: vec![("owned".into(), 3)], zombies: 5, ..Gauges::default() }, None);
    let page = metrics.render().unwrap();
    for wanted in [
        r#"workloads_reaped_total{rule="owner-died"} 1"#,
        r#"workloads_reaped_total{rule="max-age"} 0"#,
        r#"dry_run_reaps_total{rule="owner-died"} 1"#,
        r#"processes_killed_total{rule="owner-died"} 1"#,
        r#"findings_total{action="zombie-found"} 1"#,
        r#"events_lost_total{stage="probes"} 4"#,
        r#"workloads{state="owned"} 3"#,
        r#"reaction_seconds_bucket{le="0.00025"} 0"#,
        r#"reaction_seconds_bucket{le="0.0005"} 1"#,
        "memory_reclaimed_bytes_total 161480704",
        "disk_reclaimed_bytes_total 2142208",
        "zombies 5",
        "probes_attached 1",
    ] {
        assert!(page.contains(&format!("\nprocwarden_{wanted}\n")), "no {wanted} in {page}");
    }
}

#[test]
fn no_event_makes_a_series_that_was_not_there_from_the_start() {
    let metrics = metrics();
    let scopes = [None, Some(Text::new("agents"))].map(|name| ScopeGauges { name, ..ScopeGauges::default() });
    metrics.set_gauges(Gauges { scopes: scopes.into(), ..Gauges::default() }, None);
    let before = metrics.render().unwrap().lines().count();
    samples::all().iter().for_each(|event| metrics.count(event));
    assert_eq!(metrics.render().unwrap().lines().count(), before);
}

#[test]
fn the_health_route_tells_degraded_from_stalled() {
    let (metrics, now) = (metrics(), Instant::now());
    metrics.set_gauges(Gauges::default(), None);
    assert_eq!(metrics.health_reply(now).status, Condition::Degraded);
    metrics.count(&samples::one("monitor-started"));
    assert_eq!(metrics.health_reply(now).status, Condition::Ok);
    assert_eq!(metrics.health_reply(Instant::now() + STALLED_AFTER * 2).status, Condition::Stalled);
}

#[test]
fn each_request_gets_the_status_that_fits() {
    let (_server, address) = serve();
    for (request, status) in
        [("GET /metrics?a=b", 200), ("GET /healthz", 200), ("GET /", 404), ("POST /metrics", 405), ("\u{1}", 400)]
    {
        let response = ask(address, &format!("{request} HTTP/1.1\r\nHost: a\r\n\r\n"));
        assert!(response.starts_with(&format!("HTTP/1.1 {status} ")), "{request}: {response}");
    }
    assert!(ask(address, "HEAD /metrics HTTP/1.0\r\n\r\n").ends_with("\r\n\r\n"));
    assert!(ask(address, &format!("GET /{}", "a".repeat(8192 - 5))).starts_with("HTTP/1.1 400 "));
}

#[test]
fn idle_connections_make_way_for_a_health_check() {
    let (_server, address) = serve();
    let mut idle: Vec<TcpStream> = (0..40).map(|_| TcpStream::connect(address).unwrap()).collect();
    assert!(ask(address, "GET /healthz HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 200 "));
    for stream in &mut idle[..20] {
        stream.set_nonblocking(true).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
}
