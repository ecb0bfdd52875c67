//! Observations and the time go in. Events, requests and signals to send come out. No I/O and no clock.

mod activity;
mod aging;
mod clients;
mod close_wait;
mod crashes;
mod findings;
mod litter;
mod marks;
mod membership;
mod memory;
mod operator;
mod ports;
mod reaping;
mod reconcile;
mod refresh;
mod rules;
mod settings;
mod shield;
#[cfg(test)]
mod tests;
mod tracking;
mod trial;
mod visitors;
mod zombies;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use monitor_common::Port;

pub use findings::Finding;
pub use memory::Inheritance;
pub use operator::Forecast;
pub use reaping::{Blow, Strike};
pub use settings::{Mode, Settings};

use crate::ledger::format::SavedWorkload;
use crate::model::identity::{Moment, ProcessId};
use crate::model::inspection::{InspectionRequest, Throwaway};
use crate::model::observation::Observation;
use crate::model::survey::SurveyRequest;
use crate::model::table::Table;
use crate::model::workload::{State, Workload};
use crate::report::event::{Detail, Event, Gauges, Subject};
use crate::report::redact::Text;

/// Changes that come within this time share one write of the ledger.
const SAVE_DELAY: Duration = Duration::from_millis(250);

/// What the policy needs done. Each of the first four is answered by one observation.
#[derive(Debug)]
pub enum Action {
    Inspect(Box<InspectionRequest>),
    Survey(SurveyRequest),
    Sweep,
    Remove {
        workload: ProcessId,
        throwaway: Box<Throwaway>,
        just_ended: bool,
    },
    /// Its end must be reported at once.
    Watch(ProcessId),
    Unwatch(ProcessId),
    WatchPort(Port),
    UnwatchPort(Port),
    Save,
}

/// A timer is never cancelled. One that no longer applies finds nothing to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Check,
    Sweep,
    Save,
    Refresh(ProcessId),
    Settle(ProcessId),
    Retry(ProcessId),
    Review(ProcessId),
    Crash(ProcessId),
    Escalate(ProcessId),
    Litter(ProcessId),
}

pub struct Warden {
    settings: Settings,
    mode: Mode,
    now: Moment,
    table: Table,
    workloads: BTreeMap<ProcessId, Workload>,
    workloads_by_user: BTreeMap<u32, usize>,
    /// The keep marks and hand-offs of live processes that are not workloads at present.
    marks: BTreeMap<ProcessId, SavedWorkload>,
    /// What the preset will take when it is old enough, as of the last operator's request.
    upcoming: BTreeMap<ProcessId, Workload>,
    /// (owner or wrapper, workload)
    dependants: BTreeSet<(ProcessId, ProcessId)>,
    reaping: BTreeSet<ProcessId>,
    ended: VecDeque<Workload>,
    sight: reconcile::Sight,
    inheritance: Option<Inheritance>,
    ports: ports::Ports,
    findings: findings::Findings,
    crashes: crashes::Crashes,
    zombies: zombies::FirstSeen,
    close_waits: close_wait::Sockets,
    litter: BTreeMap<ProcessId, litter::Litter>,
    inspections: u64,
    /// When the survey that is under way was asked for.
    surveying: Option<Moment>,
    save_due: Option<Moment>,
    last_save: Moment,
    timers: BTreeSet<(Moment, Timer)>,
    actions: Vec<Action>,
    events: Vec<Event>,
}

impl Warden {
    /// Nothing is judged until the sweep that it asks for has come back.
    pub fn new(settings: Settings, mode: Mode, inheritance: Inheritance, now: Moment) -> Warden {
        let mut warden = Warden {
            settings,
            mode,
            now,
            table: Table::default(),
            workloads: BTreeMap::new(),
            workloads_by_user: BTreeMap::new(),
            marks: BTreeMap::new(),
            upcoming: BTreeMap::new(),
            dependants: BTreeSet::new(),
            reaping: BTreeSet::new(),
            ended: VecDeque::new(),
            sight: reconcile::Sight::default(),
            inheritance: Some(inheritance),
            ports: ports::Ports::default(),
            findings: findings::Findings::default(),
            crashes: crashes::Crashes::default(),
            zombies: zombies::FirstSeen::default(),
            close_waits: close_wait::Sockets::default(),
            litter: BTreeMap::new(),
            inspections: 0,
            surveying: None,
            save_due: None,
            last_save: Moment(0),
            timers: BTreeSet::new(),
            actions: Vec::new(),
            events: Vec::new(),
        };
        warden.doubt();
        warden
    }

