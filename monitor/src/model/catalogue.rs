//! The names by which browsers, drivers, wrappers, supervisors and temporary profiles are known.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use wildmatch::WildMatch;

use crate::model::profile::GeneratedName;
use crate::model::program::Program;
use crate::report::event::WorkloadKind;

/// A one-off sweep has to be over within a minute.
const LONGEST_WAIT_TO_SAVE: Duration = Duration::from_secs(30);

/// Patterns that each match a whole name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Vec<String>")]
pub struct Globs(Vec<Glob>);

#[derive(Clone, Debug, PartialEq)]
struct Glob {
    text: String,
    /// The first and last bytes of `text`, where they are no wildcards.
    first: Option<u8>,
    last: Option<u8>,
    /// How much of `text` comes before its first wildcard.
    literal: usize,
    pattern: WildMatch,
}

impl From<Vec<String>> for Globs {
    fn from(texts: Vec<String>) -> Globs {
        let compile = |text: String| {
            let unless_wild = |byte: Option<u8>| byte.filter(|byte| !b"*?".contains(byte));
            let (first, last) = (unless_wild(text.bytes().next()), unless_wild(text.bytes().next_back()));
            let literal = text.find(['*', '?']).unwrap_or(text.len());
            Glob { first, last, literal, pattern: WildMatch::new(&text), text }
        };
        Globs(texts.into_iter().map(compile).collect())
    }
}

impl Globs {
    pub fn of(texts: &[&str]) -> Globs {
        Globs::from(texts.iter().map(|text| (*text).to_owned()).collect::<Vec<String>>())
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.0.iter().any(|glob| glob.has_ends_of(name) && glob.matches(name))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|glob| glob.text.as_str())
    }

    /// Like `matches`, but a wildcard does not cross a slash.
    pub fn matches_path(&self, path: &str) -> bool {
        let depth = path.matches('/').count();
        self.0.iter().any(|glob| glob.text.matches('/').count() == depth && glob.matches(path.as_bytes()))
    }
}

impl Glob {
    /// Every exec meets every glob, and the first and last bytes reject nearly all.
    fn has_ends_of(&self, name: &[u8]) -> bool {
        self.first.is_none_or(|byte| name.first() == Some(&byte))
            && self.last.is_none_or(|byte| name.last() == Some(&byte))
    }

    fn matches(&self, name: &[u8]) -> bool {
        if self.literal == self.text.len() {
            return name == self.text.as_bytes();
        }
        name.starts_with(&self.text.as_bytes()[..self.literal]) && self.pattern.matches(&String::from_utf8_lossy(name))
    }
}

/// How to make a browser end with its profile saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Closing {
    /// For the main process alone.
    pub signal: CloseSignal,
    /// How long it is first left alone, to write what it holds in memory.
    #[serde(default, deserialize_with = "short_wait")]
    pub after: Duration,
}

impl Closing {
    pub const CHROMIUM: Closing = Closing { signal: CloseSignal::Interrupt, after: Duration::ZERO };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum CloseSignal {
    #[serde(rename = "SIGINT")]
    Interrupt,
    #[serde(rename = "SIGTERM")]
    Terminate,
}

/// One kind of workload. The defaults of the browser keys suit anything built on Chromium.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub name: String,
    pub kind: WorkloadKind,
    #[serde(deserialize_with = "specific_names")]
    pub executables: Globs,
    /// One argument must match one of these, unless the list is empty.
    #[serde(default)]
    pub any_arg: Globs,
    /// Other executables that stay in the workload when a member runs them.
    #[serde(default)]
    pub helpers: Globs,
    /// Descriptors that are pipes or socket pairs to whoever controls it.
    #[serde(default)]
    pub control_fds: Vec<u32>,
    /// Marks a browser's own executable as one of its children.
    #[serde(default = "chromium_helper_args")]
    pub helper_args: Globs,
    #[serde(default = "headless_args")]
    pub headless_args: Globs,
    #[serde(default)]
    pub always_headless: bool,
    /// Any of these in its environment makes it headless.
    #[serde(default)]
    pub headless_variables: Vec<String>,
    #[serde(default)]
    pub closing: Option<Closing>,
    /// With one of these it writes out a page and then exits by itself.
    #[serde(default = "one_shot_args")]
    pub one_shot_args: Globs,
    /// A file of such a name is open for as long as a download lasts.
    #[serde(default = "partial_downloads")]
    pub partial_downloads: Arc<Globs>,
    /// With any of these in its environment, it saves a login when its user closes it, and not on a signal.
    #[serde(default)]
    pub saves_on_close_with: Vec<String>,
    /// One that ends in `=` is followed by the directory; after any other, the next argument is the directory.
    #[serde(default = "chromium_profile_args")]
    pub profile_args: Vec<String>,
    /// Makes descriptor 3 the control channel.
    #[serde(default = "chromium_pipe_args")]
    pub pipe_args: Globs,
    /// This driver gives a browser its own process group only when asked to leave it running.
    #[serde(default)]
    pub detaches_by_process_group: bool,
    /// It is a workload only with `AGENT_BROWSER_DAEMON=1`, and has no owner.
    #[serde(default)]
    pub agent_browser_daemon: bool,
}

fn chromium_helper_args() -> Globs {
    Globs::of(&["--type=*"])
}

