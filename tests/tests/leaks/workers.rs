//! Rule 17: pools whose owner has gone.

use std::fs;

use procwarden_tests::project::{Leak, Project, known_as};
use procwarden_tests::{isolated, process};

use crate::{agent_host, expect_reaped, expect_untouched, kill_owners_and_outlast_the_grace};

#[test]
fn a_pool_goes_by_fork_or_spawn_and_its_tracker_removes_the_shared_memory_and_semaphores() {
    isolated(|| {
        let daemon = agent_host().start();
        let shared = || fs::read_dir("/dev/shm").unwrap().count();
        let wanted = Leak::pool("spawn");
        let of_wanted = shared();
        let pools = ["fork", "spawn"].map(Leak::pool);
        assert!(shared() > 2 * of_wanted);
        let trackers =
            pools.each_ref().map(|pool| pool.project.find("python -c from multiprocessing.resource_tracker"));
        pools.iter().for_each(|pool| pool.abandon(&daemon));
        for (pool, tracker) in pools.iter().zip(trackers) {
            expect_reaped(&daemon, pool);
            assert_eq!(daemon.victims(pool.main).len(), 2);
            assert!(!daemon.subjects("process-killed").contains(&tracker));
        }
        assert_eq!(shared(), of_wanted);
        expect_untouched(&daemon, &wanted.project.processes());
    });
}

#[test]
fn an_orphaned_pool_finishes_the_task_in_hand_before_it_goes() {
    isolated(|| {
        let daemon = agent_host().start();
        let pools =
            ["fork compute", "spawn write", "fork sleep"].map(|how| Project::start(&format!("python pool.py {how}")));
        let members: Vec<u32> = pools.iter().flat_map(Project::processes).collect();
        known_as(&daemon, "worker", pools[2].find("python pool.py"));
        kill_owners_and_outlast_the_grace(&daemon, &pools);
        expect_untouched(&daemon, &members);
        pools.iter().for_each(Project::finish);
        process::wait_gone(&members);
    });
}
