//! One random history: what happens next, to whom, and which faults come with it.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::Duration;

use fastrand::Rng;
use monitor_core::domain::{LeakClass, ProcessId};

use super::liveness;
use super::rules::TO_NOTICE;
use super::truth::*;
use crate::conduct::Work;
use crate::runner::{MINUTE, Runner};
use crate::simulation::Story;
use crate::simulation::scopes::{CGROUPS, Scopes};
use crate::world::{DIRECTORY_UID, FAILED, INIT, KILLED};

const STEPS: usize = 14;
/// Low enough for pids to be reused.
const PID_MAX: u32 = 24;
/// The most that one step starts.
const ROOM: usize = 9;
const PAUSES_MS: [u64; 10] = [0, 20, 400, 1500, 1500, 3000, 3000, 4500, 12_000, 70_000];
const LONGEST_DELAY: Duration = Duration::from_secs(3);
/// Enough for a look, and for a write of the ledger.
const TO_SETTLE: Duration = Duration::from_secs(4);

pub struct History {
    pub runner: Runner<Truth>,
    pub story: Story,
    is_told: bool,
    pub(super) random: Rng,
    pub(super) has_faults: bool,
    has_reloads: bool,
    /// Without this there is one policy, one user and one cgroup.
    pub(super) has_scopes: bool,
    /// Without this nothing is handed off, kept or protected, which leaves more to reap.
    pub(super) has_innocents: bool,
    pub(super) last_port: u16,
    /// A client that belongs to no family.
    visitor: ProcessId,
}

impl History {
    /// The story is kept only if it `is_told`.
    pub fn new(seed: u64, is_told: bool) -> History {
        let mut random = Rng::with_seed(seed);
        let (has_scopes, host) = (random.bool(), (CHOICES.settings)(&mut random));
        let scopes = Scopes::draw(&mut random, host, has_scopes, CHOICES);
        let mut runner = Runner::observed(policy(&scopes), Truth::new(scopes.clone()));
        let visitor = runner.world.spawn(INIT, "viewer");
        runner.world.pid_max = PID_MAX;
        runner.start();
        runner.run_for(Duration::from_secs(2));
        let (has_faults, has_reloads, has_innocents) = (random.bool(), random.u8(..3) == 0, random.u8(..3) > 0);
        let story = Story::new();
        let mut history = History {
            runner,
            story,
            is_told,
            random,
            has_faults,
            has_reloads,
            has_scopes,
            has_innocents,
            last_port: 0,
            visitor,
        };
        history.tell("configs", INIT, &scopes);
        history
    }

    pub fn run(&mut self) {
        for _ in 0..STEPS {
            if self.has_faults {
                self.begin_fault();
            }
            self.act();
            self.note_nameless_users();
            let pause = Duration::from_millis(self.random.choice(PAUSES_MS).unwrap());
            self.pause(pause);
        }
        self.recover();
        self.runner.run_for(MINUTE * 10);
        liveness::check(&mut self.runner);
    }

    pub(super) fn one_in(&mut self, odds: u8) -> bool {
        self.random.u8(..odds) == 0
    }

    pub(super) fn is_missed(&self) -> bool {
        self.runner.world.is_full || self.runner.core.is_none()
    }

    pub(super) fn tell(&mut self, what: &'static str, id: ProcessId, detail: &dyn Debug) {
        let (is_missed, Runner { world, observer, .. }) = (self.is_missed(), &mut self.runner);
        observer.count(what);
        let follows_late_answer = observer.last_late_answer.is_some_and(|at| world.now.since(at) < MINUTE);
        let family = observer.family_mut(world, id);
        family.changed = world.now;
        family.may_have_waited |= follows_late_answer;
        for family in observer.families.values_mut().filter(|_| is_missed) {
            family.missed = Some(world.now);
        }
        if self.is_told {
            self.story.push((world.now, what, id, format!("{detail:?}{}", if is_missed { " (missed)" } else { "" })));
        }
    }

