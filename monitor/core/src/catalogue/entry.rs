//! One kind of workload: a `[[workload]]` table of the catalogue. docs/configuration.md explains each key.

use core::ops::Deref;

use serde::de::Error;

use crate::catalogue::globs::{self, Globs};
use crate::prelude::*;

/// A one-off sweep has to be over within a minute.
const LONGEST_WAIT_TO_SAVE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub name: String,
    pub kind: WorkloadKind,
    #[serde(deserialize_with = "executable_names")]
    pub executables: Globs,
    /// One argument must match one of these, unless the list is empty.
    #[serde(default)]
    pub any_arg: Globs,
    pub daemon: Option<Daemon>,
    /// Short for the `daemon` table and the `saves_on_close_with` of the built-in daemon.
    #[serde(default, rename = "agent_browser_daemon")]
    is_built_in_daemon: bool,

    /// Other executables that stay in the workload when a member runs them.
    #[serde(default)]
    pub helpers: Globs,
    /// Marks a browser's own executable as one of its children.
    pub helper_args: Inherited<Globs>,
    /// Once its main process has ended, the others are leftovers. Otherwise it can live on in a fork.
    pub ends_with_main: Inherited<bool>,

    /// Only its main process has control channels.
    pub main_listens: Inherited<bool>,
    pub ignores_unix_clients: Inherited<bool>,
    /// Descriptors that are pipes or socket pairs to whoever controls it.
    #[serde(default)]
    pub control_fds: Vec<u32>,
    /// With one of these, `pipe_fd` is such a descriptor too.
    pub pipe_args: Inherited<Globs>,
    pub pipe_fd: Inherited<u32>,
    /// The name of a thread that does nothing but read that pipe.
    pub pipe_thread: Inherited<String>,
    /// A file of such a name is open for as long as a download lasts.
    pub partial_downloads: Inherited<Arc<Globs>>,

    pub headless_args: Inherited<Globs>,
    #[serde(default)]
    pub always_headless: bool,
    /// Any of these in its environment makes it headless.
    #[serde(default)]
    pub headless_variables: Vec<String>,
    /// This driver gives a browser its own process group only when asked to leave it running.
    #[serde(default)]
    pub detaches_by_process_group: bool,

    /// What every member gets first, where there is no profile to save or to throw away.
    pub stop_signal: Inherited<Signal>,
    pub closing: Option<Closing>,
    /// With one of these it writes out a page and then exits by itself.
    pub one_shot_args: Inherited<Globs>,
    /// With any of these in its environment, it saves a login when its user closes it, and not on a signal.
    #[serde(default)]
    pub saves_on_close_with: Vec<String>,
    /// One that ends in `=` is followed by the directory; after any other, the next argument is the directory.
    pub profile_args: Inherited<Vec<String>>,
}

/// A driver that detaches itself from whoever starts it, and so has no owner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Daemon {
    /// `NAME=value`. The executable is a workload only with this in its environment, which its browsers inherit.
    #[serde(deserialize_with = "assignment")]
    pub marker: String,
    /// Holds the milliseconds after which an idle daemon means to leave by itself.
    #[serde(default, deserialize_with = "variable")]
    pub idle_timeout_variable: Option<String>,
    /// Where it touches a file at each command: the first of these whose leading `$VARIABLE` is set.
    #[serde(default, deserialize_with = "directories")]
    pub socket_directories: Vec<String>,
    /// The throwaway profiles that it gives to its browsers.
    #[serde(default, deserialize_with = "globs::specific")]
    pub profiles: Globs,
}

/// How to make a browser end with its profile saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Closing {
    /// For the main process alone.
    #[serde(deserialize_with = "catchable")]
    pub signal: Signal,
    /// How long it is first left alone, to write what it holds in memory.
    #[serde(default, deserialize_with = "short_wait", serialize_with = "humantime_serde::serialize")]
    pub after: Duration,
}

/// A key that an entry can leave out. It then has the value of the first built-in entry of the same kind.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Option<T>", bound = "T: Default + Deserialize<'de>")]
pub struct Inherited<T> {
    value: T,
    is_given: bool,
}

impl<T: Default> From<Option<T>> for Inherited<T> {
    fn from(given: Option<T>) -> Inherited<T> {
        Inherited { is_given: given.is_some(), value: given.unwrap_or_default() }
    }
}

impl<T: Serialize> Serialize for Inherited<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.is_given.then_some(&self.value).serialize(serializer)
    }
}

impl<T> Deref for Inherited<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl Entry {
    /// An entry that no executable matches, for a process that the preset has chosen or a display that is being judged.
    pub fn ad_hoc(name: &str) -> Entry {
        Entry { name: name.to_owned(), ..Entry::default() }
    }

    pub fn is_ad_hoc(&self) -> bool {
        self.executables.is_empty()
    }

    pub(super) fn with_defaults(&self, built_in: &[Arc<Entry>]) -> Entry {
        let mut entry = self.clone();
        if let Some(model) = built_in.iter().find(|it| it.daemon.is_some()).filter(|_| self.is_built_in_daemon) {
            entry.daemon = entry.daemon.or(model.daemon.clone());
            entry.saves_on_close_with.extend(model.saves_on_close_with.clone());
        }
        let Some(first) = built_in.iter().find(|it| it.kind == self.kind) else { return entry };
        macro_rules! inherit {
            ($($key:ident)*) => {$(if !entry.$key.is_given { entry.$key = first.$key.clone() })*};
        }
        inherit! {
            helper_args ends_with_main main_listens ignores_unix_clients pipe_args pipe_fd pipe_thread
            partial_downloads headless_args stop_signal one_shot_args profile_args
        }
        entry
    }
}

fn executable_names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Globs, D::Error> {
    Some(globs::specific(deserializer)?)
        .filter(|globs| !globs.is_empty() && !globs.texts().any(|text| text.contains('/')))
        .ok_or_else(|| Error::custom("list at least one executable, each by its base name, with no `/`"))
}

fn assignment<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Some(String::deserialize(deserializer)?)
        .filter(|text| text.split_once('=').is_some_and(|(name, _)| is_variable(name)))
        .ok_or_else(|| Error::custom("`marker` must be a variable and its value, such as \"MY_DAEMON=1\""))
}

fn is_variable(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn variable<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Some(Option::<String>::deserialize(deserializer)?)
        .filter(|name| name.as_deref().is_none_or(is_variable))
        .ok_or_else(|| Error::custom("give the name of a variable, such as \"MY_IDLE_TIMEOUT_MS\""))
}

/// A path that is never found would hide a daemon's use, and rule 11 would reap it.
fn directories<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let is_valid = |path: &String| {
        let (first, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
        (path.starts_with('/') || first.strip_prefix('$').is_some_and(is_variable)) && !rest.contains('$')
    };
    Some(Vec::deserialize(deserializer)?).filter(|paths| paths.iter().all(is_valid)).ok_or_else(|| {
        Error::custom(
            "a directory starts with `/` or with one variable, as \"$HOME/.my-daemon\" does, and has no other",
        )
    })
}

fn catchable<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Signal, D::Error> {
    Some(Signal::deserialize(deserializer)?)
        .filter(|signal| *signal != Signal::Kill)
        .ok_or_else(|| Error::custom("SIGKILL lets no browser save: expected `SIGINT` or `SIGTERM`"))
}

fn short_wait<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    Some(humantime_serde::deserialize(deserializer)?)
        .filter(|wait| *wait <= LONGEST_WAIT_TO_SAVE)
        .ok_or_else(|| Error::custom("`after` can be at most \"30s\""))
}
