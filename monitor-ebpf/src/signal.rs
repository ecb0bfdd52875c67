//! Who sent a fatal signal. This is also the first news of a death: on Linux 6.1 and 6.12 the exit tracepoint fires
//! only after the address space is torn down, which takes about 80 ms for each gigabyte.

use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::PerCpuArray;
use aya_ebpf::programs::RawTracePointContext;
use monitor_common::{Record, Task, flag, kind};

use crate::kernel::{current, group_exit_status, identify, leader_of, offset, read};
use crate::output::{is_watched, record, send};

const SIGKILL: u32 = 9;
/// Signals 1 to 15 but for USR1, USR2, PIPE and ALRM: a program may catch one of these and still die of it.
const ENDING_SIGNALS: u64 = 0b1000_1011_1111_1110;
/// CHLD, CONT, the stop signals, URG and WINCH never end a process, and are most of the traffic.
const HARMLESS_SIGNALS: u64 = 0b1_0000_1111_1110 << 16;
const TRACE_SIGNAL_DELIVERED: u32 = 0;
/// Values that stand in for a `kernel_siginfo` pointer.
const SEND_SIG_NOINFO: u64 = 0;
const SEND_SIG_PRIV: u64 = 1;
const SI_CODE_OFFSET: u64 = 8;

/// The task that the kernel itself last sent SIGKILL to on this CPU.
#[map]
static KERNEL_VICTIM: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

/// Runs in the sender's context, after the signal has taken effect on the target's group.
#[raw_tracepoint(tracepoint = "signal_generate")]
pub fn signal_generate(context: RawTracePointContext) -> i32 {
    let (signal, info, target, result): (u32, u64, u64, u32) =
        (context.arg(0), context.arg(1), context.arg(2), context.arg(4));
    let bit: u64 = if signal < 64 { 1 << signal } else { 0 };
    if result != TRACE_SIGNAL_DELIVERED || bit & HARMLESS_SIGNALS != 0 {
        return 0;
    }
    let (leader, sender): (u64, u64) = (leader_of(target), leader_of(current()));
    let fatal: bool = group_exit_status(leader) == Some(signal);
    let from_kernel: bool =
        info == SEND_SIG_PRIV || (info != SEND_SIG_NOINFO && read::<i32>(info + SI_CODE_OFFSET) > 0);
    if !fatal && (from_kernel || sender == leader || bit & ENDING_SIGNALS == 0) {
        return 0;
    }
    let subject: Task = identify(leader);
    if subject.pid == 0 {
        return 0;
    }
    if from_kernel && signal == SIGKILL {
        let _ = KERNEL_VICTIM.set(0, target, 0);
    }
    let mut sent: Record = record(kind::SIGNAL, subject);
    sent.actor = identify(sender);
    sent.value = signal as u16;
    sent.flags = if fatal { flag::FATAL } else { 0 } | if from_kernel { flag::FROM_KERNEL } else { 0 };
    send(&sent, fatal && is_watched(subject.pid));
    0
}

/// The OOM killer sends SIGKILL and then marks its victim, under one spin lock and so on one CPU.
#[raw_tracepoint(tracepoint = "mark_victim")]
pub fn mark_victim(context: RawTracePointContext) -> i32 {
    let Some(&victim): Option<&u64> = KERNEL_VICTIM.get(0) else {
        return 0;
    };
    // Older kernels pass the victim's global pid, newer ones its task.
    let named: u64 = context.arg(0);
    if victim == 0 || (named != victim && named != u64::from(read::<u32>(victim + offset!(task_pid)))) {
        return 0;
    }
    let _ = KERNEL_VICTIM.set(0, 0, 0);
    let subject: Task = identify(leader_of(victim));
    if subject.pid != 0 {
        send(&record(kind::OOM_KILL, subject), is_watched(subject.pid));
    }
    0
}
