//! This process and its descendants. The kernel's own lists of children can leave one out while another exits.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use procfs::process::Stat;

use crate::observe::process::{ProcDir, all_pids, if_visible};

#[derive(Default)]
pub struct Family {
    /// No process becomes a descendant later, so these are not read again.
    outsiders: BTreeSet<u32>,
}

impl Family {
    /// By pid.
    pub fn read(&mut self) -> io::Result<BTreeMap<u32, Stat>> {
        let pids = all_pids()?;
        self.outsiders.retain(|pid| pids.binary_search(pid).is_ok());
        let stat_of = |pid| if_visible(ProcDir::of_pid(pid).and_then(|it| it.stat()));
        let mut stats = BTreeMap::new();
        for pid in pids.into_iter().filter(|pid| !self.outsiders.contains(pid)) {
            stats.extend(stat_of(pid)?.map(|stat| (pid, stat)));
        }
        let mut by_parent: BTreeMap<i32, Vec<Stat>> = BTreeMap::new();
        for (pid, stat) in &stats {
            // Its parent ended before that could be read, and it has another now.
            let lost_its_parent =
                !stats.contains_key(&(stat.ppid as u32)) && !self.outsiders.contains(&(stat.ppid as u32));
            if let Some(stat) = if lost_its_parent { stat_of(*pid)? } else { Some(stat.clone()) } {
                by_parent.entry(stat.ppid).or_default().push(stat);
            }
        }
        let mut found = BTreeMap::new();
        let mut unvisited = vec![ProcDir::of_pid(std::process::id())?.stat()?];
        while let Some(stat) = unvisited.pop() {
            unvisited.extend(by_parent.remove(&stat.pid).unwrap_or_default());
            found.insert(stat.pid as u32, stat);
        }
        self.outsiders.extend(by_parent.values().flatten().map(|it| it.pid as u32));
        Ok(found)
    }
}
