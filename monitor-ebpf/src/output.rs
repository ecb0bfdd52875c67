//! The ring buffer: what goes in when it is nearly full, and what wakes the daemon.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::{bpf_get_current_cgroup_id, bpf_get_current_uid_gid, bpf_ktime_get_boot_ns};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, RingBuf};
use monitor_common::{Record, Task, drops};

const RING_BYTES: u32 = 8 << 20;
/// Ordinary records wait for the daemon's timer until this much is unread.
const WAKE_AT_BYTES: u64 = 256 << 10;
/// The rest is kept for urgent records, so that a flood of forks cannot hide an owner's death.
const ORDINARY_BYTES: u64 = 7 << 20;

#[map]
static RECORDS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

/// The kernel does not tell a ring buffer's reader of drops. The indexes are in `monitor_common::drops`.
#[map]
static DROPS: Array<u64> = Array::with_max_entries(2, 0);

/// Pids of owners, wrappers and workloads' main processes.
#[map]
static WATCHED: HashMap<u32, u8> = HashMap::with_max_entries(16384, 0);

#[inline(always)]
pub fn is_watched(pid: u32) -> bool {
    WATCHED.get_ptr(pid).is_some()
}

/// A record whose subject has the current task's user and cgroup.
#[inline(always)]
pub fn record(kind: u16, subject: Task) -> Record {
    // SAFETY: neither helper has preconditions.
    let (at_nanos, cgroup_id): (u64, u64) = unsafe { (bpf_ktime_get_boot_ns(), bpf_get_current_cgroup_id()) };
    Record {
        kind,
        at_nanos,
        cgroup_id,
        subject: Task { uid: bpf_get_current_uid_gid() as u32, ..subject },
        drops: DROPS.get(drops::ALL).copied().unwrap_or(0),
        ..Record::default()
    }
}

#[inline(always)]
pub fn send<T: ?Sized>(data: &T, urgent: bool) {
    if !try_to_send(data, urgent) {
        count_drop(drops::ALL);
    }
}

#[inline(always)]
pub fn try_to_send<T: ?Sized>(data: &T, urgent: bool) -> bool {
    let unread: u64 = RECORDS.query(BPF_RB_AVAIL_DATA.into());
    let wake = if urgent || unread > WAKE_AT_BYTES { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    (urgent || unread < ORDINARY_BYTES) && RECORDS.output::<T>(data, wake.into()).is_ok()
}

#[inline(always)]
pub fn count_drop(index: u32) {
    if let Some(count) = DROPS.get_ptr_mut(index) {
        // SAFETY: the pointer is to an aligned map value. This is the atomic add that Linux 5.10 has.
        unsafe { core::arch::asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) count, in(reg) 1u64) };
    }
}
