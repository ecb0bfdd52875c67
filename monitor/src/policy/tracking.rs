//! Forks, execs, signals and exits, as they change the process table.

use std::sync::Arc;

use crate::model::identity::{Moment, ProcessId};
use crate::model::image::Image;
use crate::model::observation::{Context, Sender};
use crate::model::role::Role;
use crate::model::table::Process;
use crate::policy::{Action, Warden};
use crate::report::event::{Detail, Event};
use crate::report::redact::{Command, Text};
use crate::report::verdict::{Culprit, Ending};

pub const SIGKILL: u8 = libc::SIGKILL as u8;
const FAULTS: [i32; 7] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGTRAP, libc::SIGSYS];

impl Warden {
    pub(super) fn forked(&mut self, at: Moment, child: ProcessId, creator: Option<ProcessId>, context: Context) {
        match self.table.live_with_pid(child.pid) {
            // A sweep got there first, and may have seen it after an exec that the probes will report next.
            Some(known) if known == child && self.table.get(known).is_some_and(|it| !it.seen_born) => {
                return;
            }
            Some(stale) => self.exited(at, stale, None, None),
            None => {}
        }
        if let Some(creator) = creator {
            self.meet(at, creator, None, Context { parent_pid: 0, ..context });
        }
        let mut process = Process::new(creator, context, at);
        (process.seen_born, process.touched) = (true, at);
        let mut workload = None;
        if let Some(creator) = creator.and_then(|id| self.table.get(id)) {
            (process.image, process.has_left, workload) = (creator.image.clone(), creator.has_left, creator.workload);
            let is_subshell = creator.seen_born && !creator.has_executed && creator.role() == Role::Wrapper;
            process.forked_by_command_string =
                is_subshell || creator.image.as_ref().is_some_and(|image| image.runs_command_string);
        }
        if !self.admit(child, process) {
            return;
        }
        if let Some(workload) = workload {
            self.join(child, workload);
        }
        self.log_process(at, child, Detail::Fork {});
    }

    /// Makes room for a process that was born before the probes were attached, or whose fork was lost.
    fn meet(&mut self, at: Moment, id: ProcessId, parent: Option<ProcessId>, context: Context) {
        if self.table.get(id).is_none() {
            if let Some(stale) = self.table.live_with_pid(id.pid) {
                self.exited(at, stale, None, None);
            }
            self.admit(id, Process { touched: at, ..Process::new(parent, context, id.started()) });
        }
    }

    pub(super) fn executed(
        &mut self,
        at: Moment,
        id: ProcessId,
        parent: Option<ProcessId>,
        context: Context,
        image: Arc<Image>,
    ) {
        if let Some(parent) = parent.filter(|_| self.table.get(id).is_none()) {
            self.meet(at, parent, None, Context { parent_pid: 0, ..context });
        }
        self.meet(at, id, parent, context);
        let last_loss = self.sight.last_loss;
        let Some(process) = self.table.get_mut(id).filter(|process| !process.exited) else { return };
        process.torn |= last_loss.is_some_and(|loss| loss >= process.running_since);
        (process.context, process.touched) = (context, at);
        process.execute(image, at);
        self.changed_program(id);
        self.recognise(id, None);
    }

    pub(super) fn signalled(&mut self, at: Moment, target: ProcessId, signal: u8, sender: Sender, fatal: bool) {
        let culprit = match sender {
            Sender::Process(id) if id == self.mode.own => Culprit::Procwarden,
            Sender::Process(id) => Culprit::Process(self.table.party(id)),
            Sender::Kernel => Culprit::Kernel,
            Sender::OutsideScope => Culprit::OutsideScope,
        };
        let Some(process) = self.table.get_mut(target) else { return };
        // A handler often cleans up and then raises the signal again. The first sender is the one to name.
        let is_echo = matches!(sender, Sender::Process(id) if id == target)
            && process.last_signal.as_deref().is_some_and(|(earlier, _)| *earlier == signal);
        if !is_echo {
            process.last_signal = Some(Box::new((signal, culprit)));
        }
        // Only SIGKILL is certain enough to act on before the exit. After the kernel's own, the next record says
        // whether it was the OOM killer's.
        if fatal && signal == SIGKILL && !matches!(sender, Sender::Kernel) {
            let ending = ending_of(process, Some(signal.into()));
            self.doomed(at, target, ending);
        }
    }

    pub(super) fn oom_killed(&mut self, at: Moment, id: ProcessId) {
        self.doomed(at, id, Ending::Signalled { signal: SIGKILL, culprit: Culprit::OomKiller });
    }

    /// The end of a process is certain, though it may hold its descriptors for a while yet.
    fn doomed(&mut self, at: Moment, id: ProcessId, ending: Ending) {
        let Some(process) = self.table.get_mut(id).filter(|process| process.end.is_none()) else {
            return;
        };
        process.end = Some(Box::new((at, ending.clone())));
        if process.watched {
            self.main_ended(id, &ending);
            self.excuse_crashes(id, &ending);
            self.review_dependants(id);
        }
    }

    pub(super) fn exited(&mut self, at: Moment, id: ProcessId, status: Option<u16>, context: Option<Context>) {
        self.sight.note_exit(id);
        let Some(process) = self.table.get_mut(id).filter(|process| !process.exited) else { return };
        process.context = context.unwrap_or(process.context);
        let (ending, watched) = (ending_of(process, status), process.watched);
        self.doomed(at, id, ending);
        if self.settings.log_every_process
            && let Some((_, ending)) = self.table.get(id).and_then(|process| process.end.as_deref())
        {
            self.log_process(at, id, Detail::End { ending: ending.clone() });
        }
        self.leave(id);
        self.forget_client(id);
        self.forget_marks(id);
        self.table.mark_exited(id);
        if watched {
            self.actions.push(Action::Unwatch(id));
            self.end_crash_streak(id);
            self.hasten_litter_of(id);
        }
    }

    pub(super) fn watch(&mut self, id: ProcessId) {
        if let Some(process) = self.table.get_mut(id).filter(|process| !process.exited)
            && !std::mem::replace(&mut process.watched, true)
        {
            self.actions.push(Action::Watch(id));
        }
    }

    pub(super) fn log_exec(&mut self, at: Moment, id: ProcessId, whole: Option<Arc<Command>>) {
        if let Some(Event { subject: Some(subject), .. }) = self.log_process(at, id, Detail::Exec {})
            && let Some(whole) = whole
        {
            subject.command = whole;
        }
    }

    fn log_process(&mut self, at: Moment, id: ProcessId, detail: Detail) -> Option<&mut Event> {
        if !self.settings.log_every_process {
            return None;
        }
        Some(self.events.push_mut(Event {
            at,
            detail,
            message: Text::default(),
            subject: Some(self.table.subject(id)?),
            workload: None,
            verdict: None,
            dry_run: self.settings.dry_run,
        }))
    }
}

/// `status` is as wait(2) gives it.
fn ending_of(process: &Process, status: Option<u16>) -> Ending {
    let Some(status) = status.map(i32::from) else { return Ending::Unseen };
    if libc::WIFEXITED(status) {
        return Ending::Exited { code: libc::WEXITSTATUS(status) as u8 };
    }
    let signal = libc::WTERMSIG(status);
    let culprit = match process.last_signal.as_deref() {
        Some((sent, culprit)) if i32::from(*sent) == signal => culprit.clone(),
        _ if FAULTS.contains(&signal) => Culprit::Fault,
        _ => Culprit::Unknown,
    };
    Ending::Signalled { signal: signal as u8, culprit }
}
