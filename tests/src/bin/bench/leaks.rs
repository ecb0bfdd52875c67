//! What it costs to watch for abandoned servers, workers and jobs, and how soon they go.

use std::process::Stdio;
use std::time::Instant;

use procwarden_tests::load::{self, Crowd};
use procwarden_tests::project::Leak;
use procwarden_tests::{Launch, wait_until};

use crate::agent_host;
use crate::cost::idle_percent;
use crate::table::judged;

pub fn pipes() {
    const EACH: usize = 500;
    let daemon = agent_host().start();
    let without = idle_percent(&daemon);
    // This process holds the other end of three pipes for each child.
    load::raise_descriptor_limit();
    let mut crowd = Crowd::default();
    for launch in [Launch::new([load::applet("cat")]), Launch::new([load::applet("sleep")]).arg(1_000_000)] {
        let mut command = launch.command();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        crowd.0.extend((0..EACH).map(|_| command.spawn().unwrap()));
    }
    let with = idle_percent(&daemon);
    crowd.assert_alive();
    daemon.expect_no_findings();
    judged(
        "Idle CPU with 1,000 long-lived processes on pipes, against none",
        &format!("{with:.3}% against {without:.3}% of a core"),
        "under 0.2% more",
        with - without < 0.2,
    );
}

pub fn abandoned() {
    let daemon = agent_host().start();
    let leaks = Leak::one_of_each();
    leaks.iter().for_each(|leak| leak.wait_until_known(&daemon));
    let [server, pool, job] = leaks.each_ref().map(|leak| {
        let began = Instant::now();
        leak.project.kill_owner();
        leak.project.wait_all_gone();
        began.elapsed().as_secs_f64()
    });
    wait_until("every reap to be logged", || daemon.all("workload-reaped").len() == leaks.len());
    judged(
        "SIGKILL of an owner until all is gone: an MCP server under `npx`; a Python pool; an agent's vite",
        &format!("{server:.1} s; {pool:.1} s; {job:.1} s"),
        "at most 15 s",
        server.max(pool).max(job) <= 15.0,
    );
}
