//! An automated browser or a driver, with its descendants, and where it stands.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use monitor_common::Port;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use crate::model::catalogue::{CloseSignal, Closing};
use crate::model::identity::{Moment, ProcessId};
use crate::model::image::Traits;
use crate::model::inspection::{ChannelPlan, KnownSockets, Throwaway, Window};
use crate::model::launch::Launch;
use crate::model::profile::{Naming, TemporaryPath};
use crate::model::pulse::Pulse;
use crate::model::visits::Visits;
use crate::report::event::{Subject, WorkloadFacts, WorkloadKind};
use crate::report::redact::Text;
use crate::report::verdict::{Death, Ending, Party, Rule, Verdict};

/// An agent-browser daemon has this many of its own idle timeouts in which to leave by itself.
const OWN_TIMEOUTS: u32 = 20;
/// As long as Puppeteer and Playwright wait for a page. A browser run from the command line waits for ever.
const ONE_SHOT_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Owned,
    Detached,
    Suspected,
    Reaping,
    /// A dry run's verdict was to reap it.
    Condemned,
}

impl State {
    pub const ALL: [State; 5] = [State::Owned, State::Detached, State::Suspected, State::Reaping, State::Condemned];

    pub fn name(self) -> &'static str {
        match self {
            State::Owned => "owned",
            State::Detached => "detached",
            State::Suspected => "suspected",
            State::Reaping => "reaping",
            State::Condemned => "condemned",
        }
    }
}

/// Why a workload is being judged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// `abandons` is false for a clean or unseen end, and for one that came before the workload was forked.
    LauncherEnded {
        death: Death,
        abandons: bool,
    },
    /// A sweep found it under an init, or in the session of an agent-browser daemon that is gone.
    Swept {
        dead_session: Option<u32>,
    },
    Aged(Duration),
    Idle(Duration),
    PipeClosed,
    MainEnded(Ending),
    Requested {
        uid: u32,
    },
    /// An earlier run had begun to reap it.
    Unfinished(Verdict),
}

