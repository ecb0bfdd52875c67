//! Whether a browser is in the middle of a download.

use std::io;

use monitor_core::catalogue::base_name;
use monitor_core::messages::ChannelPlan;

use crate::observe::descriptors::Descriptors;
use crate::observe::process::ProcDir;

const PATH_BYTES: usize = 4096;

/// The main process writes a download to a file with a name that marks it as partial, and renames that at the end.
pub fn in_progress(main: &ProcDir, plan: &ChannelPlan) -> io::Result<bool> {
    let Some(names) = &plan.partial_downloads else { return Ok(false) };
    let descriptors = Descriptors::of(main)?;
    let mut buffer = [0; PATH_BYTES];
    for number in descriptors.numbers()? {
        if names.matches(base_name(descriptors.target(number, &mut buffer)?)) {
            return Ok(true);
        }
    }
    Ok(false)
}
