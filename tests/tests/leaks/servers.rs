//! Rule 16: servers whose client has gone.

use procwarden_tests::project::{Leak, Project};
use procwarden_tests::{Signal, isolated, process};

use crate::{agent_host, expect_reaped, expect_untouched};

const NPX: &str = "npx --offline --call 'node notes_server.js'";
const UV: &str = "uv run --no-project --offline python notes_server.py";

fn check_client(client: &str, name: &str) {
    let daemon = agent_host().start();
    let [wanted, node, python] = [NPX, NPX, UV].map(|server| Leak::server(&format!("{client} {server}")));
    wanted.wait_until_known(&daemon);
    node.abandon(&daemon);
    python.abandon(&daemon);
    for (leak, server) in [(&node, "node notes_server.js"), (&python, "python notes_server.py")] {
        let reaped = expect_reaped(&daemon, leak);
        assert_eq!(reaped["procwarden.workload.name"], server);
        let verdict = daemon.on_workload("owner-died", leak.main);
        assert_eq!(verdict["procwarden.owner.pid"], leak.project.owner);
        assert_eq!(verdict["procwarden.owner.program"], name);
    }
    expect_untouched(&daemon, &wanted.project.processes());
}

#[test]
fn mcp_servers_go_with_npx_and_uv_when_the_node_sdks_client_is_killed() {
    isolated(|| check_client("node mcp_client.js", "node mcp_client.js"));
}

/// This SDK gives each server a session of its own.
#[test]
fn mcp_servers_go_with_npx_and_uv_when_the_python_sdks_client_is_killed() {
    isolated(|| check_client("python mcp_client.py", "python mcp_client.py"));
}

#[test]
fn a_server_goes_when_its_client_exits_cleanly_or_ends_only_the_launcher() {
    isolated(|| {
        let daemon = agent_host().start();
        let [wanted, closed, left] = [(); 3].map(|()| Leak::server(&format!("node mcp_client.js {NPX}")));
        for (leak, order) in [(&closed, Signal::SIGHUP), (&left, Signal::SIGUSR2)] {
            leak.wait_until_known(&daemon);
            process::signal(leak.project.owner, order);
        }
        expect_reaped(&daemon, &closed);
        expect_reaped(&daemon, &left);
        expect_untouched(&daemon, &[closed.project.owner, wanted.main]);
        process::signal(wanted.project.owner, Signal::SIGUSR1);
        wanted.project.wait_to_print("no notes");
    });
}

#[test]
fn a_server_that_spins_on_its_broken_pipe_and_ignores_sigterm_is_killed() {
    isolated(|| {
        let daemon = agent_host().start();
        let spinning = Leak::server("node mcp_client.js node notes_server.js --spin --deaf");
        spinning.abandon(&daemon);
        expect_reaped(&daemon, &spinning);
    });
}

#[test]
fn a_language_server_goes_with_its_editor_and_a_vitest_worker_with_its_runner() {
    isolated(|| {
        let daemon = agent_host().start();
        let [editor, runner] = ["node editor.js", "vitest run --globals --no-cache"].map(Project::start);
        // Pyright leaves the working directory.
        let pyright = process::find(|pid| process::parent(pid) == Some(editor.owner))[0];
        let leaks = [(pyright, editor), (runner.find("node (vitest"), runner)];
        let leaks = leaks.map(|(main, project)| Leak { main, project, class: "server", rule: 16 });
        leaks.iter().for_each(|leak| leak.abandon(&daemon));
        let [pyright, _] = leaks.each_ref().map(|leak| expect_reaped(&daemon, leak));
        assert!(pyright.text("procwarden.workload.name").contains("pyright"), "{pyright:?}");
    });
}
