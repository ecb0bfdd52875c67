//! Forks, execs, signals and exits.

use crate::detectors::News;
use crate::messages::{Context, Invocation, Request, Sender};
use crate::prelude::*;
use crate::rules::displays;
use crate::steps::Core;

impl Core {
    pub(super) fn forked(&mut self, at: Moment, child: ProcessId, creator: Option<ProcessId>, context: Context) {
        // A sweep got there first, and may have seen it after an exec that the probes will report next.
        if self.host.tree.get_live(child).is_some_and(|it| !it.seen_born) {
            return;
        }
        self.end_earlier_holder_of(at, child.pid);
        if let Some(creator) = creator {
            self.add_if_unknown(at, creator, None, Context { parent_pid: 0, ..context });
        }
        if self.host.tree.add_fork(at, child, creator, context) {
            if let Some(workload) = creator.and_then(|id| self.host.tree.get(id)?.workload) {
                self.join(child, workload);
            }
            self.log_process(at, child, Detail::Fork {}, None);
            self.review_soon();
        }
    }

    pub(super) fn executed(
        &mut self,
        at: Moment,
        id: ProcessId,
        parent: Option<ProcessId>,
        context: Context,
        invocation: &Invocation,
    ) {
        if let Some(parent) = parent.filter(|_| self.host.tree.get(id).is_none()) {
            self.add_if_unknown(at, parent, None, Context { parent_pid: 0, ..context });
        }
        self.add_if_unknown(at, id, parent, context);
        let mut image = self.host.policy.classifier.classify(invocation.program(), &invocation.environment);
        if let Some(traits) = &mut image.traits {
            traits.has_whole_environment = invocation.environment_is_whole;
        }
        // The tree keeps only the start of a command line, and the log gets all of it.
        let is_shortened = self.host.policy.log_every_process && image.program().args.len() < invocation.args.len();
        if self.host.tree.get_live(id).is_some() {
            self.host.tree.execute(at, id, context, image);
            self.changed_program(id);
            self.recognise(id, None, None);
            self.review_soon();
        }
        self.log_process(at, id, Detail::Exec {}, is_shortened.then(|| invocation.program().redact()));
    }

    pub(super) fn signalled(&mut self, at: Moment, target: ProcessId, signal: u8, sender: Sender, fatal: bool) {
        let culprit = match sender {
            Sender::Process(id) if id == self.host.mode.own => Culprit::Procwarden,
            Sender::Process(id) => Culprit::Process(self.host.tree.party(id)),
            Sender::Kernel => Culprit::Kernel,
            Sender::OutsideScope => Culprit::OutsideScope,
        };
        self.host.tree.note_signal(target, signal, culprit);
        // Only SIGKILL is certain enough to act on before the exit. After the kernel's own, the next record says
        // whether it was the OOM killer's.
        if fatal
            && signal == SIGKILL
            && !matches!(sender, Sender::Kernel)
            && let Some(process) = self.host.tree.get(target)
        {
            self.dying(at, target, process.ending_with(Some(signal.into())));
        }
    }

    pub(super) fn oom_killed(&mut self, at: Moment, id: ProcessId) {
        self.dying(at, id, Ending::Signalled { signal: SIGKILL, culprit: Culprit::OomKiller });
    }

    pub(super) fn exited(&mut self, at: Moment, id: ProcessId, status: Option<u16>, context: Option<Context>) {
        self.host.tree.certainty.note_exit(id);
        let Some(process) = self.host.tree.get_live(id) else { return };
        let ending = process.end.as_deref().map_or_else(|| process.ending_with(status), |(_, known)| known.clone());
        let was_watched = process.watched;
        self.host.tree.set_context(id, context.unwrap_or(process.context));
        if matches!(ending, Ending::Exited { code: 1.. }) {
            for display in displays::in_the_way_of(&self.host.tree, id) {
                self.host.tree.note_shared_display(display);
            }
        }
        self.dying(at, id, ending.clone());
        self.log_process(at, id, Detail::End { ending }, None);
        self.leave(id, false);
        if self.host.marks.forget(id) {
            self.save_soon();
        }
        self.host.tree.mark_exited(id);
        self.tell_detectors(News::Exited(id));
        self.review_soon();
        if was_watched {
            self.agenda.request(Request::Watch(id, false));
            self.cleanup.note_exit(self.host.now, &mut self.agenda, id);
        }
    }

    pub(super) fn watch(&mut self, id: ProcessId) {
        if self.host.tree.watch(id) {
            self.agenda.request(Request::Watch(id, true));
        }
    }

    /// `whole` replaces the command line that the tree has.
    pub(super) fn log_process(&mut self, at: Moment, id: ProcessId, detail: Detail, whole: Option<Command>) {
        if self.host.policy.log_every_process
            && let Some(subject) = self.host.tree.subject(id)
        {
            let subject = Subject { command: whole.map_or(subject.command, Arc::new), ..subject };
            self.journal.log(Event::new(at, detail, "").with_subject(Some(subject)));
        }
    }

    /// The end of a process is certain, though it may hold its descriptors for a while yet.
    fn dying(&mut self, at: Moment, id: ProcessId, ending: Ending) {
        if self.host.tree.set_end(at, id, ending.clone()).is_some_and(|process| process.watched) {
            self.main_ended(id, &ending);
            self.tell_detectors(News::Dying(id, &ending));
            self.judge_dependants_of(id);
        }
    }

    fn add_if_unknown(&mut self, at: Moment, id: ProcessId, parent: Option<ProcessId>, context: Context) {
        if self.host.tree.get(id).is_none() {
            self.end_earlier_holder_of(at, id.pid);
            self.host.tree.add_unseen(at, id, parent, context);
        }
    }

    /// A new process with this pid shows that the exit of the last one was missed.
    fn end_earlier_holder_of(&mut self, at: Moment, pid: u32) {
        if let Some(earlier) = self.host.tree.live_with_pid(pid) {
            self.exited(at, earlier, None, None);
        }
    }
}
