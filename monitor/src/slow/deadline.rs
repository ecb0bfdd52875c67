//! How a job marks a read that can hang.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use monitor_core::domain::Text;

use crate::slow::{Running, Shared, State};
use crate::sync::{lock, wait_while};

/// Each hung read holds a thread. With this many of one kind, that user's further reads of the kind are not tried.
const MAX_HUNG_PER_USER: usize = 4;
const MAX_HUNG: usize = 256;

thread_local! {
    /// The job that this thread is running, if it is a worker.
    static JOB: RefCell<Option<(Arc<Shared>, u64)>> = const { RefCell::new(None) };
}

/// One user's resource never stands in the way of another's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Read {
    pub uid: u32,
    pub resource: Resource,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    /// The arguments or the environment of this pid.
    Memory(u32),
    Folder {
        mount_namespace: u64,
        path: String,
    },
    /// That of this uid, which a directory server may have to give.
    UserName(u32),
    // The rest are whole jobs, in case one hangs on anything else.
    Inspection(u32),
    Removal(String),
    /// Of every process, for all the jobs that share it.
    Search,
    Sweep,
    Check,
}

impl Resource {
    /// How long it may go without beginning or ending a read.
    pub(super) fn limit(&self) -> Duration {
        match self {
            Resource::Memory(_) | Resource::Folder { .. } | Resource::UserName(_) => Duration::from_secs(2),
            Resource::Inspection(_) | Resource::Search | Resource::Sweep | Resource::Check => Duration::from_secs(30),
            Resource::Removal(_) => Duration::from_mins(5),
        }
    }

    pub(super) fn is_whole_job(&self) -> bool {
        !matches!(self, Resource::Memory(_) | Resource::Folder { .. } | Resource::UserName(_))
    }

    pub(super) fn pid(&self) -> Option<u32> {
        if let Resource::Memory(pid) | Resource::Inspection(pid) = self { Some(*pid) } else { None }
    }

    pub fn describe(&self) -> Text {
        Text::new(match self {
            Resource::Memory(pid) => format!("the memory of pid {pid}"),
            Resource::Folder { path, .. } => format!("the folder {path}"),
            Resource::Inspection(pid) => format!("the inspection of pid {pid}"),
            Resource::Removal(path) => format!("the removal of {path}"),
            Resource::UserName(uid) => format!("the name of uid {uid}"),
            Resource::Search => "the search of every process".to_owned(),
            Resource::Sweep => "the sweep of /proc".to_owned(),
            Resource::Check => "the periodic check".to_owned(),
        })
    }
}

/// Fails as timed out, without calling `read`, if the resource hangs. A command has no workers, and so no deadline.
///
/// One job of each pool reads a resource at a time, so that a dead mount takes two threads however many want
/// it, and an inspection never waits for a thread of lower priority.
pub fn with_deadline<T>(uid: u32, resource: Resource, read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let Some((shared, serial)) = JOB.with_borrow(Clone::clone) else { return read() };
    let wanted = Read { uid, resource };
    let mut state = wait_while(&shared.read_ended, lock(&shared.state), None, |state| {
        let is_taken = state.running.iter().any(|(other, it)| *other != serial && it.reads.contains(&wanted));
        state.progress(serial).is_some_and(|own| {
            own.waits_for = is_taken.then(|| wanted.resource.clone());
            is_taken
        })
    });
    let is_refused = state.refuses(&wanted);
    match state.progress(serial).filter(|own| !is_refused && !own.job.refused.contains(&wanted)) {
        Some(own) => own.reads.push(wanted.clone()),
        None => return Err(ErrorKind::TimedOut.into()),
    }
    drop(state);

    let result = read();
    let mut state = lock(&shared.state);
    state.hung.remove(&serial);
    if state.running.values().any(|it| it.waits_for.as_ref() == Some(&wanted.resource)) {
        shared.read_ended.notify_all();
    }
    state.progress(serial).ok_or(ErrorKind::TimedOut)?.reads.pop();
    result
}

pub(super) fn enter_job(shared: &Arc<Shared>, serial: u64) {
    JOB.set(Some((Arc::clone(shared), serial)));
}

/// Another thread has taken over this one's job.
pub(super) fn was_left_behind() -> bool {
    JOB.with_borrow(|job| {
        job.as_ref().is_some_and(|(shared, serial)| !lock(&shared.state).running.contains_key(serial))
    })
}

impl State {
    /// Notes that the job is not stalled. None if it was left behind.
    fn progress(&mut self, serial: u64) -> Option<&mut Running> {
        let running = self.running.get_mut(&serial)?;
        running.stalled = None;
        Some(running)
    }

    fn refuses(&self, wanted: &Read) -> bool {
        let is_alike =
            |it: &&Read| it.uid == wanted.uid && discriminant(&it.resource) == discriminant(&wanted.resource);
        self.hung.values().any(|it| it == wanted)
            || self.hung.values().filter(is_alike).count() >= MAX_HUNG_PER_USER
            || (self.hung.len() >= MAX_HUNG && !matches!(wanted.resource, Resource::Sweep | Resource::Check))
    }
}