#[derive(Clone, Debug)]
pub struct Trial {
    pub cause: Cause,
    pub opened: Moment,
    /// Who died and when, if anyone did.
    pub death: Option<(Moment, Subject)>,
    /// The serial of the inspection under way, and when it was asked for. None while waiting for a sweep.
    pub asked: Option<(u64, Moment)>,
    /// Those among whom that inspection may confine its search for clients.
    pub relatives: Option<Vec<ProcessId>>,
    pub attempts: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Force {
    /// No signal. It is expected to exit by itself, and counts among the reaped.
    LetExit,
    /// This signal and SIGCONT, for a browser's main process.
    Close(CloseSignal),
    /// SIGTERM and SIGCONT.
    Terminate,
    Kill,
}

impl Force {
    pub fn signal(self) -> Option<Signal> {
        match self {
            Force::LetExit => None,
            Force::Close(CloseSignal::Interrupt) => Some(Signal::SIGINT),
            Force::Close(CloseSignal::Terminate) | Force::Terminate => Some(Signal::SIGTERM),
            Force::Kill => Some(Signal::SIGKILL),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Reap {
    pub force: Force,
    pub began: Moment,
    pub was_detached: bool,
    /// A dry run.
    pub pretend: bool,
    /// When the death that led to it happened.
    pub provoked: Option<Moment>,
    pub reaction: Option<Duration>,
    /// Live members that have been signalled, and how.
    pub signalled: BTreeMap<ProcessId, Force>,
    pub victims: usize,
    /// Victims that did not exit in the time that they were given.
    pub stubborn: usize,
    pub memory_bytes: u64,
    pub reported: bool,
}

#[derive(Clone, Debug)]
pub struct Workload {
    /// The main process, remembered past its end.
    pub main: Subject,
    /// The same in brief, made once because the ledger asks for it often.
    pub party: Party,
    pub started: Moment,
    pub traits: Traits,
    pub members: BTreeSet<ProcessId>,
    pub launch: Launch,
    pub state: State,
    /// The last verdict on it.
    pub verdict: Option<Verdict>,
    pub death: Option<Death>,
    pub main_ending: Option<Ending>,
    /// When the helpers that outlive a browser's main process are judged.
    pub leftovers_at: Option<Moment>,
    /// They have been spared once, and are now judged at each check.
    pub leftovers_spared: bool,
    /// By `procwarden keep`. The mark in its environment is one of its traits.
    pub kept: bool,
    /// It was running when the ledger was found damaged, so it may have had a keep mark.
    pub maybe_kept: bool,
    /// The owner that started it, once a fork of that one has taken over.
    pub first_owner: Option<ProcessId>,
    /// Those that it was started for, and any other process that could have made its profile.
    pub launchers: Vec<ProcessId>,
    pub throwaway: Option<Throwaway>,
    /// Its profile is a fresh directory with a bare `mkdtemp` name.
    pub has_bare_profile: bool,
    /// Its profile was an earlier browser's throwaway.
    pub reuses_throwaway: bool,
    pub window: Window,
    pub visits: Visits,
    pub ports: Vec<Port>,
    pub sockets: KnownSockets,
    pub socket_changes: u64,
    /// Processes that connected by themselves, and so did not inherit their connection.
    pub diallers: BTreeSet<ProcessId>,
    /// The latest of its start, its detachment, its last use and procwarden's own start.
    pub last_use: Moment,
    pub last_accept: Moment,
    /// A rule of age or idleness that spared it is not asked again before this.
    pub next_review: Moment,
    pub announced: bool,
    pub inspected: bool,
    pub refresh_due: bool,
    pub refreshing: bool,
    /// Another look was wanted while one was under way.
    pub refresh_again: bool,
    pub pulse: Pulse,
    pub trial: Option<Trial>,
    pub reap: Option<Reap>,
}

impl Workload {
    pub fn new(main: Subject, traits: Traits, launch: Launch, started: Moment, now: Moment) -> Workload {
        Workload {
            party: main.party(),
            kept: false,
            maybe_kept: false,
            started,
            leftovers_at: None,
            leftovers_spared: false,
            announced: false,
            refreshing: false,
            refresh_again: false,
            main,
            traits,
            members: BTreeSet::new(),
            launch,
            state: State::Owned,
            verdict: None,
            death: None,
            main_ending: None,
            first_owner: None,
            launchers: Vec::new(),
            throwaway: None,
            has_bare_profile: false,
            reuses_throwaway: false,
            window: Window::default(),
            visits: Visits::default(),
            ports: Vec::new(),
            sockets: KnownSockets::default(),
            socket_changes: 0,
            diallers: BTreeSet::new(),
            last_use: now,
            last_accept: Moment(0),
            next_review: now,
            inspected: false,
            refresh_due: false,
            pulse: Pulse::default(),
            trial: None,
            reap: None,
        }
    }

    pub fn id(&self) -> ProcessId {
        self.main.id
    }

    pub fn kind(&self) -> WorkloadKind {
        self.traits.entry.kind
    }

    pub fn is_kept(&self) -> bool {
        self.kept || self.maybe_kept || self.traits.keep_mark
    }

    pub fn is_daemon(&self) -> bool {
        self.traits.entry.agent_browser_daemon
    }

    /// A browser or an agent-browser daemon whose main process has ended. Any other workload can live on in a fork.
    pub fn is_beheaded(&self) -> bool {
        (self.kind() == WorkloadKind::Browser || self.is_daemon()) && self.main_ending.is_some()
    }

    /// How long it may go unused before a rule of idleness applies.
    pub fn idle_limit(&self, idle_after: Duration) -> Duration {
        let own_timeout = Duration::from_millis(self.traits.idle_timeout_ms.unwrap_or(0));
        idle_after.max(own_timeout.saturating_mul(OWN_TIMEOUTS))
    }

    pub fn is_piped_browser(&self) -> bool {
        self.kind() == WorkloadKind::Browser && !self.traits.control_fds.is_empty()
    }

    pub fn is_doomed(&self) -> bool {
        matches!(self.state, State::Reaping | State::Condemned)
    }

    pub fn has_profile_worth_keeping(&self) -> bool {
        self.kind() == WorkloadKind::Browser && self.throwaway.is_none()
    }

    /// Its temporary profile, until that and its singleton directory have both been found.
    pub fn profile_to_examine(&self) -> Option<(TemporaryPath, Naming)> {
        let (path, naming) = self.traits.temporary_profile.clone()?;
        let is_needed = match naming {
            Naming::Bare => self.has_window() && !self.has_bare_profile,
            _ => self.throwaway.as_ref().is_none_or(|known| known.singleton.is_none()),
        };
        let naming = if self.reuses_throwaway { Naming::Launcher } else { naming };
        is_needed.then_some((path, naming))
    }

    pub fn has_window(&self) -> bool {
        self.kind() == WorkloadKind::Browser && !self.traits.headless && !self.is_beheaded()
    }

    /// How to close it, if anyone could want what it has not yet written to its profile.
    pub fn gentle_closing(&self) -> Option<Closing> {
        let may_be_used_again = self.throwaway.is_none() || self.traits.has_ambiguous_profile();
        self.traits.closing.filter(|_| may_be_used_again && self.main_ending.is_none())
    }

    /// How long it is left alone before a reap under this rule, to write what it has not yet.
    pub fn time_to_finish(&self, rule: Rule) -> Duration {
        if self.traits.is_one_shot && rule == Rule::OwnerDied {
            return ONE_SHOT_WAIT;
        }
        self.gentle_closing().map_or(Duration::ZERO, |closing| closing.after)
    }

    /// As in "chromium (pid 4242)".
    pub fn label(&self) -> String {
        format!("{} (pid {})", self.traits.entry.name, self.id().pid)
    }

    pub fn facts(&self) -> WorkloadFacts {
        WorkloadFacts {
            id: self.id(),
            name: Text::new(&self.traits.entry.name),
            kind: self.kind(),
            owner: self.launch.owner.clone(),
            death: self.death.clone(),
            profile: self.traits.profile.clone(),
        }
    }

    pub fn channel_plan(&self) -> ChannelPlan {
        let main_serves =
            self.kind() != WorkloadKind::Other && self.main_ending.is_none() && self.members.contains(&self.id());
        ChannelPlan {
            servers: if main_serves { vec![self.id()] } else { self.members.iter().copied().collect() },
            // A helper's descriptors of those numbers are something else.
            control_fds: if self.is_beheaded() { Vec::new() } else { self.traits.control_fds.clone() },
            unix_listeners: self.kind() != WorkloadKind::Browser,
            outbound: self.is_daemon(),
            ports: self.ports.iter().map(|port| port.number as u16).collect(),
            known_sockets: self.sockets.clone(),
            socket_changes: self.socket_changes,
            partial_downloads: (main_serves && self.kind() == WorkloadKind::Browser)
                .then(|| Arc::clone(&self.traits.entry.partial_downloads)),
        }
    }
}
