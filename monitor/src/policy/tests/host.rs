//! Runs the policy on a made-up kernel as the engine does on a real one, with each answer as late as a test likes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use monitor_common::Port;

use crate::ledger::format::Contents;
use crate::model::identity::ProcessId;
use crate::model::image::Classifier;
use crate::model::inspection::{Channels, Client, Directory, Inspection, InspectionRequest, ProfileQuery, Throwaway};
use crate::model::observation::{Observation, Removal};
use crate::model::survey::{Activity, Survey, Vitals};
use crate::model::workload::Force;
use crate::policy::tests::world::{THROWAWAY, World, classifier, image};
use crate::policy::{Action, Blow, Inheritance, Mode, Settings, Warden};
use crate::report::event::Event;
use crate::report::redact::Text;

pub const MINUTE: Duration = Duration::from_mins(1);

pub struct Host {
    pub world: World,
    pub classifier: Arc<Classifier>,
    pub settings: Settings,
    pub one_off: bool,
    /// None while procwarden is down.
    pub warden: Option<Warden>,
    pub own: ProcessId,
    /// By workload.
    pub clients: BTreeMap<ProcessId, ProcessId>,
    pub activity: BTreeMap<ProcessId, Activity>,
    /// What every workload is found to listen on.
    pub ports: Vec<Port>,
    pub inspections: usize,
    /// The client that each workload's last trial found.
    pub found_client: BTreeMap<ProcessId, Option<ProcessId>>,
    /// Also the helpers that were left to exit with their browser.
    pub signalled: Vec<ProcessId>,
    pub removed: Vec<ProcessId>,
    pub events: Vec<Event>,
    pub saves: usize,
    ledger: Contents,
    requests: VecDeque<Action>,
    answers: VecDeque<Observation>,
}

impl Host {
    pub fn new(settings: Settings, headless_server: bool) -> Host {
        Host::with(Arc::new(classifier(headless_server)), settings, 4096)
    }

    pub fn with(classifier: Arc<Classifier>, settings: Settings, pid_max: u32) -> Host {
        let mut world = World::new(image(&classifier, "tini"), pid_max);
        let own = world.fork(world.init).unwrap();
        world.exec(own, &image(&classifier, "procwarden run"));
        Host {
            world,
            classifier,
            settings,
            one_off: false,
            warden: None,
            own,
            clients: BTreeMap::new(),
            activity: BTreeMap::new(),
            ports: Vec::new(),
            inspections: 0,
            found_client: BTreeMap::new(),
            signalled: Vec::new(),
            removed: Vec::new(),
            events: Vec::new(),
            saves: 0,
            ledger: Contents::default(),
            requests: VecDeque::new(),
            answers: VecDeque::new(),
        }
    }

    pub fn spawn(&mut self, creator: ProcessId, line: &str) -> ProcessId {
        let child = self.world.fork(creator).unwrap();
        self.world.exec(child, &image(&self.classifier, line));
        child
    }

    pub fn running(settings: Settings) -> Host {
        let mut host = Host::new(settings, false);
        host.start();
        host.run_for(MINUTE);
        host
    }

    /// Returns the owner and the browser.
    pub fn script_with_browser(&mut self) -> (ProcessId, ProcessId) {
        let owner = self.spawn(self.world.init, "node script.js");
        let browser = self.spawn(owner, THROWAWAY);
        self.run_for(MINUTE);
        (owner, browser)
    }

    pub fn start(&mut self) {
        self.world.ring.clear();
        let entries = self.classifier.catalogue.workloads.clone();
        let inheritance = Inheritance { contents: self.ledger.clone(), marks_unknown_until: None, entries };
        let mode = Mode { one_off: self.one_off, ..Mode::daemon(self.own, !self.one_off) };
        self.warden = Some(Warden::new(self.settings.clone(), mode, inheritance, self.world.now));
    }

    /// As by `kill -9`.
    pub fn crash(&mut self) {
        self.warden = None;
        self.requests.clear();
        self.answers.clear();
    }

