//! Rules 16 to 18 as the manual has them, over the truth.

use std::time::Duration;

use monitor_core::domain::{LeakClass, Moment, ProcessId};

use super::truth::*;
use crate::conduct::Work;
use crate::runner::MINUTE;
use crate::world::{Channel, World};

pub const GRACE: Duration = Duration::from_secs(5);
/// 1% of a core, over the longest sample that may lead to a signal.
const IDLE_CPU: Duration = Duration::from_millis(100);
/// A process is looked at when it is a second old, and an end is noticed within a second.
pub const TO_NOTICE: Duration = Duration::from_secs(2);
/// How often a job with a client is examined, and so how well the end of a connection is known.
const CLIENT_PAUSE: Duration = Duration::from_secs(10);

/// What the core could not have known, because of a fault that the history put in.
#[derive(Clone, Copy, PartialEq)]
pub enum Excuse {
    /// The record of a `nohup` is missing, and Node.js has wiped its trace or an earlier one hides it.
    Nohup,
    /// The record of a `setsid` is missing, and its session looks like one that a harness or a server's client gives.
    Setsid,
    /// A record that links it to a harness, a supervisor or a marked wrapper is missing.
    Ancestor,
    /// A client came and went while records were lost or the daemon was down, or before a late look had found the port.
    Visit,
    /// Work or a client came after the examination, whose answer was late.
    LateAnswer,
}

/// The first reason to leave it alone.
pub type Objection = Result<(), &'static str>;

fn unless(is_so: bool, objection: &'static str) -> Objection {
    if is_so { Err(objection) } else { Ok(()) }
}

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub truth: &'a Truth,
    pub world: &'a World,
    pub excuses: &'a [Excuse],
    /// A server or a worker that listens may be flagged.
    pub is_only_flagged: bool,
}

