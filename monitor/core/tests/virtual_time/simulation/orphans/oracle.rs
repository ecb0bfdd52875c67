//! Judges each signal and each finding at the moment that it comes.

use std::time::Duration;

use monitor_core::Input;
use monitor_core::domain::{Detail, Event, LeakClass, Moment, ProcessId, Signal};
use monitor_core::messages::Request;

use super::rules::{Case, Excuse, GRACE};
use super::truth::*;
use crate::runner::Observer;
use crate::world::{INIT, World};

/// From the end of an owner or a harness to the first signal or finding.
const PROMPTLY: Duration = Duration::from_secs(10);
const EXCUSES: [(&[Excuse], &str); 7] = [
    (&[], "needed no excuse"),
    (&[Excuse::LateAnswer], "excused: it changed while an answer was late"),
    (&[Excuse::Visit], "excused: a visit was missed"),
    (&[Excuse::Nohup], "excused: a nohup was missed and left no trace"),
    (&[Excuse::Setsid], "excused: a setsid was missed and looks like a given session"),
    (&[Excuse::Ancestor], "excused: the link to an ancestor was missed"),
    (
        &[Excuse::LateAnswer, Excuse::Visit, Excuse::Nohup, Excuse::Setsid, Excuse::Ancestor],
        "excused: by several faults",
    ),
];

impl Truth {
    /// The class and the root of an abandoned tree that the process is in, or is a wrapper of.
    fn convict(
        &mut self,
        world: &World,
        id: ProcessId,
        classes: &[LeakClass],
        is_only_flagged: bool,
    ) -> (LeakClass, ProcessId) {
        assert!(world.variable(id, MARK).is_none(), "{id} has a keep mark");
        assert!(!world.tasks[&id].conduct.has_window, "{id} has a window");
        let is_wrapped = |it: &&ProcessId| self.part(id) == Part::Wrapper && self.starters(world, **it).contains(&id);
        let wrapped = self.processes.keys().filter(is_wrapped).copied();
        let roots: Vec<_> = world.lineage(id).filter(|it| *it != INIT).chain(wrapped).collect();
        let mut objections = Vec::new();
        for (excuses, name) in EXCUSES {
            let case = Case { truth: self, world, excuses, is_only_flagged };
            for (root, class) in roots.iter().flat_map(|root| classes.iter().map(|class| (*root, *class))) {
                let is_below = !world.lineage(id).any(|it| it == root);
                if (is_below && class == LeakClass::Job) || !self.may_head_a_tree(world, root) {
                    continue;
                }
                match case.judge(class, root, id) {
                    Ok(()) => {
                        self.count(name);
                        return (class, root);
                    }
                    Err(why) if excuses.is_empty() => objections.push(format!("{root} as a {}: {why}", class.name())),
                    Err(_) => {}
                }
            }
        }
        panic!("{id} is not abandoned: {objections:#?}");
    }

    /// The end of one that died unheard, or while an answer was late, does not save what goes with it.
    fn may_head_a_tree(&self, world: &World, id: ProcessId) -> bool {
        let was_examined = self.processes[&id].examined.is_some() && !self.family(world, id).is_undisturbed();
        world.is_running(id) || self.processes[&id].signalled.is_some() || was_examined
    }

    /// Where the last thing to happen to the family was the end that abandoned this tree.
    fn check_delay(&mut self, world: &World, class: LeakClass, root: ProcessId, duty: &'static str) {
        let family = self.family(world, root);
        let starters = if class == LeakClass::Job { self.harnesses(world, root) } else { self.starters(world, root) };
        let Some(ended) = starters.iter().filter_map(|it| Some(world.tasks[it].end?.at)).max() else { return };
        let has_had_clients = world
            .channels
            .iter()
            .any(|it| [it.server, it.all_holders[0]].into_iter().any(|id| eldest(world, id) == eldest(world, root)));
        let has_worked = world.tasks.iter().any(|(id, it)| {
            !it.conduct.spells.is_empty() && class != LeakClass::Job && eldest(world, *id) == eldest(world, root)
        });
        let is_last = ended >= family.changed && family.signalled < family.changed;
        if family.is_undisturbed() && !family.had_unsure_scope && is_last && !has_had_clients && !has_worked {
            let delay = world.now.since(ended);
            assert!(delay <= PROMPTLY || family.may_have_waited, "{root} came {delay:?} after the end");
            self.count(if delay <= PROMPTLY { duty } else { "excused: late, within a minute of a late answer" });
        }
    }
}

