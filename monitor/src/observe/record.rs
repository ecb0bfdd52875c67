//! From the bytes of one ring buffer record to an observation.

use std::sync::Arc;

use monitor_common::{Record, Task, flag, kind};

use crate::model::identity::ProcessId;
use crate::model::image::{Classifier, Image};
use crate::model::observation::{Context, Observation, Sender};
use crate::model::program::Program;
use crate::report::redact::{CUT_MARK, Command};

pub struct Decoder {
    pub classifier: Arc<Classifier>,
    /// Every exec is logged, with all of its arguments that the probe captured.
    pub whole_commands: bool,
}

impl Decoder {
    /// None if the bytes are not a record.
    pub fn decode(&self, bytes: &[u8]) -> Option<(Record, Observation)> {
        let (head, payload) = bytes.split_at_checked(size_of::<Record>())?;
        let record: Record = bytemuck::pod_read_unaligned(head);
        let (subject, actor) = (identify(record.subject), identify(record.actor));
        let has = |flag: u16| record.flags & flag != 0;
        let context = Context { parent_pid: record.parent_pid, uid: record.subject.uid, cgroup_id: record.cgroup_id };
        let observation = match record.kind {
            kind::FORK => Observation::Forked { child: subject?, creator: actor, context },
            kind::EXEC => {
                let (image, command) = self.program(&record, payload)?;
                Observation::Executed { id: subject?, parent: actor, context, image: Arc::new(image), command }
            }
            kind::EXIT => Observation::Exited { id: subject?, status: Some(record.value), context: Some(context) },
            kind::SIGNAL => {
                let sender = if has(flag::FROM_KERNEL) {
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
        let (components, rest) = payload.split_at_checked(record.path_len.into())?;
        let (args, rest) = rest.split_at_checked(record.args_len.into())?;
        let environment = rest.get(..record.env_len.into())?;
        let mut executable = Vec::with_capacity(components.len());
        if record.flags & flag::PATH_CUT != 0 {
            executable.extend(CUT_MARK.as_bytes());
        }
        for component in components.rsplit(|byte| *byte == 0).filter(|it| !it.is_empty()) {
            executable.push(b'/');
            executable.extend(component);
        }
        let program = Program { executable: &executable, args, args_cut: record.flags & flag::ARGS_CUT != 0 };
        // The last variable may have been cut short, and half a value is a wrong one.
        let whole = environment.iter().rposition(|byte| *byte == 0).unwrap_or(0);
        let image = self.classifier.classify(program, || environment[..whole].to_vec());
        let is_shortened = self.whole_commands && image.program().args.len() < args.len();
        Some((image, is_shortened.then(|| Arc::new(program.redact()))))
    }
}

fn identify(task: Task) -> Option<ProcessId> {
    (task.pid != 0).then(|| ProcessId::from_boot_nanos(task.pid, task.start_nanos))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::catalogue::Catalogue;

    fn exec_record(path: &str, args: &str, environment: &str) -> Vec<u8> {
        let [path_len, args_len, env_len] = [path, args, environment].map(|part| part.len() as u16);
        let subject = Task { start_nanos: 25_000_000, pid: 7, uid: 0 };
        let record = Record { kind: kind::EXEC, subject, path_len, args_len, env_len, ..Record::default() };
        [bytemuck::bytes_of(&record), path.as_bytes(), args.as_bytes(), environment.as_bytes()].concat()
    }

    fn image_in(bytes: &[u8]) -> Option<Arc<Image>> {
        static CLASSIFIER: std::sync::LazyLock<Arc<Classifier>> = std::sync::LazyLock::new(|| {
            let catalogue = Catalogue::built_in_plus(Catalogue::default());
            Arc::new(Classifier { catalogue, headless_server: true, ..Classifier::default() })
        });
        match (Decoder { classifier: Arc::clone(&CLASSIFIER), whole_commands: true }).decode(bytes)? {
            (_, Observation::Executed { image, .. }) => Some(image),
            _ => None,
        }
    }

    #[test]
    fn a_variable_that_was_cut_short_is_not_believed() {
        let folder = |environment| {
            let image = image_in(&exec_record("chromium\0lib\0usr\0", "x\0--headless\0", environment)).unwrap();
            assert_eq!(image.program().executable, b"/usr/lib/chromium");
            image.traits.as_ref().unwrap().temporary_folder.clone()
        };
        assert_eq!(folder("A=1\0TMPDIR=/home/me/tmp\0"), "/home/me/tmp");
        assert_eq!(folder("A=1\0TMPDIR=/home"), "/tmp");
    }

    #[test]
    fn a_fuzzed_record_gives_only_plain_text_and_no_profile_outside_its_folder() {
        let padding = "\0".repeat(64);
        let samples = [
            exec_record("chromium\0bin\0", "c\0--headless\0--user-data-dir=/tmp/rod/user-data/ab\0", "HOME=/\0"),
            exec_record("firefox\0", "f\0-headless\0--profile\0/a/b/rust_mozprofile1\0", "TMPDIR=/a/b/\0"),
            exec_record("bash\0", "-bash\0-o\0x\0-c\0curl --token abc https://u:p@h/?key=1\0", ""),
            exec_record("node\0", "node\0/x/claude-code/cli.js\0--password\0playwright\0", ""),
            exec_record("agent-browser\0", "a\0", "AGENT_BROWSER_DAEMON=1\0AGENT_BROWSER_IDLE_TIMEOUT_MS=5\0"),
        ]
        .map(|record| [&record, padding.as_bytes()].concat());
        crate::fuzz::run(10_000, &samples.each_ref().map(Vec::as_slice), |bytes| {
            let Some(image) = image_in(bytes) else { return false };
            assert!(!format!("{} {}", image.command(), image.command().short()).contains(char::is_control));
            if let Some(path) = image.traits.as_ref().and_then(|traits| traits.removable_profile()) {
                assert!(
                    path.folder.len() > 1
                        && path.full().split('/').skip(1).all(|part| !["", ".", ".."].contains(&part))
                );
            }
            true
        });
    }
}
