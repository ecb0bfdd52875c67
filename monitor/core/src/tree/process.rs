//! One process: where it came from, what it runs, and how it ended.

use crate::catalogue::{Image, Role, Traits};
use crate::messages::Context;
use crate::prelude::*;

const MAX_HISTORY: usize = 8;

/// Only the tree changes one.
#[derive(Debug, Default)]
pub struct Process {
    /// Who forked it if `seen_born`, and otherwise its parent when first seen.
    pub creator: Option<ProcessId>,
    pub seen_born: bool,
    /// Records were lost before one of its execs, so its history may lack one.
    pub may_lack_an_exec: bool,
    /// Dead generations between it and `creator` were dropped.
    pub skips_generations: bool,
    pub has_executed: bool,
    /// Its creator was a subshell or a shell running a command string, whatever that has executed since.
    pub forked_by_command_string: bool,
    /// It was a member of a workload, and it or an ancestor went on to run something else.
    pub has_left: bool,
    /// It is a virtual display that some other job than its starter's has used, or has tried to start as well.
    pub is_shared_display: bool,
    /// Its present program has been looked at for rules 16 to 18, or needs no look.
    pub is_traced: bool,
    pub watched: bool,
    pub exited: bool,
    /// These three are as of the last sweep that saw it.
    pub ignores_hangup: bool,
    pub session: u32,
    pub is_namespace_init: bool,
    pub context: Context,
    pub born: Moment,
    /// When it began to run `image`, as far as is known.
    pub running_since: Moment,
    /// When a probe last reported on it.
    pub last_record: Moment,
    pub image: Option<Rc<Image>>,
    /// What it executed before `image`, oldest first.
    pub history: Vec<Text>,
    /// The `nohup` or `setsid` that it once was.
    pub detacher: Option<Box<Text>>,
    pub workload: Option<ProcessId>,
    /// A signal that it may yet die of, and who sent it.
    pub last_signal: Option<Box<(u8, Culprit)>>,
    /// Set as soon as its end is certain, which can be before it has `exited`.
    pub end: Option<Box<(Moment, Ending)>>,
}

impl Process {
    pub(super) fn new(creator: Option<ProcessId>, context: Context, born: Moment) -> Process {
        Process { creator, context, born, running_since: born, ..Process::default() }
    }

    /// False if its program is not known.
    pub fn runs(&self, test: impl FnOnce(&Image) -> bool) -> bool {
        self.image.as_deref().is_some_and(test)
    }

    pub fn role(&self) -> Role {
        self.image.as_ref().map_or(Role::Plain, |image| image.role)
    }

    pub fn traits(&self) -> Option<&Traits> {
        self.image.as_ref()?.traits.as_deref()
    }

    pub fn command(&self) -> Arc<Command> {
        self.image.as_deref().map(Image::command).unwrap_or_default()
    }

    /// `status` is as wait(2) gives it: the signal in the low seven bits, or else the exit code in the high byte.
    pub fn ending_with(&self, status: Option<u16>) -> Ending {
        let Some([low, code]) = status.map(u16::to_le_bytes) else { return Ending::Unseen };
        let signal = low & 0x7f;
        let culprit = match self.last_signal.as_deref() {
            _ if signal == 0 => return Ending::Exited { code },
            Some((sent, culprit)) if *sent == signal => culprit.clone(),
            _ if FAULT_SIGNALS.contains(&signal) => Culprit::Fault,
            _ => Culprit::Unknown,
        };
        Ending::Signalled { signal, culprit }
    }

    pub(super) fn execute(&mut self, image: Rc<Image>, at: Moment) {
        self.running_since = at;
        self.is_traced = false;
        if image.role == Role::Detacher {
            self.detacher = Some(Box::new(Text::new(image.program().applet().name())));
        }
        if let Some(before) = self.image.replace(image).filter(|_| self.has_executed) {
            if self.history.len() == MAX_HISTORY {
                self.history.remove(1);
            }
            self.history.push(Text::new(before.name()));
        }
        self.has_executed = true;
    }
}