    fn pick(&mut self, suits: impl Fn(&Runner<Truth>, ProcessId) -> bool) -> Option<ProcessId> {
        let runner = &self.runner;
        let running = runner.observer.processes.keys().filter(|id| **id != INIT && runner.world.is_running(**id));
        self.random.choice(running.copied().filter(|id| suits(runner, *id)).collect::<Vec<_>>())
    }

    fn pick_part(&mut self, parts: &[Part]) -> Option<ProcessId> {
        self.pick(|runner, id| parts.contains(&runner.observer.part(id)))
    }

    /// None if there is nobody to do it to.
    fn act(&mut self) -> Option<()> {
        use Part::*;
        let taken: BTreeSet<_> =
            self.runner.world.live.values().flat_map(|id| [id.pid, self.runner.world.tasks[id].session]).collect();
        let has_room = taken.len() + ROOM < PID_MAX as usize;
        let Some(starter) = self.pick_part(&[Script, Harness, Terminal, Supervisor]) else {
            return self.one_in(2).then_some(INIT).filter(|_| has_room).map(|id| self.start_below(id));
        };
        match self.random.u8(..20) {
            0..5 if has_room => self.start_below(starter),
            5..7 if has_room => self.pick_part(&[Server, Worker, Tool]).map(|id| self.start_below(id))?,
            7..11 => self.end(starter),
            11 => self.pick_part(&[Wrapper]).map(|id| self.end(id))?,
            12 => self.pick(|_, _| true).map(|id| self.end(id))?,
            14 if has_room => self.run_short_commands(starter),
            13 => {
                let client = self.pick_part(&[Script])?;
                self.tell("closed inputs", client, &());
                self.runner.observer.process(client).closes.push(self.runner.world.now);
                self.runner.world.close_pipes(client);
            }
            _ => {}
        }
        match self.random.u8(..10) {
            0..3 => self.pick_part(&[Server, Worker, Tool]).map(|id| self.change_work(id)),
            3..6 => self.pick(|runner, id| runner.world.ports.contains_key(&id)).map(|id| self.use_port(id)),
            6 if self.has_reloads && self.runner.core.is_some() => self.reload(),
            7 if self.has_scopes && self.one_in(2) => self.pick(|_, _| true).map(|id| self.unsettle_scope(id)),
            _ => None,
        }
    }

    fn unsettle_scope(&mut self, id: ProcessId) {
        match self.random.u8(..4) {
            0 => {
                self.runner.world.directory_is_down ^= true;
                self.tell("failures of the directory", INIT, &{ self.runner.world.directory_is_down });
            }
            1 => {
                self.runner.world.task(id).hides_cgroup ^= true;
                self.tell("hidden cgroups", id, &{ self.runner.world.tasks[&id].hides_cgroup });
            }
            _ => {
                let cgroup = self.random.choice(CGROUPS).unwrap();
                self.tell("moves", id, &cgroup);
                self.runner.world.move_to(id, cgroup);
            }
        }
        let Runner { world, observer, .. } = &mut self.runner;
        observer.family_mut(world, id).had_unsure_scope = true;
    }

    pub(super) fn end(&mut self, id: ProcessId) {
        let status = self.random.choice([0, FAILED, KILLED]).unwrap();
        self.tell("ends", id, &status);
        match status {
            KILLED => self.runner.world.kill(id, INIT),
            _ => self.runner.world.exit(id, status),
        }
    }

    /// One that has begun to spin never does anything else.
    pub(super) fn change_work(&mut self, id: ProcessId) {
        let conduct = &self.runner.world.tasks[&id].conduct;
        let may_spin = conduct.spells.is_empty() && self.runner.observer.part(id) == Part::Server;
        let (what, work) = match conduct.work() {
            Work::Spins => return,
            Work::Computes | Work::Writes => ("rests", Work::Nothing),
            Work::Nothing if may_spin && self.one_in(3) => ("spins", Work::Spins),
            Work::Nothing if self.one_in(2) => ("computes", Work::Computes),
            Work::Nothing => ("writes", Work::Writes),
        };
        self.tell(what, id, &());
        self.runner.world.set_work(id, work);
    }