impl Case<'_> {
    /// Whether `root` is abandoned as one of this class, and takes `victim` with it.
    pub fn judge(self, class: LeakClass, root: ProcessId, victim: ProcessId) -> Objection {
        match class {
            LeakClass::Server => self.server(root, victim),
            LeakClass::Worker => self.worker(root, victim),
            LeakClass::Job => self.job(root, victim),
        }
    }

    fn server(self, root: ProcessId, victim: ProcessId) -> Objection {
        let (world, conduct) = (self.world, &self.world.tasks[&root].conduct);
        let input = conduct.awaits.filter(|_| conduct.has_executed).ok_or("it waits for no input from an exec")?;
        self.is_left_idle(root, victim, &[])?;
        let pipe = &world.pipes[input as usize];
        unless(world.writers(input).next().is_some(), "its input is held")?;
        unless(world.now.since(pipe.last_close) < GRACE, "its input has only just ended")?;
        unless(pipe.unread_bytes > 0, "its input is not drained")
    }

    fn worker(self, root: ProcessId, victim: ProcessId) -> Objection {
        let (world, task) = (self.world, &self.world.tasks[&root]);
        let is_runtime = [&b"node"[..], b"python3"].contains(&world.name(root));
        unless(!is_runtime || task.creator.is_none_or(|it| world.name(it) != world.name(root)), "it is of no pool")?;
        unless(!task.conduct.has_no_timer, "it has a timer")?;
        self.is_left_idle(root, victim, &[Work::Spins])?;
        let is_outside = |id: ProcessId| {
            !matches!(self.truth.part(id), Part::Worker | Part::Tracker | Part::Server) && self.stays(id, root)
        };
        unless(task.conduct.pipe_ends.iter().any(|end| world.across(*end).any(is_outside)), "it has a live peer")?;
        let is_its = |it: &&Channel| it.holders.contains(&root) && it.opened <= self.known_until(root);
        unless(world.channels.iter().filter(is_its).any(|it| self.stays(it.server, root)), "it has a connection")
    }

    /// What servers and workers have in common.
    fn is_left_idle(self, root: ProcessId, victim: ProcessId, other_work: &[Work]) -> Objection {
        let (truth, world, starters) = (self.truth, self.world, self.truth.starters(self.world, root));
        let owner = *starters.last().unwrap();
        unless(!starters.iter().any(|it| self.has_long_ended(*it)), "its starters live, or the grace is not over")?;
        unless(matches!(truth.part(owner), Part::Supervisor | Part::Terminal), "a service or a terminal ran it")?;
        let has_mark = |id: &ProcessId| world.variable(*id, MARK).is_some() && !self.may_be_unlinked(root, *id);
        unless(starters.iter().any(has_mark), "a starter has a keep mark")?;
        self.is_not_handed_off(owner, root)?;
        self.is_not_handed_off(owner, victim)?;
        let (to, grace) = (self.known_until(root), GRACE.as_nanos() as u64);
        // That a hand-off may have been missed does not make the work of what was handed off the root's.
        let is_its_own = |id| Case { excuses: &[], ..self }.is_not_handed_off(root, id).is_ok();
        let goes = |id: &ProcessId| {
            self.is_not_handed_off(owner, *id).is_ok() && is_its_own(*id) && truth.processes[id].born <= to
        };
        for id in subtree(world, root).filter(goes).filter(|id| truth.part(*id) != Part::Tracker) {
            let conduct = &world.tasks[&id].conduct;
            let spent = |work| conduct.time_spent(work, Moment(to.0 - grace), to);
            unless(spent(Work::Writes) > Duration::ZERO, "it writes")?;
            unless([Work::Computes].iter().chain(other_work).any(|it| spent(*it) > IDLE_CPU), "it computes")?;
            unless(conduct.has_window, "it has a window")?;
            unless(world.ports.contains_key(&id) && !self.is_only_flagged, "it listens")?;
        }
        Ok(())
    }

    fn job(self, root: ProcessId, victim: ProcessId) -> Objection {
        let (world, harnesses) = (self.world, self.truth.harnesses(self.world, root));
        let nearest = *harnesses.first().ok_or("no harness started it")?;
        let known = || harnesses.iter().filter(|it| **it == nearest || !self.may_be_unlinked(root, **it));
        unless(!known().all(|it| self.has_long_ended(*it)), "a harness lives, or the grace is not over")?;
        self.is_not_handed_off(nearest, victim)?;
        // One that has shed its parent's changed cookie is that parent's business for as long as that lives.
        let shelters = world
            .lineage(victim)
            .take_while(|it| *it != nearest)
            .filter(|it| self.is_not_handed_off(nearest, *it).is_err());
        let ended = known().copied().chain(shelters).filter_map(|it| Some(world.tasks[&it].end?.at)).max().unwrap();
        for id in parents(world, victim) {
            unless(world.tasks[&id].conduct.has_window, "it has a window")?;
            unless(self.last_use(id, ended).is_some_and(|at| world.now.since(at) < IDLE_AFTER), "it is in use")?;
        }
        Ok(())
    }

    /// By a client that does not go with the job, from a minute before its harness `ended`.
    fn last_use(self, server: ProcessId, ended: Moment) -> Option<Moment> {
        let (truth, world) = (self.truth, self.world);
        let family = truth.family(world, server);
        let last_use = |channel: &Channel| {
            if !channel.holders.is_empty() {
                return Some(world.now).filter(|_| channel.holders.iter().any(|it| self.stays(*it, server)));
            }
            let is_heard = channel.opened > truth.processes[&server].born + TO_NOTICE
                && channel.opened + MINUTE > ended + TO_NOTICE;
            let closed = Moment(channel.last_use.0.saturating_sub(CLIENT_PAUSE.as_nanos() as u64));
            let at = is_heard
                .then_some(channel.opened)
                .max(Some(closed).filter(|it| *it > channel.opened.max(ended + GRACE)))?;
            let was_missed = self.excuses.contains(&Excuse::Visit)
                && !family.is_undisturbed()
                && (!channel.was_watched || family.missed >= Some(channel.opened));
            (eldest(world, channel.all_holders[0]) != eldest(world, server) && !was_missed).then_some(at)
        };
        let is_its = |it: &&Channel| it.server == server && it.opened <= self.known_until(server);
        world.channels.iter().filter(is_its).filter_map(last_use).max()
    }

    /// Anywhere on the way from below `starter` down to the process.
    fn is_not_handed_off(self, starter: ProcessId, id: ProcessId) -> Objection {
        let (truth, world) = (self.truth, self.world);
        for step in world.lineage(id).take_while(|it| *it != starter) {
            let process = &truth.processes[&step];
            let ignores_hangup = |id| world.tasks[&id].ignores_hangup;
            let is_handed_off = match process.hand_off {
                Some(HandOff::Nohup) if process.was_missed && self.excuses.contains(&Excuse::Nohup) => {
                    ignores_hangup(id) && !world.lineage(step).skip(1).any(ignores_hangup)
                }
                Some(HandOff::Setsid) if process.was_missed && self.excuses.contains(&Excuse::Setsid) => {
                    let mut servers = truth.processes.keys().filter(|it| truth.part(**it) == Part::Server);
                    let is_servers = servers.any(|it| *it == step || truth.starters(world, *it).contains(&step));
                    !is_servers && world.tasks[&step].creator.is_some_and(|it| truth.part(it) != Part::Harness)
                }
                Some(HandOff::Cookie) => world.variable(id, COOKIE).is_some(),
                other => other.is_some(),
            };
            unless(is_handed_off && !self.may_be_unlinked(id, step), "it was handed off")?;
            unless(process.part == Part::Supervisor && !self.may_be_unlinked(id, step), "it is a service")?;
        }
        Ok(())
    }

    /// Whether a process is sure to outlast a reap of `other`.
    fn stays(self, id: ProcessId, other: ProcessId) -> bool {
        let (truth, world) = (self.truth, self.world);
        let goes_as_job = || {
            let harnesses = truth.harnesses(world, id);
            harnesses.last().is_some_and(|it| !world.is_running(*it))
                && self.is_not_handed_off(harnesses[0], id).is_ok()
        };
        let is_same_tree = parents(world, id).last() == parents(world, other).last();
        world.is_running(id)
            && (eldest(world, id) != eldest(world, other) || !(is_same_tree || goes_as_job()))
            && truth.processes.get(&id).is_none_or(|it| it.signalled.is_none())
    }

    /// A step on the way up to the ancestor was missed, and procfs no longer shows the way either.
    fn may_be_unlinked(self, id: ProcessId, ancestor: ProcessId) -> bool {
        let mut way = self.world.lineage(id).take_while(|it| *it != ancestor).chain([ancestor]);
        self.excuses.contains(&Excuse::Ancestor)
            && way.any(|it| self.truth.processes[&it].was_missed)
            && !parents(self.world, id).any(|it| it == ancestor)
    }

    fn has_long_ended(self, id: ProcessId) -> bool {
        self.world.tasks[&id].end.is_some_and(|end| self.world.now.since(end.at) >= GRACE)
    }

    fn known_until(self, id: ProcessId) -> Moment {
        let is_late = self.excuses.contains(&Excuse::LateAnswer) && self.truth.family(self.world, id).had_late_answer;
        self.truth.processes[&id].examined.filter(|_| is_late).unwrap_or(self.world.now)
    }
}
