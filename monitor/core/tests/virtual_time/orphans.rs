//! What rules 16 to 18 do over minutes and hours, across restarts, and at their limit.

use std::time::Duration;

use monitor_core::domain::{Detail, LeakClass, ProcessId};
use monitor_core::messages::Request;
use monitor_core::{Inheritance, Input, Policy};

use crate::conduct::Work;
use crate::runner::{MINUTE, Observer, Runner, defaults};
use crate::world::{FAILED, INIT, KILLED, UID, World};

pub const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Reads {
    looked_at: Vec<ProcessId>,
    pub examinations: usize,
}

impl Observer for Reads {
    fn request(&mut self, _: &World, request: &Request) {
        match request {
            Request::Look(requests) => self.looked_at.extend(requests.iter().map(|it| it.id)),
            Request::Examine(_) => self.examinations += 1,
            _ => {}
        }
    }
}

pub fn agent_host() -> Policy {
    let mut policy = defaults();
    policy.default.also_reap = LeakClass::ALL.into();
    policy
}

pub fn running(policy: Policy) -> Runner<Reads> {
    let mut runner = Runner::observed(policy, Reads::default());
    runner.start();
    runner.run_for(MINUTE);
    runner
}

impl Runner<Reads> {
    /// Returns the client and the server.
    fn client_with_server(&mut self) -> (ProcessId, ProcessId) {
        let client = self.world.spawn(INIT, "editor");
        (client, self.server_of(client, "node server.js"))
    }

    fn server_of(&mut self, client: ProcessId, line: &str) -> ProcessId {
        let server = self.world.spawn(client, line);
        let input = self.world.open_pipe(client);
        self.world.give_pipe(server, input, false);
        self.world.conduct(server).awaits = Some(input);
        self.run_for(MINUTE);
        server
    }

    /// Returns the harness and the job, whose shell has exited.
    pub fn harness_with_job(&mut self) -> (ProcessId, ProcessId) {
        let harness = self.world.spawn(INIT, "claude");
        let shell = self.world.spawn(harness, "bash -c vite");
        self.world.task(shell).session = shell.pid;
        let job = self.world.spawn(shell, "node vite.js");
        self.world.listen(job, job.pid as u16);
        self.world.exit(shell, 0);
        self.run_for(MINUTE);
        (harness, job)
    }

    fn flagged_server(&mut self) -> ProcessId {
        let (client, server) = self.client_with_server();
        self.world.exit(client, KILLED);
        self.run_for(MINUTE);
        assert_eq!(self.rules_of("workload-abandoned", server), [16]);
        server
    }

    pub fn restart(&mut self) {
        self.crash();
        self.start();
    }

    fn is_obeyed(&mut self, command: Input) -> bool {
        let refusal = self.give(command).refusal;
        self.run_for(MINUTE);
        refusal.is_none()
    }
}

#[test]
fn a_finding_on_a_pool_stands_while_another_pool_of_the_same_owner_is_in_doubt() {
    let mut runner = running(defaults());
    let owner = runner.world.spawn(INIT, "python3 main.py");
    let mut start_pool = |is_forked: bool| {
        let queue = runner.world.open_pipe(owner);
        [(); 2].map(|()| {
            let worker =
                if is_forked { runner.world.fork(owner) } else { runner.world.spawn(owner, "python3 -c spawn_main") };
            runner.world.give_pipe(worker, queue, false);
            runner.world.conduct(worker).awaits = Some(queue);
            runner.world.conduct(worker).has_no_timer = true;
            worker
        })
    };
    // The forked hold each other's queue, and one of them stays because it listens.
    let [[listener, _], [spawned, _]] = [true, false].map(&mut start_pool);
    runner.world.listen(listener, 8000);
    runner.world.kill(owner, INIT);
    runner.run_for(MINUTE * 10);
    assert_eq!(runner.rules_of("workload-abandoned", spawned), [17]);
    assert_eq!(runner.events_of("finding-cleared", spawned).len(), 0);
}

#[test]
fn what_lost_its_starter_while_the_daemon_was_down_goes_after_the_restart() {
    let mut runner = running(agent_host());
    let ((client, server), (harness, job)) = (runner.client_with_server(), runner.harness_with_job());
    runner.crash();
    runner.world.exit(client, 0);
    runner.world.exit(harness, 0);
    runner.start();
    runner.run_for(SECOND * 4);
    assert_eq!(runner.signalled, []);
    runner.run_for(SECOND * 6);
    assert_eq!(runner.signalled, [server, job]);
}

#[test]
fn a_reload_that_turns_on_also_reap_reaps_what_was_flagged_only_after_a_fresh_grace() {
    let mut runner = running(defaults());
    let [idle, woken] = [(); 2].map(|()| runner.flagged_server());
    runner.run_for(MINUTE * 62);
    runner.reload(agent_host());
    runner.run_for(SECOND * 4);
    assert_eq!(runner.signalled, []);
    runner.world.set_work(woken, Work::Computes);
    runner.run_for(SECOND * 6);
    assert_eq!(runner.signalled, [idle]);
}

