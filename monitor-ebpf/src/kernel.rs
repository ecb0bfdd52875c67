//! Reading kernel structures at the offsets that the daemon found in BTF.

use core::mem::MaybeUninit;

use aya_ebpf::Global;
use aya_ebpf::helpers::bpf_get_current_task;
use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use monitor_common::{Layout, Task};

#[unsafe(no_mangle)]
pub static LAYOUT: Layout = Layout::UNSET;

/// The inode of the daemon's PID namespace.
#[unsafe(no_mangle)]
static SCOPE: Global<u32> = Global::new(0);

const MAX_PID_NS_LEVEL: u32 = 32;
/// `struct upid` is an int and a pointer.
const UPID_BYTES: u64 = 16;
const SIGNAL_GROUP_EXIT: u32 = 4;

/// Reads one offset. The read is volatile, or the compiler would fold in the zero that the daemon replaces.
macro_rules! offset {
    ($field:ident) => {
        // SAFETY: the pointer is to a field of a static.
        u64::from(unsafe { core::ptr::read_volatile(&raw const $crate::kernel::LAYOUT.$field) })
    };
}
pub(crate) use offset;

/// Zero if the address is bad. The helper sees to that: a branch on its result would multiply the verifier's work.
#[inline(always)]
pub fn read<T>(address: u64) -> T {
    let mut value: MaybeUninit<T> = MaybeUninit::uninit();
    // SAFETY: the helper checks the address and fills the value either way, and every `T` here is an integer.
    unsafe {
        bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as *const _);
        value.assume_init()
    }
}

#[inline(always)]
pub fn current() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_current_task() }
}

#[inline(always)]
pub fn leader_of(task: u64) -> u64 {
    read(task + offset!(task_leader))
}

/// The number that the daemon's namespace has for a thread group leader, or 0.
///
/// It must not be a BPF function of its own. On Linux 6.1, a flag that was held across a call to it came out as always
/// set, so that a signal which its target survived was reported as fatal.
#[inline(always)]
fn pid_in_scope(leader: u64) -> u32 {
    let pid: u64 = read(leader + offset!(task_thread_pid));
    let deepest: u32 = read(pid + offset!(pid_level));
    for level in 0..=MAX_PID_NS_LEVEL {
        let upid: u64 = pid + offset!(pid_numbers) + u64::from(level) * UPID_BYTES;
        let namespace: u64 = read(upid + offset!(upid_namespace));
        if read::<u32>(namespace + offset!(pid_namespace_inode)) == SCOPE.load() {
            return read(upid + offset!(upid_number));
        }
        if level >= deepest {
            break;
        }
    }
    0
}

#[inline(always)]
pub fn identify(leader: u64) -> Task {
    Task { pid: pid_in_scope(leader), start_nanos: read(leader + offset!(task_start)), uid: 0 }
}

#[inline(always)]
pub fn parent_of(leader: u64) -> u64 {
    leader_of(read(leader + offset!(task_parent)))
}

/// The wait status that the thread group is bound to end with, once that is settled.
#[inline(always)]
pub fn group_exit_status(leader: u64) -> Option<u32> {
    let signal: u64 = read(leader + offset!(task_signal));
    (read::<u32>(signal + offset!(signal_flags)) & SIGNAL_GROUP_EXIT != 0)
        .then(|| read(signal + offset!(signal_exit_code)))
}
