//! What `procwarden exec` can learn without probes while its command runs.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use monitor_core::catalogue::{Classifier, Program, Role};
use monitor_core::domain::{Descent, JobOrigin, Moment, Party, ProcessId, Traces, Verdict};
use monitor_core::{Detacher, Policy, Step};
use nix::unistd::Pid;
use rustix::fs::inotify::{self, CreateFlags, Reader, WatchFlags};

use crate::clock;
use crate::commands::exec::supervise::has_children;
use crate::observe::family::Family;
use crate::observe::process::own_id_in_procfs;
use crate::observe::{look, sweep};

const LAST_FORKS: Duration = Duration::from_millis(400);
const MAX_STARTS: usize = 65_536;

pub struct Observer {
    classifier: Arc<Classifier>,
    command: Party,
    baseline: Traces,
    /// The command is a person's shell, whose background jobs are left on purpose.
    is_prompt: bool,
    family: Family,
    ran_a_harness: bool,
    given_sessions: BTreeSet<u32>,
    /// None if they cannot be followed.
    detachers: Option<DetacherStarts>,
}

/// Each open of `nohup` or `setsid`, by anyone. Node.js and Chromium leave no other trace of the first.
struct DetacherStarts {
    inotify: OwnedFd,
    watches: Vec<(i32, Detacher)>,
    seen: Vec<(Detacher, Moment)>,
}

impl Observer {
    pub fn new(policy: &Policy, words: &[OsString]) -> Result<Observer> {
        let args: Vec<_> = words.iter().flat_map(|word| word.as_encoded_bytes().iter().copied().chain([0])).collect();
        let program = Program { executable: words[0].as_encoded_bytes(), args: &args, args_cut: false };
        let (own, catalogue) = (own_id_in_procfs()?, policy.catalogue());
        Ok(Observer {
            classifier: Arc::clone(&policy.classifier),
            command: Party { program: catalogue.known_as(program), ..Party::new(own, &program.redact()) },
            baseline: look::traces_of(own)?,
            is_prompt: io::stdin().is_terminal()
                && policy.classifier.classify(program, &[]).role == Role::InteractiveShell,
            family: Family::default(),
            ran_a_harness: catalogue.is_harness(program),
            given_sessions: BTreeSet::new(),
            detachers: watch_detachers(),
        })
    }

    pub fn news(&self) -> Option<BorrowedFd<'_>> {
        self.detachers.as_ref().map(|it| it.inotify.as_fd())
    }

    pub fn take_news(&mut self) {
        let Some(DetacherStarts { inotify, watches, seen }) = &mut self.detachers else { return };
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut reader = Reader::new(inotify.as_fd(), &mut buffer);
        while let Ok(event) = reader.next() {
            seen.extend(
                watches.iter().filter(|(watch, _)| *watch == event.wd()).map(|(_, which)| (*which, clock::now())),
            );
        }
        self.detachers.take_if(|it| it.seen.len() > MAX_STARTS);
    }

    /// The last line of a script can be `nohup server &`, whose fork gets to run only after the script has ended.
    pub fn follow_last_forks(&mut self) {
        let until = Instant::now() + LAST_FORKS;
        while Instant::now() < until && has_children() {
            sleep(Duration::from_millis(5));
            self.take_news();
        }
    }

    /// Notes the sessions that a harness has made for its own children. What is missed here is spared.
    pub fn observe(&mut self) {
        let family = self.family.read().unwrap_or_default();
        let is_harness = |pid: &u32| {
            let invocation = sweep::sight(*pid, &self.classifier).ok().flatten().and_then(|it| it.invocation);
            *pid != std::process::id()
                && invocation.is_some_and(|it| self.classifier.catalogue.is_harness(it.program()))
        };
        let parents: BTreeSet<_> =
            family.values().map(|it| it.ppid as u32).filter(|pid| family.contains_key(pid)).collect();
        let harnesses: BTreeSet<_> = family
            .keys()
            .filter(|pid| !self.ran_a_harness || parents.contains(pid))
            .copied()
            .filter(is_harness)
            .collect();
        self.ran_a_harness |= !harnesses.is_empty();
        let sessions: BTreeSet<_> = family.values().map(|it| it.session as u32).collect();
        // Once a session is empty, its number can be another's.
        self.given_sessions.retain(|session| sessions.contains(session));
        let leaders = family.values().filter(|it| it.session == it.pid && harnesses.contains(&(it.ppid as u32)));
        self.given_sessions.extend(leaders.map(|it| it.pid as u32));
    }

    pub fn into_step(self, command: Pid) -> Step {
        // No live process has this id.
        let id = ProcessId { pid: command.as_raw() as u32, start_ticks: 0 };
        let starters = vec![Party { id, pid: id.pid, ..self.command }];
        let descent = Descent {
            starters,
            spared_by: self.is_prompt.then(|| Verdict::left_through("an interactive shell")),
            unseen: true,
            baseline: self.baseline,
        };
        Step {
            job: JobOrigin {
                descent,
                given_sessions: self.given_sessions.into_iter().collect(),
                ..JobOrigin::default()
            },
            ran_a_harness: self.ran_a_harness,
            detacher_starts: self.detachers.map(|it| it.seen),
        }
    }
}

fn watch_detachers() -> Option<DetacherStarts> {
    let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
    let mut watches = Vec::new();
    for folder in env::split_paths(&env::var_os("PATH").unwrap_or_default()).chain(["/usr/bin".into()]) {
        for (name, which) in [("nohup", Detacher::Nohup), ("setsid", Detacher::Setsid)] {
            if folder.join(name).is_file() {
                watches.push((inotify::add_watch(&inotify, folder.join(name), WatchFlags::OPEN).ok()?, which));
            }
        }
    }
    Some(DetacherStarts { inotify, watches, seen: Vec::new() })
}
