//! Events for the tests, and for the examples in docs/events.md.

use std::sync::Arc;

use monitor_core::domain::*;

const OWNER: ProcessId = ProcessId { pid: 4100, start_ticks: 900_000 };
const BROWSER: ProcessId = ProcessId { pid: 4112, start_ticks: 900_150 };
const PROFILE: &str = "/tmp/puppeteer_dev_chrome_profile-a1B2c3";

pub fn bare(detail: Detail, message: &str) -> Event {
    let (at, message) = (Moment(9_060_000_000_000), Text::new(message));
    Event { at, detail, message, subject: None, workload: None, verdict: None, scope: None, dry_run: false }
}

/// A finding that can be told from others by its message.
pub fn numbered(number: usize) -> Event {
    bare(Detail::WorkloadSuspected {}, &number.to_string())
}

pub fn subject(id: ProcessId, creator: ProcessId, line: &str) -> Subject {
    let words = || line.split(' ').map(str::as_bytes);
    let command = Arc::new(Command::new(words().next().unwrap(), words(), false));
    Subject {
        id,
        parent_pid: creator.pid,
        creator: Some(creator),
        uid: 1000,
        command,
        cgroup_id: None,
        placement: None,
    }
}

fn owner() -> Subject {
    subject(OWNER, ProcessId { pid: 980, start_ticks: 1200 }, "/usr/bin/node scrape.js --token=abc")
}

fn browser() -> Subject {
    subject(BROWSER, OWNER, "/usr/lib/chromium/chromium --headless --remote-debugging-port=9222")
}

fn party(subject: &Subject) -> Party {
    Party { program: Text::new("node scrape.js"), user: Text::new("alice"), ..subject.party() }
}

fn about(subject: Subject, detail: Detail, message: &str) -> Event {
    Event { subject: Some(subject), ..bare(detail, message) }
}

fn abandoned_job() -> Event {
    let (name, harness) = (Text::new("vite"), Text::new("claude"));
    let owner = Party { program: harness.clone(), ..party(&subject(OWNER, OWNER, "/usr/bin/claude")) };
    let death = Death { process: owner.clone(), is_wrapper: false, ending: Ending::Exited { code: 0 } };
    let (kind, class) = (WorkloadKind::Other, Some(LeakClass::Job));
    let facts = WorkloadFacts {
        id: BROWSER,
        name,
        kind,
        class,
        owner: Some(owner),
        death: Some(death),
        profile: None,
        scope: None,
        dry_run: false,
    };
    let (ports, gpus) = ([5173].into(), [Text::new("/dev/nvidia0")].into());
    let detail = Detail::WorkloadAbandoned { processes: 3, memory_bytes: 88_080_384, ports, gpus };
    let event =
        about(subject(BROWSER, OWNER, "/usr/bin/node node_modules/.bin/vite"), detail, "vite (pid 4112) is abandoned");
    judged(
        Event { workload: Some(facts), scope: Some(Text::new("agents")), ..event },
        Rule::Job,
        Evidence::StartedByHarness { name: harness },
    )
}

fn on_workload(detail: Detail, message: &str) -> Event {
    let workload = WorkloadFacts {
        id: BROWSER,
        name: Text::new("chromium"),
        kind: WorkloadKind::Browser,
        class: None,
        owner: Some(party(&owner())),
        death: None,
        profile: Some(Text::new(PROFILE)),
        scope: None,
        dry_run: false,
    };
    Event { workload: Some(workload), ..about(browser(), detail, message) }
}

fn judged(event: Event, rule: Rule, evidence: Evidence) -> Event {
    Event { verdict: Some(Verdict { rule, evidence: vec![evidence] }), ..event }
}

fn after_death(ending: Ending, rule: Rule, mut event: Event) -> Event {
    event.workload.as_mut().unwrap().death = Some(Death { process: party(&owner()), is_wrapper: false, ending });
    judged(event, rule, Evidence::NoClient)
}