fn headless_args() -> Globs {
    Globs::of(&["--headless", "--headless=*", "-headless", "--ozone-platform=headless"])
}

fn one_shot_args() -> Globs {
    Globs::of(&["--screenshot", "--screenshot=*", "-screenshot", "--print-to-pdf", "--print-to-pdf=*", "--dump-dom"])
}

fn partial_downloads() -> Arc<Globs> {
    Arc::new(Globs::of(&["*.crdownload", "*.part"]))
}

fn chromium_profile_args() -> Vec<String> {
    vec!["--user-data-dir=".to_owned(), "-user-data-dir=".to_owned()]
}

fn chromium_pipe_args() -> Globs {
    Globs::of(&["--remote-debugging-pipe", "--remote-debugging-pipe=*"])
}

fn short_wait<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    Some(humantime_serde::deserialize(deserializer)?)
        .filter(|wait| *wait <= LONGEST_WAIT_TO_SAVE)
        .ok_or_else(|| serde::de::Error::custom("`after` can be at most \"30s\""))
}

/// Neither an absolute path, nor wildcards and punctuation alone.
pub(super) fn is_specific(text: &str) -> bool {
    !text.starts_with('/') && text.contains(char::is_alphanumeric)
}

/// Refuses a pattern that would make every program a workload, or every directory a throwaway profile.
fn specific<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Globs, D::Error> {
    let globs = Globs::deserialize(deserializer)?;
    let vague = globs.texts().find(|text| !is_specific(text));
    match vague {
        Some(text) => Err(serde::de::Error::custom(format!(
            "{text:?} cannot be used: give a name such as \"my-browser*\", not an absolute path or wildcards alone"
        ))),
        None => Ok(globs),
    }
}

fn specific_names<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Globs, D::Error> {
    let globs = specific(deserializer)?;
    if globs.is_empty() || globs.texts().any(|text| text.contains('/')) {
        return Err(serde::de::Error::custom("list at least one executable, each by its base name, with no `/`"));
    }
    Ok(globs)
}

impl Entry {
    /// An entry that no executable matches, for a process that only its age singles out.
    pub fn ad_hoc(name: &str) -> Entry {
        Entry {
            name: name.to_owned(),
            kind: WorkloadKind::Other,
            executables: Globs::default(),
            any_arg: Globs::default(),
            helpers: Globs::default(),
            control_fds: Vec::new(),
            helper_args: Globs::default(),
            headless_args: Globs::default(),
            always_headless: false,
            headless_variables: Vec::new(),
            closing: None,
            one_shot_args: Globs::default(),
            partial_downloads: Arc::default(),
            saves_on_close_with: Vec::new(),
            profile_args: Vec::new(),
            pipe_args: Globs::default(),
            detaches_by_process_group: false,
            agent_browser_daemon: false,
        }
    }

    pub fn is_ad_hoc(&self) -> bool {
        self.executables.is_empty()
    }

    pub fn is_browser(&self) -> bool {
        self.kind == WorkloadKind::Browser
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Catalogue {
    #[serde(rename = "workload")]
    pub workloads: Vec<Arc<Entry>>,
    #[serde(deserialize_with = "specific")]
    pub profiles: Globs,
    pub shared_profiles: Globs,
    pub generated_profiles: Vec<GeneratedName>,
    pub bare_profiles: Globs,
    pub shells: Globs,
    pub other_shells: Globs,
    pub wrappers: Globs,
    pub detachers: Globs,
    pub inits: Globs,
    pub supervisors: Globs,
    pub runtimes: Globs,
    pub relay_args: Globs,
    pub harnesses: Globs,
    pub virtual_displays: Globs,
}

impl Catalogue {
    /// The user's workloads come first, so that they can refine a built-in one.
    pub fn built_in_plus(mut extra: Catalogue) -> Catalogue {
        let built_in: Catalogue =
            toml::from_str(include_str!("catalogue.toml")).expect("the built-in catalogue parses");
        extra.workloads.extend(built_in.workloads);
        extra.profiles.0.extend(built_in.profiles.0);
        extra.shared_profiles.0.extend(built_in.shared_profiles.0);
        extra.generated_profiles.extend(built_in.generated_profiles);
        extra.bare_profiles.0.extend(built_in.bare_profiles.0);
        extra.shells.0.extend(built_in.shells.0);
        extra.other_shells.0.extend(built_in.other_shells.0);
        extra.wrappers.0.extend(built_in.wrappers.0);
        extra.detachers.0.extend(built_in.detachers.0);
        extra.inits.0.extend(built_in.inits.0);
        extra.supervisors.0.extend(built_in.supervisors.0);
        extra.runtimes.0.extend(built_in.runtimes.0);
        extra.relay_args.0.extend(built_in.relay_args.0);
        extra.harnesses.0.extend(built_in.harnesses.0);
        extra.virtual_displays.0.extend(built_in.virtual_displays.0);
        extra
    }

    pub fn executables(&self) -> impl Iterator<Item = &str> {
        self.workloads.iter().flat_map(|entry| entry.executables.texts())
    }

    /// None unless the program is a runtime that runs a script or a module.
    pub fn script_of<'a>(&self, program: Program<'a>) -> Option<Program<'a>> {
        if self.runtimes.matches(program.name()) { program.script() } else { None }
    }
}
