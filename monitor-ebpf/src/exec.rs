//! What a process executes, captured before it runs: Chrome rewrites its arguments, and a zombie has none.

use aya_ebpf::helpers::generated::{bpf_probe_read_kernel_str, bpf_probe_read_user};
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{HashMap, PerCpuArray};
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::debug;
use monitor_common::{MAX_ARGS_BYTES, MAX_ENV_BYTES, MAX_PATH_BYTES, Record, Task, flag, kind, name_key};

use crate::kernel::{current, identify, offset, parent_of, read};
use crate::output::{is_watched, record, send};

/// Directories and mount crossings together.
const MAX_PATH_STEPS: usize = 40;
const NAME_BYTES: usize = 256;
const PATH_ROOM: usize = MAX_PATH_BYTES + NAME_BYTES;
const PAYLOAD_BYTES: usize = PATH_ROOM + MAX_ARGS_BYTES + MAX_ENV_BYTES;

#[repr(C)]
struct Scratch {
    record: Record,
    payload: [u8; PAYLOAD_BYTES],
}

/// The kernel never runs one program twice at once on a CPU.
#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(1, 0);

/// Executables that may be workloads, by `name_key`.
#[map]
static NAMES: HashMap<u64, u8> = HashMap::with_max_entries(1024, 0);

/// Caps a length in a way that the verifier can follow and the optimiser cannot rearrange.
#[inline(always)]
fn at_most(mut length: usize, limit: usize) -> usize {
    // SAFETY: it only compares and moves registers.
    unsafe { core::arch::asm!("if {0} <= {1} goto +1", "{0} = {1}", inout(reg) length, in(reg) limit) };
    length
}

/// Reads a length back from the map. The verifier forgets its range there, and so sees each step of a loop as one case.
#[inline(always)]
fn reload(length: &u16, limit: usize) -> usize {
    // SAFETY: a reference is valid to read.
    at_most(usize::from(unsafe { core::ptr::read_volatile(length) }), limit)
}

/// Walks from the mapped file up to the root. The name given to execve could be a link, a script or /proc/self/exe.
#[inline(always)]
fn copy_path(scratch: &mut Scratch, file: u64) {
    let mut dentry: u64 = read(file + offset!(file_dentry));
    let mut mount: u64 = read::<u64>(file + offset!(file_mount)) - offset!(mount_vfsmount);
    for _ in 0..MAX_PATH_STEPS {
        if dentry == read::<u64>(mount + offset!(mount_root)) {
            let outer: u64 = read(mount + offset!(mount_parent));
            if outer == mount {
                return;
            }
            (dentry, mount) = (read(mount + offset!(mount_point)), outer);
            continue;
        }
        let used: usize = reload(&scratch.record.path_len, MAX_PATH_BYTES);
        if used == MAX_PATH_BYTES {
            break;
        }
        let name: u64 = read(dentry + offset!(dentry_name));
        // SAFETY: the payload has room for one name after `MAX_PATH_BYTES`.
        let copied: i64 = unsafe {
            bpf_probe_read_kernel_str(
                scratch.payload.as_mut_ptr().add(used).cast(),
                NAME_BYTES as u32,
                name as *const _,
            )
        };
        scratch.record.path_len = (used as i64 + copied.max(0)) as u16;
        let parent: u64 = read(dentry + offset!(dentry_parent));
        // A memfd is its own parent.
        if parent == dentry {
            return;
        }
        dentry = parent;
    }
    scratch.record.flags |= flag::PATH_CUT;
}

#[inline(always)]
fn copy_from_user(scratch: &mut Scratch, at: usize, address: u64, length: usize) -> bool {
    // SAFETY: the callers cap `at` and `length` so that their sum is within the payload.
    unsafe { bpf_probe_read_user(scratch.payload.as_mut_ptr().add(at).cast(), length as u32, address as *const _) == 0 }
}

/// By now the caller is its group's leader, and has the old leader's pid and start time.
#[raw_tracepoint(tracepoint = "sched_process_exec")]
pub fn sched_process_exec(context: RawTracePointContext) -> i32 {
    let subject: Task = identify(current());
    if subject.pid == 0 {
        return 0;
    }
    // SAFETY: the value is this CPU's alone while the program runs.
    let Some(scratch): Option<&mut Scratch> = SCRATCH.get_ptr_mut(0).map(|value| unsafe { &mut *value }) else {
        return 0;
    };
    scratch.record = record(kind::EXEC, subject);
    scratch.record.actor = identify(parent_of(current()));
    scratch.record.parent_pid = scratch.record.actor.pid;

    let mm: u64 = read(current() + offset!(task_mm));
    copy_path(scratch, read(mm + offset!(mm_executable)));
    let may_be_workload: bool = NAMES.get_ptr(name_key(&scratch.payload)).is_some();

    let (start, end): (u64, u64) = (read(mm + offset!(mm_args_start)), read(mm + offset!(mm_args_end)));
    let wanted: usize = (end - start) as usize;
    let path_len: usize = reload(&scratch.record.path_len, PATH_ROOM);
    let args_len: usize = at_most(wanted, MAX_ARGS_BYTES);
    if copy_from_user(scratch, path_len, start, args_len) {
        scratch.record.args_len = args_len as u16;
        // The environment follows the arguments. Only a workload's is needed, for its keep mark.
        if may_be_workload {
            let env_len: usize = at_most((read::<u64>(mm + offset!(mm_env_end)) - end) as usize, MAX_ENV_BYTES);
            if copy_from_user(scratch, path_len + args_len, end, env_len) {
                scratch.record.env_len = env_len as u16;
            }
        }
    }
    if usize::from(scratch.record.args_len) < wanted {
        scratch.record.flags |= flag::ARGS_CUT;
        debug!(&context, "pid {}: {} bytes of arguments were cut short", subject.pid, wanted);
    }

    let used: usize = usize::from(scratch.record.path_len)
        + usize::from(scratch.record.args_len)
        + usize::from(scratch.record.env_len);
    let length: usize = size_of::<Record>() + at_most(used, PAYLOAD_BYTES);
    // SAFETY: `length` is at most the size of `Scratch`, which has no padding.
    let bytes: &[u8] = unsafe { core::slice::from_raw_parts((&raw const *scratch).cast(), length) };
    send(bytes, may_be_workload || is_watched(subject.pid));
    0
}
