//! The birth and death of thread groups. Both tracepoints also fire for each thread.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use monitor_common::{Record, Task, kind};

use crate::kernel::{current, group_exit_status, identify, leader_of, offset, parent_of, read};
use crate::output::{is_watched, record, send};

/// Fires before the child first runs, so its fork always precedes its other records.
#[raw_tracepoint(tracepoint = "sched_process_fork")]
pub fn sched_process_fork(context: RawTracePointContext) -> i32 {
    let child: u64 = context.arg(1);
    if leader_of(child) != child {
        return 0;
    }
    let subject: Task = identify(child);
    if subject.pid == 0 {
        return 0;
    }
    let (creator, parent): (u64, u64) = (leader_of(current()), parent_of(child));
    let mut fork: Record = record(kind::FORK, subject);
    fork.actor = identify(creator);
    // They differ under CLONE_PARENT.
    fork.parent_pid = if parent == creator { fork.actor.pid } else { identify(parent).pid };
    send(&fork, false);
    0
}

/// Two threads can both find that none is left. The daemon ignores the second record.
#[raw_tracepoint(tracepoint = "sched_process_exit")]
pub fn sched_process_exit(_: RawTracePointContext) -> i32 {
    let signal: u64 = read(current() + offset!(task_signal));
    if read::<u32>(signal + offset!(signal_live)) != 0 {
        return 0;
    }
    let leader: u64 = leader_of(current());
    let subject: Task = identify(leader);
    if subject.pid == 0 {
        return 0;
    }
    let mut exit: Record = record(kind::EXIT, subject);
    // The same choice as wait(2) makes.
    exit.value = group_exit_status(leader).unwrap_or_else(|| read(leader + offset!(task_exit_code))) as u16;
    exit.parent_pid = identify(parent_of(leader)).pid;
    send(&exit, is_watched(subject.pid));
    0
}
