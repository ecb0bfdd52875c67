//! Who may do what through the control socket, and what a client cannot do to the daemon.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};

use procwarden_tests::{Browser, Daemon, Order, Puppet, isolated, process, wait_until};

use crate::{Ran, ask, ask_as, assert_has, scene, scene_from};

const ALICE: u32 = 1001;
const BOB: u32 = 1002;

fn exchange(daemon: &Daemon, request: &[u8]) -> String {
    let mut stream = UnixStream::connect(daemon.setup.socket()).unwrap();
    // The daemon may answer and hang up before it has taken everything.
    let _ = stream.write_all(request);
    let mut answer = String::new();
    BufReader::new(stream).read_line(&mut answer).unwrap();
    answer
}

#[test]
fn a_user_may_keep_and_reap_their_own_browser_and_not_another_users() {
    isolated(|| {
        let daemon = Daemon::start();
        let (_, hers) = scene_from(&daemon, Puppet::launch("script").user(ALICE));
        let (_, his) = scene_from(&daemon, Puppet::launch("script").user(BOB));
        let is_kept = |pid: u32| ask(&daemon, &format!("explain {pid} --json")).json()["workload.kept"] == true;
        let id = ask(&daemon, &format!("explain {} --json", hers.pid)).json().text("workload.id").to_owned();

        for target in [hers.pid.to_string(), hers.helpers[0].to_string(), id] {
            for verb in ["reap", "keep", "explain"] {
                assert_has(&ask_as(BOB, &daemon, &format!("{verb} {target}")).error(), &["of yours", "sudo"]);
            }
        }
        assert!(!is_kept(hers.pid));
        ask_as(ALICE, &daemon, &format!("keep {}", hers.pid)).text();
        ask_as(BOB, &daemon, &format!("keep --undo {}", hers.pid)).error();
        assert!(is_kept(hers.pid));

        ask_as(BOB, &daemon, &format!("reap {}", his.pid)).text();
        assert_eq!(daemon.expect_reaped(&his, 15).evidence("requested-by")["uid"], BOB);
        daemon.expect_spared(&hers);
        ask_as(BOB, &daemon, &format!("explain {}", his.pid)).text();
        ask_as(ALICE, &daemon, &format!("explain {}", his.pid)).error();
    });
}

#[test]
fn a_user_may_not_reap_or_keep_a_driver_that_owns_another_users_browser() {
    isolated(|| {
        let daemon = Daemon::start();
        let able_to_switch =
            ["setpriv", "--reuid=1002", "--inh-caps=+setuid,+setgid", "--ambient-caps=+setuid,+setgid"];
        let [(mixed, hers), (plain, his)] = [ALICE, BOB].map(|uid| {
            let (mut driver, planned) =
                (Puppet::start_as(&Puppet::launch("chromedriver").behind(&able_to_switch)), Browser::new());
            driver.spawn(planned.launch().user(uid));
            (driver, planned.running())
        });

        for verb in ["reap", "keep", "keep --undo"] {
            assert_has(&ask_as(BOB, &daemon, &format!("{verb} {}", mixed.pid)).error(), &["another user"]);
        }
        ask_as(BOB, &daemon, &format!("reap {}", plain.pid)).text();
        his.wait_gone();
        daemon.expect_spared(&hers);
        assert!(process::is_alive(mixed.pid));
    });
}