#[test]
fn a_damaged_ledger_spares_what_was_running_and_nothing_that_starts_later() {
    let mut runner = running(agent_host());
    let earlier = [runner.client_with_server().0, runner.harness_with_job().0];
    let harness = runner.world.spawn(INIT, "codex");
    runner.world.spawn(harness, "ffmpeg");
    runner.run_for(MINUTE);
    runner.crash();
    runner.start_with(Inheritance { marks_unknown_until: Some(runner.world.now), ..Inheritance::default() });
    runner.run_for(MINUTE);
    let (client, later) = runner.client_with_server();
    // The doubt is in the new ledger.
    runner.restart();
    runner.run_for(MINUTE);
    for starter in earlier.into_iter().chain([harness, client]) {
        runner.world.exit(starter, KILLED);
    }
    runner.run_for(MINUTE * 120);
    assert_eq!(runner.signalled, [later]);
}

#[test]
fn a_process_under_a_second_old_is_never_looked_at() {
    let mut runner = running(agent_host());
    let (harness, _) = runner.harness_with_job();
    runner.observer = Reads::default();
    for _ in 0..50 {
        let command = runner.world.spawn(harness, "git status");
        runner.run_for(Duration::from_millis(990));
        runner.world.exit(command, 0);
    }
    let longer = runner.world.spawn(harness, "git gc");
    runner.run_for(SECOND * 2);
    assert_eq!(runner.observer.looked_at, [longer]);
}

#[test]
fn an_idle_host_is_read_less_and_less_and_not_at_all_for_what_is_known() {
    let mut runner = running(defaults());
    let (client, _) = runner.client_with_server();
    runner.harness_with_job();
    runner.observer = Reads::default();
    runner.run_for(MINUTE * 60);
    assert_eq!((runner.observer.looked_at.len(), runner.observer.examinations), (0, 0));

    // This one might yet begin to wait for its input, and the flagged one to work.
    let child = runner.world.spawn(client, "sleep 1d");
    let input = runner.world.open_pipe(client);
    runner.world.give_pipe(child, input, false);
    runner.flagged_server();
    for (most_looks, most_examinations) in [(70, 40), (7, 13), (4, 13)] {
        runner.run_for(MINUTE * 60);
        let Reads { looked_at, examinations } = std::mem::take(&mut runner.observer);
        assert!(looked_at.len() <= most_looks, "{} looks", looked_at.len());
        assert!(examinations <= most_examinations, "{examinations} examinations");
    }
}

#[test]
fn the_limit_on_one_users_origins_is_logged_and_does_not_stop_browsers_being_tracked() {
    let mut runner = running(defaults());
    runner.world.pid_max = 1 << 20;
    let harness = runner.world.spawn(INIT, "claude");
    for _ in 0..4096 + 10 {
        runner.world.spawn(harness, "sleep 1d");
    }
    runner.run_for(runner.policy.reconcile_every);
    let lost = |detail: &Detail| if let Detail::EventsLost { count, .. } = *detail { count } else { 0 };
    assert_eq!(runner.events.iter().map(|event| lost(&event.detail)).sum::<u64>(), 10);
    assert_eq!(runner.core().ledger().unwrap().origins.len(), 4096);

    let (owner, browser) = runner.script_with_browser();
    runner.world.exit(owner, FAILED);
    runner.run_for(SECOND);
    assert_eq!(runner.signalled, [browser]);
}

#[test]
fn a_flagged_tree_that_an_operator_keeps_outlives_a_restart_and_also_reap_until_that_is_undone() {
    let mut runner = running(defaults());
    let workload = runner.flagged_server();
    assert!(runner.is_obeyed(Input::Keep { workload, keep: true }));
    assert_eq!(runner.core().findings().count(), 0);
    assert!(!runner.is_obeyed(Input::Reap { workload, uid: UID }));
    runner.reload(agent_host());
    runner.restart();
    runner.run_for(MINUTE * 120);
    assert_eq!(runner.signalled, []);

    assert!(runner.is_obeyed(Input::Keep { workload, keep: false }));
    assert_eq!(runner.rules_of("workload-reaped", workload), [16]);
}

#[test]
fn an_operator_reaps_a_flagged_tree_but_not_the_server_of_a_live_client() {
    let mut runner = running(defaults());
    let (flagged, (_, in_use)) = (runner.flagged_server(), runner.client_with_server());
    assert!(!runner.is_obeyed(Input::Reap { workload: in_use, uid: UID }));
    assert!(runner.is_obeyed(Input::Reap { workload: flagged, uid: UID }));
    assert_eq!(runner.signalled, [flagged]);
    assert_eq!(runner.core().findings().count(), 0);
}

#[test]
fn a_server_with_a_child_whose_launch_is_in_doubt_stays_also_after_a_restart() {
    for has_child in [false, true] {
        let mut runner = running(defaults());
        let harness = runner.world.spawn(INIT, "claude");
        let server = runner.server_of(harness, "clangd");
        if has_child {
            let child = runner.world.fork_to_exec(server);
            runner.world.is_full = true;
            runner.world.exec(child, "ffmpeg");
            runner.world.is_full = false;
        }
        runner.run_for(MINUTE);
        runner.world.exit(harness, KILLED);
        runner.run_for(MINUTE);
        runner.policy.default.also_reap = [LeakClass::Server].into();
        runner.restart();
        runner.run_for(MINUTE);
        assert_eq!(runner.signalled.contains(&server), !has_child);
    }
}
