//! From the bytes of one ring buffer record to an input.

use monitor_common::{MAX_ENV_BYTES, Record, Task, flag, kind};
use monitor_core::domain::{CUT_MARK, Port, ProcessId};
use monitor_core::messages::{Context, Input, Invocation, Sender};

/// None if the bytes are not a record.
pub fn decode(bytes: &[u8]) -> Option<(Record, Input)> {
    let (head, payload) = bytes.split_at_checked(size_of::<Record>())?;
    let record: Record = bytemuck::pod_read_unaligned(head);
    let (subject, actor) = (identify(record.subject), identify(record.actor));
    let has = |flag: u16| record.flags & flag != 0;
    let context = Context { parent_pid: record.parent_pid, uid: record.subject.uid, cgroup_id: record.cgroup_id };
    let port = port(record.port);
    let input = match record.kind {
        kind::FORK => Input::Forked { child: subject?, creator: actor, context },
        kind::EXEC => {
            Input::Executed { id: subject?, parent: actor, context, invocation: invocation(&record, payload)? }
        }
        kind::EXIT => Input::Exited { id: subject?, status: Some(record.value), context: Some(context) },
        kind::SIGNAL => {
            let sender = if has(flag::FROM_KERNEL) {
                Sender::Kernel
            } else {
                actor.map_or(Sender::OutsideScope, Sender::Process)
            };
            Input::Signalled {
                target: subject?,
                signal: record.value.try_into().ok()?,
                sender,
                fatal: has(flag::FATAL),
            }
        }
        kind::OOM_KILL => Input::OomKilled(subject?),
        kind::LISTEN => Input::Listening(subject?),
        kind::ACCEPT => Input::Accepted(port),
        kind::DIAL => Input::Dialled { client: subject?, port, refused: has(flag::REFUSED) },
        _ => return None,
    };
    Some((record, input))
}

fn invocation(record: &Record, payload: &[u8]) -> Option<Invocation> {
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
    // The last variable may have been cut short, and half a value is a wrong one.
    let whole = environment.iter().rposition(|byte| *byte == 0).unwrap_or(0);
    Some(Invocation {
        executable,
        args: args.to_vec(),
        args_cut: record.flags & flag::ARGS_CUT != 0,
        environment: environment[..whole].to_vec(),
        // The probe copies none for an executable that it was not told of.
        environment_is_whole: (1..MAX_ENV_BYTES).contains(&environment.len()),
    })
}

pub fn port(port: monitor_common::Port) -> Port {
    Port { namespace: port.namespace, number: port.number as u16 }
}

fn identify(task: Task) -> Option<ProcessId> {
    (task.pid != 0).then(|| ProcessId::from_boot_nanos(task.pid, task.start_nanos))
}

#[cfg(test)]
mod tests {
    use monitor_core::catalogue::{Catalogue, Classifier, Image};
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    fn exec_record(path: &str, args: &[u8], environment: &str) -> Vec<u8> {
        let [path_len, args_len, env_len] = [path.len(), args.len(), environment.len()].map(|length| length as u16);
        let subject = Task { start_nanos: 25_000_000, pid: 7, uid: 0 };
        let record = Record { kind: kind::EXEC, subject, path_len, args_len, env_len, ..Record::default() };
        [bytemuck::bytes_of(&record), path.as_bytes(), args, environment.as_bytes()].concat()
    }

    fn image_in(bytes: &[u8]) -> Option<Image> {
        static CLASSIFIER: std::sync::LazyLock<Classifier> = std::sync::LazyLock::new(|| {
            let catalogue = Catalogue::built_in_plus(Catalogue::default());
            Classifier { catalogue, headless_server: true, ..Classifier::default() }
        });
        let (_, Input::Executed { invocation, .. }) = decode(bytes)? else { return None };
        Some(CLASSIFIER.classify(invocation.program(), &invocation.environment))
    }

    #[test]
    fn a_variable_that_was_cut_short_is_not_believed() {
        let folder = |environment| {
            let image = image_in(&exec_record("chromium\0lib\0usr\0", b"x\0--headless\0", environment)).unwrap();
            assert_eq!(image.program().executable, b"/usr/lib/chromium");
            image.traits.as_ref().unwrap().temporary_folder.clone()
        };
        assert_eq!(folder("A=1\0TMPDIR=/home/me/tmp\0"), "/home/me/tmp");
        assert_eq!(folder("A=1\0TMPDIR=/home"), "/tmp");
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn any_record_gives_only_plain_text(
            name in select(&["bash\0", "node\0", "busybox\0", "agent-browser\0", "\x1b[2J\0"][..]),
            args in vec(prop_oneof![any::<u8>(), select(&b"\0\0\0--cms=/"[..])], 0..40),
            (at, byte) in (0..400usize, any::<u8>()),
        ) {
            let mut record = exec_record(name, &args, "AGENT_BROWSER_DAEMON=1\0");
            let is_damaged = record.get_mut(at).map(|it| *it = byte).is_some();
            let line = image_in(&record).map(|image| format!("{} {}", image.command(), image.command().short()));
            prop_assert!(line.map_or(is_damaged, |line| !line.contains(char::is_control)));
        }

        #[test]
        fn no_profile_lies_outside_its_folder(
            folder in select(&["/tmp", "/", "", "/a/..", "/a/b", "/a//b", "."][..]),
            below in select(&["/", "//", "/../", "/./", "/a/../"][..]),
            name in select(&["rust_mozprofile1", "rod/user-data/ab", "rod/user-data/..", "rod/user-data/.", "rod/user-data/"][..]),
        ) {
            let args = format!("c\0--headless\0--user-data-dir={folder}{below}{name}\0");
            let image = image_in(&exec_record("chromium\0", args.as_bytes(), &format!("TMPDIR={folder}\0"))).unwrap();
            let is_plain = matches!((folder, below, name), ("/tmp" | "/a/b", "/", "rust_mozprofile1" | "rod/user-data/ab"));
            prop_assert_eq!(image.traits.unwrap().removable_profile().is_some(), is_plain);
        }
    }
}