    fn use_port(&mut self, server: ProcessId) {
        let insider = self.pick_part(&[Part::Script, Part::Harness, Part::Tool, Part::Worker]);
        let client = insider.filter(|it| *it != server && self.one_in(3)).unwrap_or(self.visitor);
        let is_brief = self.one_in(2);
        let what = if is_brief { "visits" } else { "connections" };
        self.tell(what, server, &format_args!("from {client}"));
        let world = &mut self.runner.world;
        world.connect(client, server);
        if is_brief {
            let now = world.now;
            for channel in world.channels.iter_mut().filter(|it| it.server == server && !it.holders.is_empty()) {
                channel.holders.clear();
                channel.last_use = now;
            }
        }
    }

    fn reload(&mut self) -> Option<()> {
        let mut scopes = self.runner.observer.scopes.clone();
        let class = self.random.choice(LeakClass::ALL)?;
        if self.has_scopes && self.one_in(2) {
            scopes.change(&mut self.random, CHOICES);
            self.tell("reloads of scopes", INIT, &scopes);
        } else if self.one_in(3) {
            scopes.any_settings(&mut self.random).dry_run ^= true;
            self.tell("reloads of dry_run", INIT, &scopes);
        } else {
            let settings = scopes.any_settings(&mut self.random);
            settings.also_reap = &settings.also_reap ^ &[class].into();
            self.tell("reloads of also_reap", INIT, &scopes);
        }
        let Runner { world, observer, .. } = &mut self.runner;
        for id in world.live.values().filter(|id| **id != INIT) {
            let Some(&Process { born, .. }) = observer.processes.get(id) else { continue };
            if world.lineage(*id).any(|it| observer.processes[&it].condemned.is_some_and(|at| at < born + TO_NOTICE)) {
                observer.process(*id).last_reload_while_condemned = world.now;
            }
        }
        let policy = policy(&scopes);
        self.runner.observer.next_scopes = Some(scopes);
        self.runner.reload(policy);
        for family in self.runner.observer.families.values_mut() {
            family.changed = self.runner.world.now + Duration::from_nanos(1);
        }
        Some(())
    }

    fn note_nameless_users(&mut self) {
        let Runner { world, observer, .. } = &mut self.runner;
        for id in world.live.values().filter(|id| world.directory_is_down && world.tasks[id].uid == DIRECTORY_UID) {
            observer.family_mut(world, *id).had_unsure_scope = true;
        }
    }

    fn begin_fault(&mut self) {
        match self.random.u8(..12) {
            0 => self.fill_ring(),
            1 if self.runner.core.is_some() => {
                self.runner.crash();
                self.tell("crashes", INIT, &());
                for process in self.runner.observer.processes.values_mut() {
                    process.was_missed |= !process.is_settled;
                }
            }
            _ => {}
        }
    }

    pub(super) fn fill_ring(&mut self) {
        self.runner.world.is_full = true;
        self.tell("losses of records", INIT, &());
    }

    fn recover(&mut self) {
        if self.is_missed() {
            self.tell(if self.runner.core.is_none() { "restarts" } else { "ends of losses" }, INIT, &());
        }
        self.runner.world.is_full = false;
        if self.runner.core.is_none() {
            self.runner.start();
            self.runner.observer.readings.restarted();
        }
    }

    fn pause(&mut self, span: Duration) {
        if self.is_missed() && self.one_in(2) {
            return self.runner.world.pass(span.min(LONGEST_DELAY));
        }
        self.recover();
        if self.has_faults && self.one_in(4) {
            return self.delay(span.min(LONGEST_DELAY));
        }
        self.runner.run_for(span);
        for process in self.runner.observer.processes.values_mut() {
            process.is_settled |= span > TO_SETTLE;
        }
    }

    /// Ends with what has been read in the meantime still unheard.
    fn delay(&mut self, span: Duration) {
        self.tell("late answers", INIT, &span);
        self.runner.observer.last_late_answer = Some(self.runner.world.now);
        for family in self.runner.observer.families.values_mut() {
            family.had_late_answer = true;
        }
        self.runner.world.pass(span);
        self.runner.turn();
        for _ in 0..self.random.u8(..3) {
            self.runner.work();
        }
        self.runner.world.pass(span / 2);
    }
}