    /// One turn of the loop. True if anything is still to be answered.
    pub fn turn(&mut self) -> bool {
        let Some(warden) = &mut self.warden else { return false };
        self.world.ring.drain(..).for_each(|(at, observation)| warden.observe(at, observation));
        if let Some(answer) = self.answers.pop_front() {
            warden.observe(self.world.now, answer);
        }
        warden.advance(self.world.now);
        for strike in warden.strikes() {
            let victim = strike.victim();
            let name = self.world.tasks[&victim].image.name();
            let blow = match self.world.is_alive(victim) {
                _ if !warden.confirms(&strike) => continue,
                false => Blow::Missed,
                true if strike.expected_name().is_some_and(|expected| expected != name) => Blow::Stranger,
                true if strike.force() == Some(Force::LetExit) => Blow::Withheld { memory_bytes: 1 },
                true => Blow::Dealt { memory_bytes: 1 },
            };
            if let (Blow::Dealt { .. } | Blow::Withheld { .. }, Some(force)) = (blow, strike.force()) {
                self.signalled.push(victim);
                // Every other process ignores a signal that it can.
                if force == Force::Kill || (force != Force::LetExit && victim.pid % 2 == 0) {
                    self.world.kill(victim, self.own);
                }
            }
            warden.struck(self.world.now, &strike, blow);
        }
        self.events.extend(warden.take_events());
        let is_request = |action: &Action| {
            !matches!(action, Action::Watch(_) | Action::Unwatch(_) | Action::WatchPort(_) | Action::UnwatchPort(_))
        };
        self.requests.extend(warden.take_actions().into_iter().filter(is_request));
        !(self.requests.is_empty() && self.answers.is_empty() && self.world.ring.is_empty())
    }

    /// A worker does one job. The policy hears of it at a later turn.
    pub fn work(&mut self) {
        let answer = match self.requests.pop_front() {
            Some(Action::Sweep) => Observation::Swept(self.world.snapshot()),
            Some(Action::Inspect(request)) => Observation::Inspected(Box::new(self.inspect(&request))),
            Some(Action::Survey(request)) => {
                let vitals = request.workloads.iter().map(|request| Vitals {
                    workload: request.workload,
                    stopped: false,
                    executable_replaced: false,
                    cpu: Duration::ZERO,
                    activity: Some(self.activity.get(&request.workload).cloned().unwrap_or_default()),
                });
                Observation::Surveyed(Survey { vitals: vitals.collect(), ..Survey::default() })
            }
            Some(Action::Remove { workload, .. }) => {
                self.removed.push(workload);
                Observation::Removed { workload, outcome: Removal::Nothing }
            }
            Some(Action::Save) => {
                self.saves += 1;
                self.ledger = self.warden.as_ref().and_then(Warden::ledger).unwrap_or_else(|| self.ledger.clone());
                return;
            }
            _ => return,
        };
        self.answers.push_back(answer);
    }

    /// Takes a turn, and stops with an inspection made but not yet heard.
    pub fn work_until_inspected(&mut self) {
        self.turn();
        let before = self.inspections;
        while self.inspections == before {
            assert!(!self.requests.is_empty(), "no inspection was asked for");
            self.work();
        }
    }

    fn inspect(&mut self, request: &InspectionRequest) -> Inspection {
        let id = request.workload;
        self.inspections += 1;
        let unanswered = request.unanswered(Text::new("its sockets"));
        if !request.plan.servers.iter().any(|&server| self.world.is_alive(server)) {
            return unanswered;
        }
        let holder = self.clients.get(&id).copied().filter(|&client| self.world.is_alive(client));
        let holder = holder.filter(|client| request.trial.as_ref().is_some_and(|query| !query.dying.contains(client)));
        if request.trial.is_some() {
            self.found_client.insert(id, holder);
        }
        let clients = holder.map(|_| Client { holder, channel: Text::new("port 1"), is_pipe: false });
        let profile = request.profile.clone().map(|ProfileQuery { path, singleton_folder, .. }| Throwaway {
            profile: Directory { path, device: 1, inode: 1, born: None },
            singleton: None,
            singleton_folder,
            mount_namespace: 1,
            uid: 1000,
            gid: 1000,
        });
        let (clients, ports) = (clients.into_iter().collect(), self.ports.clone());
        let channels = Ok(Channels { clients, ports, ..Channels::default() });
        let profile = profile.map(|found| (found, None));
        Inspection { channels, profile, keep_mark: Some(false), process_group: Some(1), ..unanswered }
    }

    /// Lets time pass, with every answer given at once.
    pub fn run_for(&mut self, span: Duration) {
        let end = self.world.now + span;
        loop {
            for turn in 0.. {
                assert!(turn < 10_000, "the policy never comes to rest");
                self.world.finish_the_dying();
                self.work();
                if !self.turn() {
                    break;
                }
            }
            if self.world.now >= end {
                return;
            }
            let warden = self.warden.as_ref().unwrap();
            // Looking for new members a hundred times a second finds nothing here.
            let due = warden.timers.first().map_or(end, |(due, _)| *due);
            self.world.now = due.min(end).max(self.world.now);
        }
    }

    /// The rules of the events with this action on this workload.
    pub fn rules_of(&self, action: &str, workload: ProcessId) -> Vec<u8> {
        let is_on_it = |event: &&Event| event.workload.as_ref().is_some_and(|facts| facts.id == workload);
        let events = self.events.iter().filter(|event| event.detail.action() == action).filter(is_on_it);
        events.map(|event| event.verdict.as_ref().map_or(0, |verdict| verdict.rule.number())).collect()
    }
}
