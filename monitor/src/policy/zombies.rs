//! Zombies that their parent has left for too long. They are dead already, so they are never signalled.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::identity::{Moment, ProcessId};
use crate::model::survey::ZombieBrood;
use crate::policy::Warden;
use crate::policy::findings::ZOMBIES;
use crate::report::event::{Detail, Event, Subject};
use crate::report::redact::Text;

const MAX_PROGRAMS_NAMED: usize = 8;
const NO_INIT: &str =
    "it is pid 1 of its container and does not collect orphans: run an init, as `docker run --init` does";
const NEVER_WAITS: &str = "it does not wait for its children: fix it to call wait(), or restart it to release them";

pub type FirstSeen = BTreeMap<ProcessId, Moment>;

impl Warden {
    pub(super) fn review_zombies(&mut self, broods: Vec<ZombieBrood>) {
        let before = std::mem::take(&mut self.zombies);
        let mut events = BTreeMap::new();
        for brood in broods {
            let mut old = Vec::new();
            for (id, name) in &brood.zombies {
                let since = before.get(id).copied().unwrap_or(self.now);
                self.zombies.insert(*id, since);
                if self.now.since(since) >= self.settings.zombie_after {
                    old.push(name.clone());
                }
            }
            if let Some(parent) = self.table.live_with_pid(brood.parent_pid).filter(|_| !old.is_empty()) {
                events.insert(parent, self.zombie_event(parent, brood, old));
            }
        }
        self.raise_only(ZOMBIES, events);
    }

    fn zombie_event(&self, parent: ProcessId, brood: ZombieBrood, names: Vec<Text>) -> Event {
        let count = names.len() as u64;
        let programs: Vec<Text> = BTreeSet::from_iter(names).into_iter().take(MAX_PROGRAMS_NAMED).collect();
        let advice = if brood.parent_is_namespace_init { NO_INIT } else { NEVER_WAITS };
        let message = format!(
            "{} has {count} {} ({}); {advice}",
            self.table.party(parent),
            if count == 1 { "zombie" } else { "zombies" },
            programs.iter().map(Text::as_str).collect::<Vec<&str>>().join(", "),
        );
        let subject = self.table.subject(parent).map(|it| Subject { placement: brood.placement.map(Arc::new), ..it });
        let detail =
            Detail::ZombieFound { count, programs, pid_headroom: brood.pid_headroom, advice: Text::new(advice) };
        self.event(detail, subject, message)
    }
}
