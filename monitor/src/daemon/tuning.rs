//! What the process asks of the kernel and the allocator for itself. It works without any of it, only less well.

use rustix::process::{Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit};

/// With less, the loop waits for a core behind hundreds of exiting processes. Threads started afterwards inherit it.
const NICE: i32 = -20;

pub fn raise_limits() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

pub fn raise_priority() {
    if getpriority_process(None) == Ok(0) {
        let _ = setpriority_process(None, NICE);
    }
}

/// A panic on a worker would leave a verdict waiting for ever. A restart picks up from the ledger.
pub fn end_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        if std::thread::current().name() == Some(crate::slow::THREAD_NAME) {
            std::process::abort();
        }
    }));
}

/// glibc keeps what is freed, such as what aya takes to parse BTF.
#[cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "no crate wraps this call"))]
pub fn return_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}
