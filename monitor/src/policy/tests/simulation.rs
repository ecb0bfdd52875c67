//! Random histories of forks, execs, exits, pid reuse, lost records and restarts, held against an oracle that sees all.
//!
//! `PROCWARDEN_HISTORIES=N` runs that many, and `PROCWARDEN_FIRST_SEED=N` begins elsewhere.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use crate::model::identity::ProcessId;
use crate::model::image::Classifier;
use crate::model::observation::Observation;
use crate::policy::tests::host::Host;
use crate::policy::tests::world::{FAILED, THROWAWAY, classifier, image};
use crate::policy::{Settings, Warden};

const STEPS: usize = 80;
const PID_MAX: u32 = 24;

/// What a program really is. The oracle goes by this, and never by the classifier.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Plain,
    Protected,
    Wrapper,
    Nohup,
    Shell,
    Supervisor,
    Driver,
    Throwaway,
    WorthKeeping,
    /// A person's browser, or one with the keep mark.
    Untouchable,
    Helper,
}

impl Kind {
    fn is_main(self) -> bool {
        matches!(self, Kind::Driver | Kind::Throwaway | Kind::WorthKeeping | Kind::Untouchable)
    }
}

const PROGRAMS: [(Kind, &str, usize); 14] = [
    (Kind::Plain, "node script.js", 8),
    (Kind::Plain, "chromium https://a.test/", 1),
    (Kind::Protected, "precious", 1),
    (Kind::Wrapper, "sh run", 5),
    (Kind::Nohup, "nohup run", 2),
    (Kind::Shell, "bash", 1),
    (Kind::Supervisor, "supervisord", 1),
    (Kind::Driver, "chromedriver", 2),
    (Kind::Throwaway, THROWAWAY, 8),
    (Kind::WorthKeeping, "chromium --headless --user-data-dir=/home/me/profile", 3),
    (Kind::Untouchable, "chromium --remote-debugging-port=1 --user-data-dir=/home/me/profile", 1),
    (Kind::Untouchable, "PROCWARDEN_KEEP=1 chromium --headless", 1),
    (Kind::Helper, "chromium --type=zygote", 4),
    (Kind::Helper, "chrome_crashpad_handler", 2),
];

#[derive(Clone, Copy, Debug)]
struct Truth {
    kind: Kind,
    was_nohup: bool,
    has_executed: bool,
    /// Its creator was a fork of a shell, whose status says nothing about it.
    is_subshells_job: bool,
    /// The workload that it is a member of.
    root: Option<ProcessId>,
    /// How many disturbances came before its birth.
    born_in: u32,
}

#[derive(Debug)]
struct Case {
    kind: Kind,
    launchers: Vec<ProcessId>,
    is_service: bool,
    on_purpose: bool,
    /// How many disturbances came before the first of its launchers was born.
    began_in: u32,
    /// A launcher or the main process has come to a bad end.
    may_die: bool,
    /// Everything was seen, the first launcher to end failed, and nothing has spoken for it.
    must_die: bool,
    is_excused: bool,
}

struct History {
    host: Host,
    random: Rng,
    truths: BTreeMap<ProcessId, Truth>,
    cases: BTreeMap<ProcessId, Case>,
    /// Losses and restarts so far.
    disturbances: u32,
    /// There will be none.
    is_calm: bool,
    checked: usize,
    story: Vec<(&'static str, ProcessId, Option<Kind>)>,
}

impl History {
    fn launchers(&self, root: ProcessId) -> Vec<ProcessId> {
        let mut found = Vec::new();
        for id in std::iter::successors(self.host.world.tasks[&root].creator, |id| self.host.world.tasks[id].creator) {
            found.push(id);
            if !matches!(self.truths[&id].kind, Kind::Wrapper | Kind::Nohup) {
                break;
            }
        }
        found
    }

    fn descends(&self, id: ProcessId, ancestor: ProcessId) -> bool {
        std::iter::successors(Some(id), |id| self.host.world.tasks[id].creator).any(|id| id == ancestor)
    }

    fn ended_badly(&self, id: ProcessId) -> bool {
        self.host.world.tasks[&id].status.is_some_and(|status| status != 0)
    }

