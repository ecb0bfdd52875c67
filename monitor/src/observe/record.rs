//! From the bytes of one ring buffer record to an observation.

use std::sync::Arc;

use monitor_common::{Record, Task, flag, kind};

use crate::model::identity::ProcessId;
use crate::model::image::{Classifier, Image, Program};
use crate::model::observation::{Context, Observation, Sender};
use crate::report::redact::{CUT_MARK, Command};

pub struct Decoder {
    pub classifier: Arc<Classifier>,
    /// Every exec is logged, with all of its arguments that the probe captured.
    pub whole_commands: bool,
}

impl Decoder {
    /// None if the bytes are not a record.
    pub fn decode(&self, bytes: &[u8]) -> Option<(Record, Observation)> {
        let (head, payload): (&[u8], &[u8]) = bytes.split_at_checked(size_of::<Record>())?;
        let record: Record = bytemuck::pod_read_unaligned(head);
        let (subject, actor): (Option<ProcessId>, Option<ProcessId>) =
            (identify(record.subject), identify(record.actor));
        let has = |flag: u16| -> bool { record.flags & flag != 0 };
        let context: Context =
            Context { parent_pid: record.parent_pid, uid: record.subject.uid, cgroup_id: record.cgroup_id };
        let observation: Observation = match record.kind {
            kind::FORK => Observation::Forked { child: subject?, creator: actor, context },
            kind::EXEC => {
                let (image, command): (Image, Option<Arc<Command>>) = self.program(&record, payload)?;
                Observation::Executed { id: subject?, parent: actor, context, image: Arc::new(image), command }
            }
            kind::EXIT => Observation::Exited { id: subject?, status: Some(record.value), context: Some(context) },
            kind::SIGNAL => {
                let sender: Sender = if has(flag::FROM_KERNEL) {
                    Sender::Kernel
                } else {
                    actor.map_or(Sender::OutsideScope, Sender::Process)
                };
                Observation::Signalled {
                    target: subject?,
                    signal: record.value.try_into().ok()?,
                    sender,
                    fatal: has(flag::FATAL),
                }
            }
            kind::OOM_KILL => Observation::OomKilled(subject?),
            kind::LISTEN => Observation::Listening(subject?),
            kind::ACCEPT => Observation::Accepted(record.port),
            kind::DIAL => Observation::Dialled { client: subject?, port: record.port, refused: has(flag::REFUSED) },
            _ => return None,
        };
        Some((record, observation))
    }

    fn program(&self, record: &Record, payload: &[u8]) -> Option<(Image, Option<Arc<Command>>)> {
        let (components, rest): (&[u8], &[u8]) = payload.split_at_checked(record.path_len.into())?;
        let (args, rest): (&[u8], &[u8]) = rest.split_at_checked(record.args_len.into())?;
        let environment: &[u8] = rest.get(..record.env_len.into())?;
        let mut executable: Vec<u8> = Vec::with_capacity(components.len());
        if record.flags & flag::PATH_CUT != 0 {
            executable.extend(CUT_MARK.as_bytes());
        }
        for component in components.rsplit(|byte: &u8| *byte == 0).filter(|it: &&[u8]| !it.is_empty()) {
            executable.push(b'/');
            executable.extend(component);
        }
        let program: Program<'_> =
            Program { executable: &executable, args, args_cut: record.flags & flag::ARGS_CUT != 0 };
        // The last variable may have been cut short, and half a value is a wrong one.
        let whole: usize = environment.iter().rposition(|byte: &u8| *byte == 0).unwrap_or(0);
        let image: Image = self.classifier.classify(program, || environment[..whole].to_vec());
        let is_shortened: bool = self.whole_commands && image.program().args.len() < args.len();
        Some((image, is_shortened.then(|| Arc::new(program.redact()))))
    }
}

fn identify(task: Task) -> Option<ProcessId> {
    (task.pid != 0).then(|| ProcessId::from_boot_nanos(task.pid, task.start_nanos))
}
