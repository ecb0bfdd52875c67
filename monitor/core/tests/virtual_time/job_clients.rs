//! A job that has had a client stays for `idle_after` from the end of that client's last connection.

use monitor_core::domain::ProcessId;

use crate::orphans::{Reads, SECOND, agent_host, running};
use crate::runner::{MINUTE, Runner, defaults};
use crate::world::{FAILED, INIT};

/// Returns the harness, the wrapper and the job, which listens.
fn wrapped_job(runner: &mut Runner<Reads>, wrapper: &str) -> [ProcessId; 3] {
    let harness = runner.world.spawn(INIT, "claude");
    let wrapper = runner.world.spawn(harness, wrapper);
    let job = runner.world.spawn(wrapper, "node vite.js");
    runner.world.listen(job, 5173);
    [harness, wrapper, job]
}

/// Returns how many examinations there have been.
fn run_until_examined(runner: &mut Runner<Reads>) -> usize {
    let (earlier, began) = (runner.observer.examinations, runner.world.now);
    while runner.observer.examinations == earlier {
        assert!(runner.world.now.since(began) < MINUTE * 6, "it is never examined again");
        runner.run_for(SECOND);
    }
    runner.observer.examinations
}

#[test]
fn a_detached_job_goes_after_idle_after_and_a_restart_does_not_forget_its_client() {
    for restarts in [false, true] {
        let mut runner = running(agent_host());
        let (harness, job) = runner.harness_with_job();
        let viewer = runner.world.spawn(INIT, "viewer");
        runner.world.connect(viewer, job);
        runner.world.exit(harness, 0);
        runner.run_for(MINUTE * 90);
        assert_eq!(runner.rules_of("workload-detached", job), [5]);

        runner.world.hang_up(viewer);
        if restarts {
            runner.restart();
        }
        runner.run_for(MINUTE * 59);
        assert_eq!(runner.signalled, []);
        runner.run_for(MINUTE * 2);
        assert_eq!(runner.rules_of("workload-reaped", job), [18]);
    }
}

#[test]
fn a_call_that_no_examination_has_seen_counts_after_the_end_of_the_jobs_wrapper() {
    for is_called in [false, true] {
        let mut runner = running(defaults());
        let [harness, wrapper, job] = wrapped_job(&mut runner, "npx vite");
        runner.run_for(MINUTE);
        let viewer = runner.world.spawn(INIT, "viewer");
        runner.world.exit(harness, 0);
        runner.run_for(MINUTE * 30);
        let examinations = run_until_examined(&mut runner);
        if is_called {
            runner.world.connect(viewer, job);
            runner.world.hang_up(viewer);
        }
        runner.run_for(MINUTE * 2);
        assert_eq!(runner.observer.examinations, examinations);

        runner.world.exit(wrapper, FAILED);
        runner.reload(agent_host());
        runner.run_for(MINUTE * 59);
        assert_eq!(runner.signalled.is_empty(), is_called);
        runner.run_for(MINUTE * 2);
        assert_eq!(runner.rules_of("workload-reaped", job), [18]);
    }
}

#[test]
fn a_client_counts_although_the_job_was_spared_for_another_reason_while_it_had_it() {
    for (has_client, ends_wrapper) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut runner = running(agent_host());
        let [harness, wrapper, job] = wrapped_job(&mut runner, "sh -c it");
        let protected = runner.world.spawn(wrapper, "precious");
        runner.run_for(MINUTE);
        let viewer = runner.world.spawn(INIT, "viewer");
        if has_client {
            runner.world.connect(viewer, job);
        }
        runner.world.exit(harness, 0);
        runner.run_for(MINUTE * 90);
        let examinations = run_until_examined(&mut runner);
        runner.run_for(MINUTE * 4);
        assert_eq!(runner.observer.examinations, examinations);

        runner.world.hang_up(viewer);
        runner.world.exit(if ends_wrapper { wrapper } else { protected }, FAILED);
        runner.run_for(MINUTE * 59);
        assert_eq!(runner.signalled.is_empty(), has_client, "its wrapper ends: {ends_wrapper}");
        runner.run_for(MINUTE * 4);
        assert!(runner.signalled.contains(&job));
    }
}

#[test]
fn a_connection_between_two_examinations_counts_until_the_second() {
    for ends_wrapper in [false, true] {
        let mut runner = running(agent_host());
        let [harness, wrapper, job] = wrapped_job(&mut runner, "sh -c it");
        let protected = runner.world.spawn(wrapper, "precious");
        let viewer = runner.world.spawn(INIT, "viewer");
        runner.run_for(MINUTE);
        runner.world.exit(harness, 0);
        runner.run_for(MINUTE * 90);
        let examinations = run_until_examined(&mut runner);
        runner.world.connect(viewer, job);
        runner.run_for(MINUTE * 4);
        runner.world.hang_up(viewer);
        assert_eq!(runner.observer.examinations, examinations);

        runner.world.exit(if ends_wrapper { wrapper } else { protected }, FAILED);
        runner.run_for(MINUTE * 59);
        assert_eq!(runner.signalled, [], "its wrapper ends: {ends_wrapper}");
        runner.run_for(MINUTE * 4);
        assert!(runner.signalled.contains(&job));
    }
}

#[test]
fn an_old_connection_that_closes_in_the_grace_counts_unless_only_the_harnesss_own_have_called() {
    for (is_outsider, ends_wrapper) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut runner = running(agent_host());
        let [harness, wrapper, job] = wrapped_job(&mut runner, "sh -c it");
        let viewer = runner.world.spawn(if is_outsider { INIT } else { harness }, "precious");
        runner.run_for(MINUTE);
        runner.world.connect(viewer, job);
        runner.run_for(MINUTE * 10);
        runner.world.exit(harness, 0);
        runner.run_for(SECOND * 3);
        if ends_wrapper {
            runner.world.exit(wrapper, FAILED);
            runner.run_for(SECOND * 4);
        }
        runner.world.exit(viewer, 0);
        runner.run_for(MINUTE);
        assert_eq!(runner.signalled.contains(&job), !is_outsider, "its wrapper ends: {ends_wrapper}");
        runner.run_for(MINUTE * 58);
        assert_eq!(runner.signalled.contains(&job), !is_outsider);
        runner.run_for(MINUTE * 2);
        assert!(runner.signalled.contains(&job));
    }
}