    fn fork(&mut self, creator: ProcessId) -> Option<ProcessId> {
        // Unless its birth is seen, a lasting fork of a main process cannot be told from a second browser.
        let Truth { kind, root, has_executed, .. } = self.truths[&creator];
        if !self.is_calm && kind.is_main() && root != Some(creator) {
            return None;
        }
        let child = self.host.world.fork(creator)?;
        self.story.extend([("parent", creator, None), ("  forks", child, Some(self.truths[&creator].kind))]);
        let (is_subshells_job, born_in) = (kind == Kind::Wrapper && !has_executed, self.disturbances);
        self.truths
            .insert(child, Truth { kind, root, was_nohup: false, has_executed: false, is_subshells_job, born_in });
        Some(child)
    }

    fn exec(&mut self, id: ProcessId, (kind, line): (Kind, &str)) {
        let before = self.truths[&id];
        let in_browser = before.root.is_some_and(|root| root != id && self.cases[&root].kind != Kind::Driver);
        // A workload's main process stays what it is, and only a browser's child becomes its helper.
        if self.cases.contains_key(&id) || (kind == Kind::Helper && !in_browser) {
            return;
        }
        let leaves = |child: &ProcessId| {
            kind != Kind::Helper
                && before.root.is_some()
                && self.truths[child].root == before.root
                && self.descends(*child, id)
        };
        let leaving: Vec<_> = self.truths.keys().copied().filter(|child| *child != id).filter(leaves).collect();
        // That these were born before the exec, and not after, cannot be told from procfs.
        if !leaving.is_empty() && !self.is_calm {
            return;
        }
        leaving.iter().for_each(|child| self.truths.get_mut(child).unwrap().root = None);
        self.story.push(("exec", id, Some(kind)));
        let is_main = kind.is_main();
        // No two browsers have the same command line, since each has its own profile.
        let line = if is_main { format!("{line} {id}") } else { line.to_owned() };
        let image = image(&self.host.classifier, &line);
        // The name check before a signal cannot show an exec of the same file. The probes reserve room for that record.
        let was_full = self.host.world.is_full;
        self.host.world.is_full &= before.root.is_none() || image.name() != self.host.world.tasks[&id].image.name();
        self.host.world.exec(id, &image);
        self.host.world.is_full = was_full;
        let root = if is_main { Some(id) } else { before.root.filter(|_| kind == Kind::Helper) };
        let was_nohup = before.was_nohup || kind == Kind::Nohup;
        self.truths.insert(id, Truth { kind, root, was_nohup, has_executed: true, ..before });
        // The oracle follows no change of role. It only stops insisting.
        for (root, case) in &mut self.cases {
            case.is_excused |= case.launchers.contains(&id) || (before.root == Some(*root) && kind != Kind::Helper);
        }
        if is_main {
            let launchers = self.launchers(id);
            let (owner, wrappers) = launchers.split_last().unwrap();
            let is_nohup = |id: &ProcessId| self.truths[id].was_nohup;
            let case = Case {
                kind,
                is_service: self.truths[owner].kind == Kind::Supervisor,
                on_purpose: self.truths[owner].kind == Kind::Shell || is_nohup(&id) || wrappers.iter().any(is_nohup),
                began_in: self.truths[owner].born_in,
                may_die: false,
                must_die: false,
                is_excused: launchers
                    .iter()
                    .any(|&id| !self.host.world.is_well(id) || self.truths[&id].kind == Kind::Nohup),
                launchers,
            };
            self.cases.insert(id, case);
        }
    }