    /// `at` is when it happened. Observations from the probes come in the order of the ring buffer.
    pub fn observe(&mut self, at: Moment, observation: Observation) {
        self.now = self.now.max(at);
        match observation {
            Observation::Forked { child, creator, context } => self.forked(at, child, creator, context),
            Observation::Executed { id, parent, context, image, command } => {
                self.executed(at, id, parent, context, image);
                self.log_exec(at, id, command);
            }
            Observation::Exited { id, status, context } => self.exited(at, id, status, context),
            Observation::Signalled { target, signal, sender, fatal } => {
                self.signalled(at, target, signal, sender, fatal);
            }
            Observation::OomKilled(id) => self.oom_killed(at, id),
            Observation::Listening(id) => self.listening(id),
            Observation::Accepted(port) => self.accepted(at, port),
            Observation::Dialled { client, port, refused } => self.dialled(at, client, port, refused),
            Observation::Lost(count) => self.lost(count),
            Observation::Swept(snapshot) => self.swept(snapshot),
            Observation::SweepFailed => self.sweep_failed(),
            Observation::Inspected(inspection) => self.inspected(*inspection),
            Observation::Surveyed(survey) => self.surveyed(survey),
            Observation::Removed { workload, outcome } => self.removed(workload, outcome),
        }
    }

    /// Does what has fallen due. Whatever the probes saw before `now` must be observed first.
    pub fn advance(&mut self, now: Moment) {
        self.now = self.now.max(now);
        while let Some(&(due, timer)) = self.timers.first()
            && due <= self.now
        {
            self.timers.pop_first();
            match timer {
                Timer::Check => self.check(),
                Timer::Sweep => self.sweep_if_due(),
                Timer::Save => self.save_if_due(),
                Timer::Refresh(id) => self.refresh(id),
                Timer::Settle(id) => self.settle(id),
                Timer::Retry(id) => self.ask_for_trial(id),
                Timer::Review(id) => self.review(id),
                Timer::Crash(id) => self.report_crash(id),
                Timer::Escalate(id) => self.escalate(id),
                Timer::Litter(id) => self.remove_if_due(id),
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        let timer = self.timers.first().map(|(due, _)| *due);
        timer.into_iter().chain(self.reaping_deadline()).min()
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    pub fn take_events(&mut self) -> impl Iterator<Item = Event> {
        self.events.drain(..)
    }

    /// The first sweep is done.
    pub fn is_ready(&self) -> bool {
        self.inheritance.is_none()
    }

    /// No verdict, reap or removal is under way.
    pub fn is_settled(&self) -> bool {
        self.is_ready()
            && self.reaping_deadline().is_none()
            && self.workloads.values().all(|workload| workload.trial.is_none())
            && !self.litter.values().any(litter::Litter::is_under_way)
    }

    /// Settled, and with nothing that has happened so far still to be judged, nor a new port still to be found.
    pub fn has_caught_up(&self) -> bool {
        let awaits_verdict = |it: &Workload| it.leftovers_at.is_some() && !it.leftovers_spared && !it.is_doomed();
        let awaits_port = |it: &Workload| it.ports.is_empty() && (it.refresh_due || it.refreshing);
        self.is_settled()
            && !self.sight.is_waiting()
            && !self.workloads.values().any(|it| awaits_verdict(it) || awaits_port(it))
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    pub fn workloads(&self) -> &BTreeMap<ProcessId, Workload> {
        &self.workloads
    }

    /// Oldest first.
    pub fn recently_ended(&self) -> impl DoubleEndedIterator<Item = &Workload> {
        self.ended.iter()
    }

    pub fn gauges(&self) -> Gauges {
        let count = |state: State| {
            let in_state = self.workloads.values().filter(|workload| workload.state == state);
            (state.name().to_owned(), in_state.count() as u64)
        };
        Gauges {
            workloads_by_state: State::ALL.map(count).into(),
            processes: self.table.live_count() as u64,
            table_size: self.table.size() as u64,
            zombies: self.zombies.len() as u64,
            close_wait_sockets: self.close_waits.len() as u64,
            open_findings: self.findings().count() as u64,
        }
    }

    fn set_timer(&mut self, delay: Duration, timer: Timer) {
        self.timers.insert((self.now + delay, timer));
    }

    fn save_soon(&mut self) {
        self.save_by(self.now + SAVE_DELAY);
    }

    /// At once, unless it was just done: a save copies every workload, and a thousand verdicts can come together.
    fn save_promptly(&mut self) {
        self.save_by(self.now.max(self.last_save + SAVE_DELAY));
    }

    fn save_by(&mut self, due: Moment) {
        if self.save_due.is_none_or(|planned| due < planned) {
            self.save_due = Some(due);
            self.timers.insert((due, Timer::Save));
        }
    }

    fn save_if_due(&mut self) {
        if self.save_due.take_if(|due| *due <= self.now).is_some() {
            self.last_save = self.now;
            self.actions.push(Action::Save);
        }
    }

    fn event(&self, detail: Detail, subject: Option<Subject>, message: String) -> Event {
        let (at, dry_run) = (self.now, self.settings.dry_run);
        Event { at, detail, message: Text::new(message), subject, workload: None, verdict: None, dry_run }
    }

    /// An event whose subject is the workload's main process.
    fn event_about(&self, workload: &Workload, detail: Detail, message: String) -> Event {
        Event { workload: Some(workload.facts()), ..self.event(detail, Some(workload.main.clone()), message) }
    }
}
