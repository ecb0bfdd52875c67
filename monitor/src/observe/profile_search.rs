//! Looks for the profile of a browser that ended before an inspection had found that.

use monitor_core::domain::{Text, Throwaway};
use monitor_core::messages::ProfileSearch;

use crate::observe::directory;
use crate::observe::inspector::has_keep_mark_among;
use crate::observe::process::{ProcDir, if_visible};
use crate::slow::{Resource, with_deadline};

/// The kernel's overflow group, which owns nothing.
const NO_GROUP: u32 = 65_534;

/// Looks for the profile as the browser's nearest live ancestor sees it, or failing that as we do.
pub fn search(request: &ProfileSearch) -> Result<Option<Throwaway>, Text> {
    let look_as = |viewer: ProcDir| {
        let (uid, gid) = viewer.user()?;
        let user = (request.uid, if uid == request.uid { gid } else { NO_GROUP });
        let look = || Ok(directory::throwaway(&viewer, user, &request.query, request.started..=request.ended));
        let found = viewer.read_folder(&request.query.path.folder, look)?;
        // An ancestor that ends meanwhile finds nothing.
        viewer.link("root").map(|_| found.map(|(throwaway, _)| throwaway))
    };
    let look = || {
        if has_keep_mark_among(&request.environments)? {
            return Ok(None);
        }
        for ancestor in &request.ancestors {
            if let Some(found) = if_visible(ProcDir::of(*ancestor).and_then(|(viewer, _)| look_as(viewer)))? {
                return Ok(found);
            }
        }
        look_as(ProcDir::of_pid(std::process::id())?)
    };
    with_deadline(request.uid, Resource::Inspection(request.workload.pid), look).map_err(|it| Text::new(it.to_string()))
}