    /// Brings the oracle up to date with the deaths so far, and checks each signal since the last call.
    fn judge(&mut self) {
        let world = &self.host.world;
        for root in self.cases.keys().copied().collect::<Vec<_>>() {
            let (then, now) = (&self.cases[&root].launchers, self.launchers(root));
            let may_die = !world.is_well(root)
                || then.iter().chain(&now).any(|&id| self.ended_badly(id) || self.host.signalled.contains(&id));
            let failed = then.iter().any(|&id| self.ended_badly(id));
            let left = then.iter().zip([&root].into_iter().chain(then)).any(|(id, below)| {
                let status = world.tasks[id].status;
                status == Some(0) || (status == Some(FAILED) && self.truths[below].is_subshells_job)
            });
            let case = self.cases.get_mut(&root).unwrap();
            case.may_die |= may_die;
            case.must_die |= failed && !left;
            case.is_excused |= left && !case.must_die;
        }
        for &victim in &self.host.signalled[self.checked..] {
            let root = self.truths[&victim].root.unwrap_or_else(|| panic!("{victim} is in no workload"));
            let case = &self.cases[&root];
            // What a sweep cannot see, the policy cannot honour: it takes the parent that it finds as the owner.
            let was_seen = case.began_in == self.disturbances;
            assert!(case.may_die, "{victim} of {root} was not doomed: {case:?}");
            // A sweep takes an orphaned fork of a main process for a workload of its own.
            let is_its = |id: &ProcessId| self.truths[id].root == Some(root);
            let is_doomed_driver = |client: &ProcessId| {
                self.truths[client]
                    .root
                    .is_some_and(|it| self.cases[&it].kind == Kind::Driver && self.cases[&it].may_die)
            };
            let mut found = self.host.found_client.iter().filter(|(id, _)| is_its(id));
            assert!(
                found.any(|(_, client)| client.as_ref().is_none_or(is_doomed_driver)),
                "{victim} of {root} had a client"
            );
            assert!(
                case.kind != Kind::Untouchable || !world.is_well(root) && !was_seen,
                "{victim} of {root}: {case:?}"
            );
            assert!(!(was_seen && case.is_service), "{victim} of {root} is a service");
            assert!(
                !(was_seen && case.on_purpose && world.is_well(root) && !self.host.signalled.contains(&root)),
                "{victim} of {root} was handed off"
            );
            assert!(!(was_seen && case.on_purpose && victim == root), "{root} was handed off");
        }
        self.checked = self.host.signalled.len();
    }

    fn step(&mut self, programs: &[(Kind, &str)], is_stormy: bool) {
        self.host.world.pass(Duration::from_micros(self.random.choice([0, 200, 3000, 15_000, 300_000]).unwrap()));
        let world = &self.host.world;
        let well: Vec<_> =
            world.live.values().copied().filter(|&id| world.is_well(id) && id != self.host.own).collect();
        let (one, other) = (*self.random.choice(&well).unwrap(), *self.random.choice(&well).unwrap());
        let (program, is_init) = (*self.random.choice(programs).unwrap(), one == world.init);
        match self.random.usize(..100) {
            0..40 => self.fork(one).into_iter().for_each(|child| self.exec(child, program)),
            40..48 => _ = self.fork(one),
            48..58 if !is_init => self.exec(one, program),
            58..68 if !is_init => {
                let status = self.random.choice([0, 0, FAILED]).unwrap();
                self.story.push((if status == 0 { "exits" } else { "fails" }, one, None));
                self.host.world.exit(one, status);
            }
            68..76 if !is_init => {
                self.story.push(("is killed", one, None));
                self.host.world.kill(one, other);
            }
            76..84 => self.host.world.finish_the_dying(),
            84..88 if self.cases.contains_key(&one) && self.truths[&other].root != Some(one) => {
                self.story.push(("gets a client", one, None));
                self.host.clients.insert(one, other);
                // It may become the owner.
                let case = self.cases.get_mut(&one).unwrap();
                case.launchers.push(other);
                case.is_excused = true;
            }
            88..92 if is_stormy => {
                self.story.push(("the ring fills", one, None));
                (self.host.world.is_full, self.disturbances) = (true, self.disturbances + 1);
            }
            92..94 if is_stormy => {
                self.story.push(("procwarden crashes", one, None));
                self.host.crash();
                self.disturbances += 1;
            }
            _ => {}
        }
        // A disturbance lasts until a sweep has mended the table.
        let is_mending = self.host.world.ring.iter().any(|(_, it)| matches!(it, Observation::Lost(_)));
        self.disturbances += u32::from(is_mending || !self.host.warden.as_ref().is_some_and(Warden::is_sure));
        self.judge();
        if self.random.usize(..4) == 0 {
            self.recover();
        }
        for _ in 0..self.random.usize(..5) {
            if self.random.bool() {
                self.host.work()
            } else {
                _ = self.host.turn()
            }
            self.judge();
        }
    }

