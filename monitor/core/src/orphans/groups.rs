//! The trees that one owner or harness has left. They are examined together, since they may hold each other's channels.

use crate::host::Host;
use crate::orphans::{GRACE, Meter, Sample};
use crate::prelude::*;
use crate::workload::Workload;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// For this long after an end, what is still at work is examined after each shortest pause.
const EAGER_FOR: Duration = Duration::from_secs(15);
/// Later the pause is this fraction of the time since.
const PAUSE_DIVISOR: u32 = 4;
/// A closed connection shows for a minute.
const LONGEST_PAUSE_WITH_A_CLIENT: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

/// In the order in which one class's outcome wins over another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Spared,
    /// The grace is not over.
    Pending,
    /// A job that has had a client.
    Detached,
    FlaggedAtMost,
    Abandoned,
}

/// A job's last use by a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    Ended(Moment),
    /// It may end at any time before the next examination, so it counts until then.
    Open,
}

impl Use {
    pub fn until(self, now: Moment) -> Moment {
        if let Use::Ended(at) = self { at } else { now }
    }
}

#[derive(Debug, Default)]
pub struct Group {
    /// By root.
    pub trees: BTreeMap<ProcessId, Orphan>,
    pub due: Moment,
    /// As of the last examination. A pool's trees are one of these.
    pub judged: Vec<Workload>,
}

/// One tree.
#[derive(Debug)]
pub struct Orphan {
    /// The process that it goes by.
    pub main: ProcessId,
    pub found: Moment,
    ended_starters: usize,
    /// A class that would be reaped is pending, though another may have given the outcome.
    pub is_confirming: bool,
    pub outcome: Outcome,
    pub rule: Option<Rule>,
    pub meter: Meter,
    /// Since this every examination has found all of it waiting with no timeout.
    pub waiting_since: Option<Moment>,
    /// Since this every examination has found that nobody holds its input.
    pub input_ended: Option<Moment>,
    pub last_use: Option<Use>,
    /// None until it has been examined.
    pub closed_connections: Option<BTreeSet<u16>>,
    /// The user who has run `procwarden reap` on it.
    pub requested_by: Option<u32>,
}

impl Orphan {
    pub fn new(main: ProcessId, now: Moment) -> Orphan {
        Orphan {
            main,
            found: now,
            ended_starters: 0,
            is_confirming: false,
            outcome: Outcome::Pending,
            rule: None,
            meter: Meter::default(),
            waiting_since: None,
            input_ended: None,
            last_use: None,
            closed_connections: None,
            requested_by: None,
        }
    }

    pub fn take_sample(&mut self, sample: Sample, waits_for_ever: bool) {
        self.waiting_since = self.waiting_since.or(Some(sample.answered)).filter(|_| waits_for_ever);
        self.last_use = self.last_use.map(|it| Use::Ended(it.until(sample.answered)));
        self.meter.take(sample);
    }

    /// None if no rule applies any more. True if that is news.
    pub fn note_ruling(&mut self, ruling: Option<(Outcome, Rule, Option<Use>)>) -> bool {
        let (outcome, rule) = ruling.map_or((Outcome::Spared, None), |(outcome, rule, _)| (outcome, Some(rule)));
        let is_news = (self.outcome, self.rule) != (outcome, rule);
        self.outcome = outcome;
        self.rule = rule;
        self.last_use = self.last_use.max(ruling.and_then(|(.., last_use)| last_use));
        self.requested_by = None;
        // The grace begins when the last client has gone.
        if (outcome, rule) == (Outcome::Spared, Some(Rule::ClientRemains)) {
            self.meter = Meter::default();
        }
        is_news
    }

    fn pause(&self, now: Moment) -> Duration {
        let age = now.since(self.found);
        match (self.outcome, self.rule) {
            (Outcome::Pending, Some(Rule::Job)) => (self.found + GRACE).since(now),
            _ if self.is_confirming => SHORTEST_PAUSE,
            (Outcome::Pending, _) => SHORTEST_PAUSE,
            (Outcome::Spared, Some(Rule::Server | Rule::Worker | Rule::ClientRemains)) if age < EAGER_FOR => {
                SHORTEST_PAUSE
            }
            (_, Some(Rule::ClientRemains)) => (age / PAUSE_DIVISOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE_WITH_A_CLIENT),
            _ => (age / PAUSE_DIVISOR).clamp(GRACE, LONGEST_PAUSE),
        }
    }
}

impl Group {
    /// Takes the roots that it has now, each with its main process. True if any came or went.
    pub fn update(
        &mut self,
        now: Moment,
        roots: &BTreeMap<ProcessId, ProcessId>,
        lives: impl Fn(ProcessId) -> bool,
    ) -> bool {
        let has_changed = !self.trees.keys().eq(roots.keys());
        self.trees.retain(|root, _| roots.contains_key(root));
        for (root, main) in roots {
            let tree = self.trees.entry(*root).or_insert_with(|| Orphan::new(*main, now));
            // A script's commands come and go, and its finding should not.
            if !lives(tree.main) {
                tree.main = *root;
            }
        }
        has_changed
    }

    /// A further starter's or harness's end begins a tree's time anew. True if there was one.
    pub fn note_ends(&mut self, host: &Host) -> bool {
        let mut is_news = false;
        for (root, tree) in &mut self.trees {
            let origins = [*root, tree.main].into_iter().filter_map(|id| host.orphans.origin(id));
            let descents = origins.flat_map(|it| it.job.iter().map(|job| &job.descent).chain([&it.descent]));
            let ended = descents.flat_map(|it| &it.starters).filter(|it| !host.tree.is_running(it.id)).count();
            if mem::replace(&mut tree.ended_starters, ended) < ended {
                tree.found = host.now;
                is_news = true;
            }
        }
        is_news
    }

    pub fn plan_next_examination(&mut self, now: Moment) {
        self.due = now + self.trees.values().map(|it| it.pause(now)).min().unwrap_or(LONGEST_PAUSE);
    }
}