impl Observer for Truth {
    fn input(&mut self, world: &World, _: Moment, input: &Input) {
        match input {
            Input::Reload(_) => self.scopes = self.next_scopes.take().unwrap(),
            _ => self.readings.hear(input, |id| world.is_running(id), |_| None),
        }
    }

    fn request(&mut self, world: &World, request: &Request) {
        self.readings.read(world, &self.scopes, request, &[]);
        match request {
            Request::Examine(request) => {
                for id in &request.processes {
                    self.process(*id).examined = Some(world.now);
                }
            }
            Request::Look(requests) => {
                let is_young = |id: ProcessId| world.now.since(id.started()) < Duration::from_secs(1);
                assert!(!requests.iter().any(|it| is_young(it.id)), "a process under a second old is looked at");
            }
            _ => {}
        }
    }

    fn event(&mut self, world: &World, event: &Event) {
        self.check_event(world, event);
        if let (Detail::ProcessKilled { .. }, Some(victim), true) = (&event.detail, &event.subject, event.dry_run) {
            self.process(victim.id).condemned = Some(world.now);
        }
        if let (Detail::WorkloadAbandoned { .. }, Some(facts)) = (&event.detail, &event.workload) {
            let rule = event.verdict.as_ref().unwrap().rule;
            let class = LeakClass::ALL.into_iter().find(|it| it.rule() == rule).unwrap();
            let (_, root) = self.convict(world, facts.id, &[class], true);
            self.count(["flagged: server", "flagged: worker", "flagged: job"][class as usize]);
            self.check_delay(world, class, root, "due: finding in time");
        }
    }

    fn signal(&mut self, world: &World, id: ProcessId, signal: Signal) {
        assert!(self.processes.contains_key(&id) && id != INIT, "{id} is of no family");
        assert!(self.part(id) != Part::Tracker, "{id} is a resource tracker");
        let is_known = |it: &ProcessId| *it == id || !self.processes[it].was_missed;
        let is_protected = |it: ProcessId| self.is_protected(world, it) && parents(world, it).all(|it| is_known(&it));
        assert!(!subtree(world, id).any(is_protected), "{id} is protected");
        let classes = self.classes_reaped_around(world, id);

        let process = &self.processes[&id];
        let mut above =
            world.lineage(id).take_while(|it| self.processes[it].hand_off.is_none()).zip(world.lineage(id).skip(1));
        let is_born_in_a_reap = above.any(|(child, creator)| {
            self.processes[&creator].signalled.is_some_and(|at| at < self.processes[&child].born)
        });
        if is_born_in_a_reap {
            self.count("reaped: born during a reap");
        } else if let Some(first) = process.signalled {
            let has_had_time = world.now.since(first) + Duration::from_millis(1) >= GRACE;
            assert!(signal != Signal::Kill || has_had_time, "{id} gets SIGKILL too soon");
            self.count(if signal == Signal::Kill { "SIGKILL after SIGTERM" } else { "SIGTERM again" });
        } else {
            assert!(signal == Signal::Terminate, "{id} gets {signal:?} first");
            let (class, root) = self.convict(world, id, &classes, false);
            self.count(["reaped: server", "reaped: worker", "reaped: job"][class as usize]);
            if self.scopes.has_a_dry_run() {
                self.count("reaped: beside a dry run");
            }
            if class == LeakClass::Job && world.channels.iter().any(|it| it.server == id) {
                self.count("reaped: job that had a client");
            }
            self.check_delay(world, class, root, "due: first signal in time");
        }
        self.process(id).signalled.get_or_insert(world.now);
        self.family_mut(world, id).signalled = world.now;
    }
}
