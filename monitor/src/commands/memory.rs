//! How much memory a workload holds. A browser's processes share most of their pages, so summed RSS would overstate it.

use monitor_core::domain::ProcessId;
use procfs::process::Process;

use crate::control::view::WorkloadView;

/// Sums the members whose memory the caller may read.
pub fn measure(workload: &mut WorkloadView) {
    workload.memory_bytes =
        workload.members.iter().copied().filter_map(proportional_set_size).reduce(u64::saturating_add);
}

fn proportional_set_size(id: ProcessId) -> Option<u64> {
    let process = Process::new(id.pid.try_into().ok()?).ok()?;
    // The pid may have been reused, or mean another process here than in the daemon's namespace.
    if process.stat().ok()?.starttime != id.start_ticks {
        return None;
    }
    let rollup = process.smaps_rollup().ok()?.memory_map_rollup.into_iter().next()?;
    rollup.extension.map.get("Pss").copied()
}