/// One event of each action.
pub fn all() -> Vec<Event> {
    let oom = Ending::Signalled { signal: 9, culprit: Culprit::OomKiller };
    let crash = Ending::Signalled { signal: 11, culprit: Culprit::Fault };
    let clean = Ending::Exited { code: 0 };
    let orphaned = |detail, message| after_death(oom.clone(), Rule::OwnerDied, on_workload(detail, message));
    let peer = DeadPeer { workload: BROWSER, name: Text::new("chromium"), port: 9222, ending: Some(crash.clone()) };
    let zombies = Detail::ZombieFound {
        count: 12,
        programs: vec![Text::new("chromium")],
        pid_headroom: Some(4012),
        advice: Text::new("make it wait for its children"),
    };
    let reaped = Detail::WorkloadReaped {
        processes: 12,
        memory_bytes: 161_480_704,
        reaction_us: Some(410),
        unkillable: Vec::new(),
        was_closing: false,
    };
    vec![
        bare(
            Detail::MonitorStarted { source: Source::Ebpf, degraded: false, degraded_because: None, processes: 214 },
            "watching 214 processes",
        ),
        bare(Detail::MonitorStopped {}, "stopped"),
        bare(
            Detail::EventsLost { count: 37, stage: LossStage::Forwarder, forwarder: Some(Text::new("syslog")) },
            "events that could not be written to the log: 37",
        ),
        bare(Detail::ReadTimedOut { what: Text::new("the folder /mnt/nfs") }, "the folder /mnt/nfs does not answer"),
        on_workload(
            Detail::GaveUp { because: Obstacle::RemovalFailed, count: 1 },
            "gave up on removing its profile: pid 4300 uses it",
        ),
        Event {
            subject: Some(owner()),
            ..orphaned(Detail::OwnerDied {}, "node scrape.js (pid 4100, alice) was killed by the OOM killer")
        },
        orphaned(
            Detail::ProcessKilled { signal: Text::new("SIGKILL"), age_ms: 58_500, memory_bytes: 48_234_496 },
            "killed chromium (pid 4112)",
        ),
        orphaned(
            reaped,
            "reaped chromium (pid 4112): its owner node scrape.js (pid 4100, alice) was killed by the OOM killer",
        ),
        after_death(
            clean.clone(),
            Rule::CleanExit,
            on_workload(Detail::WorkloadDetached {}, "spared chromium (pid 4112): its owner exited with status 0"),
        ),
        judged(
            on_workload(Detail::WorkloadSuspected {}, "chromium (pid 4112) looks orphaned"),
            Rule::Suspected,
            Evidence::AdoptedBy { name: Text::new("systemd") },
        ),
        abandoned_job(),
        judged(
            on_workload(
                Detail::WorkloadIdle {
                    idle_ms: 3_600_000,
                    processes: 12,
                    memory_bytes: Some(161_480_704),
                    executable_replaced: false,
                },
                "chromium (pid 4112) is idle",
            ),
            Rule::Idle,
            Evidence::IdleFor { seconds: 3600 },
        ),
        on_workload(
            Detail::ProfileRemoved { path: Text::new(PROFILE), bytes: 2_142_208, inodes: 187 },
            "removed the profile of chromium (pid 4112)",
        ),
        on_workload(Detail::BrowserCrashed { ending: crash }, "chromium (pid 4112) crashed with SIGSEGV"),
        on_workload(
            Detail::BrowserWedged { symptom: Symptom::Stopped, executable_replaced: false },
            "chromium (pid 4112) is stopped",
        ),
        about(
            owner(),
            Detail::CrashLoop { count: 5 },
            "the browsers of node scrape.js (pid 4100, alice) keep crashing",
        ),
        about(
            owner(),
            Detail::ReconnectLoop { count: 40, peer: peer.clone() },
            "node scrape.js (pid 4100, alice) keeps calling a dead browser",
        ),
        about(owner(), zombies, "node scrape.js (pid 4100, alice) has 12 zombies"),
        about(
            owner(),
            Detail::CloseWaitFound { count: 3, descriptor_headroom: Some(998), peers: vec![peer] },
            "node scrape.js (pid 4100, alice) holds 3 sockets in CLOSE_WAIT",
        ),
        about(owner(), Detail::FindingCleared { finding: "zombie-found", count: Some(12) }, "the zombies are gone"),
        on_workload(Detail::WorkloadStarted {}, "chromium (pid 4112) started"),
        on_workload(Detail::WorkloadEnded { ending: clean.clone(), age_ms: 58_500 }, "chromium (pid 4112) ended"),
        about(owner(), Detail::Fork {}, ""),
        about(owner(), Detail::Exec {}, ""),
        about(owner(), Detail::End { ending: clean }, ""),
    ]
}

pub fn one(action: &str) -> Event {
    all().into_iter().find(|event| event.detail.action() == action).unwrap()
}

/// [`all`], and the same again as dry runs with every optional part there.
pub fn exhaustive() -> Vec<Event> {
    let placement = Arc::new(Placement {
        cgroup: Text::new("/kubepods.slice/a.scope"),
        unit: Some(Text::new("a.scope")),
        container_id: Some(Text::new("c".repeat(64))),
        pod_uid: Some(Text::new("0b9c5f0e-6d55-4b0a-9f53-3c1d2e4f5a6b")),
        is_partial: false,
    });
    let murder = Ending::Signalled { signal: 9, culprit: Culprit::Process(party(&browser())) };
    let evidence = vec![
        Evidence::Client { pid: Some(1), channel: Text::new("port 9222") },
        Evidence::Unreadable { what: Text::new("its sockets") },
        Evidence::LeftThrough { means: Text::new("nohup") },
        Evidence::LauncherEnded { pid: 1, ending: murder.clone() },
        Evidence::BoundToDeadDaemon { session: 1 },
        Evidence::RequestedBy { uid: 0 },
    ];
    let mut events = all();
    events.push(about(owner(), Detail::End { ending: murder }, ""));
    for mut event in events.clone() {
        event.dry_run = true;
        if let Some(subject) = &mut event.subject {
            (subject.placement, subject.cgroup_id, subject.creator) = (Some(placement.clone()), Some(7), None);
        }
        if let Some(verdict) = &mut event.verdict {
            verdict.evidence = evidence.clone();
        }
        events.push(event);
    }
    events
}

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(60);
    while !holds() {
        assert!(std::time::Instant::now() < deadline, "gave up waiting");
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}
