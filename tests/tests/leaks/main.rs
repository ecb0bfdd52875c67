//! Real servers, workers and jobs, and the innocents that look like them.

mod exec;
mod innocents;
mod jobs;
mod listing;
mod policy;
mod servers;
mod workers;

use std::io::{Read, Write};
use std::net::TcpStream;

use procwarden_tests::project::{Leak, Project};
use procwarden_tests::{Daemon, Event, Launch, Setup, process, wait_for};

/// The shell of a CI step, whose test opens a browser and hangs.
const HUNG_STEP: &str = "bash -c 'python -m pytest -qs test_hang.py; echo passed'";

fn agent_host() -> Setup {
    Daemon::setup().flags(&["--preset", "agent-host"])
}

/// Waits until it is logged as reaped under its rule, and is gone with its launchers and descendants.
#[track_caller]
fn expect_reaped(daemon: &Daemon, leak: &Leak) -> Event {
    let reaped = daemon.on_workload("workload-reaped", leak.main);
    assert_eq!((reaped.rule(), reaped.text("procwarden.workload.class")), (leak.rule, leak.class), "{reaped:?}");
    assert!(daemon.victims(leak.main).contains(&leak.main));
    assert!(!daemon.subjects("workload-abandoned").contains(&leak.main));
    process::wait_gone(&[leak.main]);
    leak.project.wait_all_gone();
    reaped
}

#[track_caller]
fn expect_flagged(daemon: &Daemon, leak: &Leak) -> Event {
    let flagged = daemon.about("workload-abandoned", leak.main);
    assert_eq!((flagged.rule(), flagged.text("procwarden.workload.class")), (leak.rule, leak.class), "{flagged:?}");
    flagged
}

#[track_caller]
fn expect_untouched(daemon: &Daemon, pids: &[u32]) {
    daemon.catch_up();
    assert!(!pids.is_empty());
    let signalled = daemon.subjects("process-killed");
    for &pid in pids {
        assert!(process::is_alive(pid) && !signalled.contains(&pid), "pid {pid} was not spared");
    }
}

/// How many processes it has. A pool's resource tracker does not count, since it leaves by itself.
fn size(leak: &Leak) -> usize {
    leak.project.processes().len() - usize::from(leak.class == "worker")
}

/// Kills the owners, and then a guilty server's. That one ignores SIGTERM, so when it is gone two graces have passed.
#[track_caller]
fn kill_owners_and_outlast_the_grace<'a>(daemon: &Daemon, projects: impl IntoIterator<Item = &'a Project>) {
    let guilty = Leak::server("node mcp_client.js node notes_server.js --deaf");
    guilty.wait_until_known(daemon);
    projects.into_iter().for_each(Project::kill_owner);
    guilty.project.kill_owner();
    expect_reaped(daemon, &guilty);
}

#[track_caller]
fn fetch(port: u16) -> String {
    process::run(&Launch::new(["curl", "--silent", "--fail"]).arg(format!("http://127.0.0.1:{port}/@vite/client")))
}

/// The connection that an open page keeps to vite.
fn open_page(port: u16) -> TcpStream {
    let mut page = wait_for("vite to listen", || TcpStream::connect(("127.0.0.1", port)).ok());
    let request = "GET / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
        Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\
        Sec-WebSocket-Protocol: vite-hmr\r\n\r\n";
    page.write_all(request.as_bytes()).unwrap();
    let mut status = [0; 12];
    page.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 101");
    page
}

/// Commands that start ssh-agent, tmux with a program, and pm2 with an app, and one that forks twice.
const DAEMONS: [&str; 4] = [
    "ssh-agent",
    "tmux -S tmux.sock new-session -d 'exec sleep 701'",
    "PM2_DISCRETE_MODE=true pm2 --silent start /bin/sleep --interpreter none -- 702",
    "python daemonize.py sleep 703",
];

/// The processes that [`DAEMONS`] leave.
#[track_caller]
fn daemons(project: &Project) -> Vec<u32> {
    let ssh_agent = wait_for("ssh-agent", || process::find(|pid| process::name(pid) == "ssh-agent").pop());
    let [in_tmux, in_pm2, forked] = ["sleep 701", "sleep 702", "sleep 703"].map(|command| project.find(command));
    vec![ssh_agent, in_tmux, process::parent(in_tmux).unwrap(), in_pm2, process::parent(in_pm2).unwrap(), forked]
}
