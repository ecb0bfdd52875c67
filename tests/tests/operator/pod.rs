//! The daemon as the DaemonSet runs it: among the host's processes, but with a container's view of the cgroups.

use std::fs;

use procwarden_tests::{Browser, Cgroup, Daemon, Event, Puppet, Running, Setup, isolated};

/// Makes the namespace of the host's init one that the daemon may not enter, nor its files read.
const WITHOUT_PRIVILEGES: [&str; 2] = ["setpriv", "--bounding-set=-sys_admin,-sys_ptrace"];

/// Two pods: the daemon's has room for 500 tasks. The other has room for 20, though its container would take 100.
fn zombie_finding(setup: impl Fn(&Cgroup) -> Setup) -> Event {
    let (own, pod) = (Cgroup::with_pid_limit(500), Cgroup::with_pid_limit(20));
    let container = pod.child_with_pid_limit("container", 100);
    let daemon = setup(&own).checking_often(&["zombie_after = '200ms'"]).start();
    let mut parent = Puppet::start("server");
    container.add(parent.pid);
    parent.spawn(Puppet::launch("quitter").arg("exit").arg(0).arg(0));
    daemon.about("zombie-found", parent.pid)
}

#[test]
fn the_pid_limit_is_that_of_the_subjects_pod_with_or_without_a_cgroup_namespace() {
    isolated(|| {
        for namespaces in ["--cgroup", ""] {
            let found = zombie_finding(|own| Daemon::setup().behind(&own.as_container(namespaces)));
            assert_eq!(found["procwarden.pid_headroom"], 18, "{namespaces}");
        }
    });
}

fn confined(own: &Cgroup, namespaces: &str) -> Setup {
    Daemon::setup().behind(&[&own.as_container(namespaces)[..], &WITHOUT_PRIVILEGES].concat())
}

#[test]
fn no_pid_limit_is_given_where_the_subjects_cgroups_are_out_of_sight() {
    isolated(|| {
        for namespaces in ["--cgroup", ""] {
            let found = zombie_finding(|own| confined(own, namespaces));
            assert!(found["procwarden.pid_headroom"].is_null(), "{namespaces}: {found:?}");
        }
    });
}

fn script_in(cgroup: &Cgroup) -> Puppet {
    let script = Puppet::start("script");
    cgroup.add(script.pid);
    script
}

/// As the host sees it.
fn path_of(cgroup: &Cgroup) -> String {
    let memberships = fs::read_to_string(format!("/proc/{}/cgroup", script_in(cgroup).pid)).unwrap();
    memberships.lines().find_map(|line| line.strip_prefix("0::")).unwrap().to_owned()
}

fn dry_scope(cgroup: &Cgroup) -> String {
    format!("[[scope]]\nname = 'watched'\ncgroups = ['{}']\ndry_run = true", path_of(cgroup))
}

fn orphan_in(cgroup: &Cgroup) -> Running {
    let mut owner = script_in(cgroup);
    let browser = owner.open(&Browser::new());
    owner.kill();
    browser
}

#[test]
fn scopes_and_events_have_the_hosts_paths_of_cgroups() {
    isolated(|| {
        let [own, dry, other] = [(); 3].map(|()| Cgroup::without_limit());
        let daemon = Daemon::setup().behind(&own.as_container("--cgroup")).config(&dry_scope(&dry)).start();
        let (watched, enforced) = (orphan_in(&dry), orphan_in(&other));

        assert_eq!(daemon.on_workload("workload-reaped", watched.pid)["procwarden.scope"], "watched");
        assert_eq!(daemon.expect_reaped(&enforced, 7)["procwarden.cgroup"], path_of(&other));
        watched.assert_untouched();
    });
}

#[test]
fn a_browser_is_spared_if_a_scope_needs_a_path_that_the_cgroup_namespace_hides() {
    isolated(|| {
        let [own, dry] = [(); 2].map(|()| Cgroup::without_limit());
        let wrapper = [&own.as_container("--cgroup")[..], &["setpriv", "--bounding-set=-sys_admin"]].concat();
        let daemon = Daemon::setup().behind(&wrapper).config(&dry_scope(&dry)).start();
        let watched = orphan_in(&dry);

        let spared = daemon.on_workload("owner-died", watched.pid);
        assert_eq!(spared["procwarden.rule"], 1);
        spared.evidence("unreadable");
        watched.assert_untouched();
    });
}

#[test]
fn a_browser_in_the_daemons_own_pod_is_spared_only_if_a_scope_needs_the_hidden_path() {
    isolated(|| {
        let own = Cgroup::without_limit();
        let wrapper = [&own.as_container("--cgroup")[..], &["setpriv", "--bounding-set=-sys_admin"]].concat();
        let by_container = "[[scope]]\nname = 'pods'\ncontainers = ['*']\ndry_run = true".to_owned();
        for scope in [dry_scope(&own), by_container] {
            let daemon = Daemon::setup().behind(&wrapper).config(&scope).start();
            let watched = orphan_in(&own);
            assert_eq!(daemon.on_workload("owner-died", watched.pid)["procwarden.rule"], 1);
            watched.assert_untouched();
        }
        let daemon = Daemon::setup().behind(&wrapper).start();
        daemon.expect_reaped(&orphan_in(&own), 7);
    });
}
