//! The way to a profile whose browser has ended, and whose mount namespace may have no process left.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;

use monitor_core::domain::Throwaway;

use crate::observe::directory::{Root, reopen};
use crate::observe::mounts;
use crate::observe::process::{ProcDir, each_pid, if_visible};
use crate::slow::{Resource, with_deadline};

/// Finds the way to what a browser left, now that it has ended: through the root directory of a process in its mount
/// namespace, or failing that through pid 1's or our own, where the folder may have another path. The directories'
/// identities tell which is right.
#[derive(Default)]
pub struct Roots {
    /// By mount namespace, as is `mounts`.
    found: HashMap<u64, Vec<Root>>,
    mounts: HashMap<u64, String>,
}

impl Roots {
    /// Calls `read`, which opens what an ended browser left, and that may be on a dead mount.
    pub fn read_folder_of<T>(
        &mut self,
        throwaway: &Throwaway,
        read: impl FnOnce(&mut Roots) -> io::Result<T>,
    ) -> io::Result<T> {
        let mount_namespace = throwaway.mount_namespace;
        let mounts = self.mounts.entry(mount_namespace).or_insert_with(|| mounts_in(mount_namespace));
        let path = mounts::place_of(throwaway.profile.path.folder.as_ref(), mounts);
        with_deadline(throwaway.uid, Resource::Folder { mount_namespace, path }, || read(self))
    }

    pub fn leading_to(&mut self, throwaway: &Throwaway) -> io::Result<Option<Root>> {
        let roots = match self.found.entry(throwaway.mount_namespace) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(roots_in(throwaway.mount_namespace)?),
        };
        let folder = &throwaway.profile.path.folder;
        let to_outer_folder = |root: &Root| root.below(throwaway.outer_folder.as_ref()?, folder).ok();
        for root in roots.iter().map(Root::try_clone).chain(roots.iter().filter_map(to_outer_folder).map(Ok)) {
            let root = root?;
            for known in [&throwaway.profile].into_iter().chain(&throwaway.singleton) {
                if reopen(&root, known)?.is_some() {
                    return Ok(Some(root));
                }
            }
        }
        Ok(None)
    }
}

/// Empty unless it is pid 1's namespace or our own.
fn mounts_in(mount_namespace: u64) -> String {
    let beside_it = |pid| ProcDir::of_pid(pid).ok().filter(|it| it.namespace("mnt").ok() == Some(mount_namespace));
    beside_it(1).or_else(|| beside_it(std::process::id())).and_then(|it| it.text("mounts").ok()).unwrap_or_default()
}

fn roots_in(mount_namespace: u64) -> io::Result<Vec<Root>> {
    let root_of = |pid: u32, wanted: Option<u64>| -> io::Result<Option<Root>> {
        let process = ProcDir::of_pid(pid)?;
        if wanted.is_some() && wanted != Some(process.namespace("mnt")?) {
            return Ok(None);
        }
        Root::of(&process).map(Some)
    };
    let mut roots = Vec::new();
    // The oldest process there is the least likely to have changed its root.
    for pid in each_pid()? {
        roots.extend(if_visible(root_of(pid?, Some(mount_namespace)))?.flatten());
        if !roots.is_empty() {
            break;
        }
    }
    for pid in [1, std::process::id()] {
        roots.extend(if_visible(root_of(pid, None))?.flatten());
    }
    Ok(roots)
}