#[test]
fn a_user_sees_only_their_own_processes_findings_and_verdicts() {
    isolated(|| {
        let daemon = Daemon::setup().policy(&["check_every = '100ms'", "zombie_after = '100ms'"]).start();
        let (mut owner, hers) = scene_from(&daemon, Puppet::launch("her-script").user(ALICE));
        ask(&daemon, &format!("reap {}", owner.open(&Browser::new()).pid)).text();
        daemon.about("zombie-found", owner.pid);
        let planned = Browser::new();
        Puppet::start_as(&Puppet::launch("roots-script").arg("--port=7654")).spawn(planned.launch().user(BOB));
        let his = planned.running();

        let tree = ask_as(BOB, &daemon, "tree --all --json").json();
        assert_eq!(tree["workloads"].as_array().unwrap().iter().map(|one| &one["pid"]).collect::<Vec<_>>(), [his.pid]);
        assert!(tree["processes"].as_array().unwrap().iter().all(|process| process["uid"] == BOB), "{tree:?}");
        let explain = format!("explain {} --json", his.pid);
        assert!(ask(&daemon, &explain).text().contains("--port=7654"));
        assert!(!ask_as(BOB, &daemon, &explain).text().contains("--port=7654"));

        let counts = |uid: u32| {
            let status = ask_as(uid, &daemon, "status --json").json();
            let listed = |field: &str| status[field].as_array().unwrap().len() as u64;
            [
                status.number("workloads.owned"),
                status.number("open_findings"),
                listed("findings"),
                listed("recent_verdicts"),
            ]
        };
        assert_eq!([counts(BOB), counts(ALICE), counts(0)], [[1, 0, 0, 0], [1, 1, 1, 1], [2, 1, 1, 1]]);
        hers.assert_untouched();
    });
}

#[test]
fn a_malformed_oversized_or_foreign_request_gets_an_error_that_says_so() {
    isolated(|| {
        let daemon = Daemon::start();
        assert_has(&exchange(&daemon, b"\xff\x1b[2J\n"), &["not a request"]);
        assert_has(&exchange(&daemon, &vec![b'['; 8 << 20]), &["at most 1024 bytes"]);
        assert_has(&exchange(&daemon, b"{\"version\":2,\"command\":\"status\"}\n"), &["restart the daemon"]);
        assert_has(&exchange(&daemon, b"{\"version\":1,\"command\":\"dance\"}\n"), &["does not know"]);
        assert_has(&exchange(&daemon, b"{\"version\":1,\"command\":\"status\"}\r\n"), &["\"healthy\":true"]);
    });
}

#[test]
fn a_user_who_holds_connections_open_locks_out_no_one_else_and_is_soon_dropped() {
    isolated(|| {
        let daemon = Daemon::start();
        let mut hoarder = Puppet::start_as(&Puppet::launch("hoarder").user(BOB));
        let socket = daemon.setup.socket().display().to_string();
        wait_until("the limit to be reached", || {
            for _ in 0..20 {
                hoarder.order(Order::ConnectUnix(socket.clone()));
            }
            ask_as(BOB, &daemon, "status").stderr.contains("too many connections")
        });
        ask_as(ALICE, &daemon, "status").text();
        ask(&daemon, "status").text();
        wait_until("the silent connections to be dropped", || ask_as(BOB, &daemon, "status").code == Some(0));
    });
}

#[test]
fn an_orphan_is_reaped_while_clients_ask_without_pause() {
    isolated(|| {
        let daemon = Daemon::start();
        let (owner, browser) = scene(&daemon);
        let (socket, done) = (daemon.setup.socket(), AtomicBool::new(false));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    while let (false, Ok(mut stream)) = (done.load(Ordering::Relaxed), UnixStream::connect(&socket)) {
                        let _ = stream.write_all(b"{\"version\":1,\"command\":\"processes\"}\n");
                    }
                });
            }
            wait_until("the socket to be full", || ask(&daemon, "status").stderr.contains("too many connections"));
            let daemon = daemon;
            owner.kill();
            daemon.expect_reaped(&browser, 7);
            done.store(true, Ordering::Relaxed);
        });
    });
}

#[test]
fn a_stale_socket_is_replaced_and_a_live_one_or_another_file_is_left_alone() {
    isolated(|| {
        let mut first = Daemon::start();
        let socket = first.setup.socket();
        let second = || {
            let state = Daemon::setup().state_dir();
            let line = format!("run --config /dev/null --state-dir {} --socket {}", state.display(), socket.display());
            Ran::of(&mut crate::command_as(0, &line)).error()
        };
        assert_has(&second(), &["another daemon is listening"]);
        ask(&first, "status").text();

        first.kill();
        assert_has(&ask(&first, "status").error(), &["no daemon is listening"]);
        first = first.setup.start();
        ask(&first, "status").text();
        first.stop();
        assert!(!socket.exists());

        fs::write(&socket, "notes").unwrap();
        assert_has(&second(), &["is not a socket", "--socket"]);
        assert_eq!(fs::read_to_string(&socket).unwrap(), "notes");
    });
}