    fn recover(&mut self) {
        if std::mem::take(&mut self.host.world.is_full) || self.host.warden.is_none() {
            self.story.push(("all is well again", self.host.own, None));
            self.disturbances += 1;
        }
        if self.host.warden.is_none() {
            self.host.start();
        }
    }

    /// Returns how many workloads had to die.
    fn conclude(&mut self) -> usize {
        self.recover();
        for _ in 0..4 {
            self.host.run_for(Duration::from_secs(6));
            self.judge();
        }
        let (world, warden) = (&self.host.world, self.host.warden.as_ref().unwrap());
        let known: Vec<_> = warden.table().live().map(|(id, _)| id).collect();
        assert_eq!(known, world.live.values().copied().collect::<Vec<_>>(), "the table is wrong");
        let shields =
            self.story.iter().filter(|(_, _, kind)| matches!(kind, Some(Kind::Protected | Kind::Untouchable)));
        let is_shielding = |root: ProcessId| shields.clone().any(|(_, id, _)| self.descends(*id, root));
        for workload in warden.workloads().values() {
            assert!(workload.trial.is_none(), "the trial of {} never ends", workload.id());
            assert!(!workload.is_doomed() || is_shielding(workload.id()), "the reap of {} never ends", workload.id());
        }
        let mut doomed = 0;
        for (&root, case) in &self.cases {
            let has_a_defence = case.is_excused || case.is_service || case.on_purpose || is_shielding(root);
            let owner_is_kept =
                self.cases.iter().any(|(&above, it)| it.kind == Kind::Untouchable && self.descends(root, above));
            if case.must_die && !has_a_defence && !owner_is_kept && case.began_in == self.disturbances {
                doomed += 1;
                let survivor = world.live.values().find(|id| self.truths[id].root == Some(root));
                assert_eq!(survivor, None, "{root} was doomed: {case:?}");
            }
        }
        doomed
    }
}

impl Drop for History {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.story.iter().for_each(|(what, id, kind)| {
                eprintln!("{what} {id} {}", kind.map_or(String::new(), |kind| format!("{kind:?}")))
            });
            self.host.events.iter().for_each(|event| eprintln!("{}: {}", event.detail.action(), event.message));
        }
    }
}

/// Returns how many signals were sent, and how many workloads had to die.
fn live_through(seed: u64, classifier: &Arc<Classifier>, programs: &[(Kind, &str)]) -> (usize, usize) {
    let mut host = Host::with(Arc::clone(classifier), Settings::default(), PID_MAX);
    let truth =
        |kind| Truth { kind, was_nohup: false, has_executed: true, is_subshells_job: false, root: None, born_in: 0 };
    let truths = [(host.world.init, truth(Kind::Supervisor)), (host.own, truth(Kind::Plain))].into();
    host.start();
    host.run_for(Duration::from_millis(20));
    let (random, cases, story) = (Rng::with_seed(seed), BTreeMap::new(), Vec::new());
    let mut history =
        History { host, random, truths, cases, disturbances: 0, is_calm: seed.is_multiple_of(3), checked: 0, story };
    // A third of the histories are calm, and a third become so half way.
    for step in 0..STEPS {
        history.step(programs, step < STEPS * (seed % 3) as usize / 2);
    }
    let doomed = history.conclude();
    (history.host.signalled.len(), doomed)
}

#[test]
fn nothing_outside_a_doomed_workload_is_signalled_and_every_doomed_workload_ends() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let (first, histories) = (number("PROCWARDEN_FIRST_SEED", 0), number("PROCWARDEN_HISTORIES", 500));
    let classifier = Arc::new(classifier(false));
    let programs: Vec<_> =
        (PROGRAMS.iter()).flat_map(|&(kind, line, weight)| std::iter::repeat_n((kind, line), weight)).collect();
    let (mut signals, mut doomed) = (0, 0);
    for seed in first..first + histories {
        let outcome = std::panic::catch_unwind(|| live_through(seed, &classifier, &programs));
        let (sent, due) = outcome.unwrap_or_else(|_| panic!("seed {seed} fails"));
        (signals, doomed) = (signals + sent, doomed + due);
    }
    println!("{histories} histories: {signals} signals, none wrong; {doomed} workloads had to end, and did");
    assert!(doomed as u64 >= histories / 10, "the histories are too tame to show anything");
}
