//! What a process is running, and what that makes it. Decided once, at exec, and shared with its forks.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::model::catalogue::{Catalogue, Entry, Globs};
use crate::model::preset;
use crate::report::redact::{Command, Text};

/// How many bytes and words of the arguments the table keeps, once they have been classified.
const ORDINARY_ARGS: (usize, usize) = (512, 32);
const WORKLOAD_ARGS: (usize, usize) = (4096, 128);
const TEMPORARY_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
/// One executable that acts as whichever program `argv[0]` names.
const MULTI_CALL: [&[u8]; 3] = [b"busybox", b"toybox", b"coreutils"];

/// An executable and its arguments as the kernel has them.
#[derive(Clone, Copy, Debug)]
pub struct Program<'a> {
    pub executable: &'a [u8],
    /// Each ended by a NUL.
    pub args: &'a [u8],
    pub args_cut: bool,
}

impl<'a> Program<'a> {
    pub fn name(&self) -> &'a [u8] {
        base_name(self.executable)
    }

    /// A last word without its NUL was cut short. It is left out: half a URL could hide a password from redaction.
    pub fn words(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.args.split_inclusive(|byte: &u8| *byte == 0).filter_map(|word: &[u8]| word.strip_suffix(&[0]))
    }

    /// Without `argv[0]`, which is whatever the caller liked.
    pub fn arguments(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.words().skip(1)
    }

    pub fn has_argument(&self, globs: &Globs) -> bool {
        self.arguments().any(|argument: &[u8]| globs.matches(argument))
    }

    pub fn first_operand(&self) -> Option<&'a [u8]> {
        self.arguments().find(|argument: &&[u8]| !argument.starts_with(b"-"))
    }

    pub fn redact(&self) -> Command {
        Command::new(self.executable, self.words(), self.args_cut)
    }
}

pub fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|byte: &u8| *byte == b'/').next().unwrap_or(path)
}

/// The value of `name` in a NUL-separated environment.
pub fn variable<'a>(environment: &'a [u8], name: &str) -> Option<&'a str> {
    environment
        .split(|byte: &u8| *byte == 0)
        .find_map(|pair: &[u8]| std::str::from_utf8(pair.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?).ok())
}

pub fn has_keep_mark(environment: &[u8]) -> bool {
    variable(environment, "PROCWARDEN_KEEP") == Some("1")
}

/// What a process is to a workload that it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Plain,
    Wrapper,
    Detacher,
    InteractiveShell,
    Supervisor,
    Init,
}

/// A directory in a temporary folder with a launcher's name: a throwaway profile, if its owner and age agree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TemporaryPath {
    pub folder: String,
    pub relative: String,
}

impl TemporaryPath {
    pub fn full(&self) -> String {
        format!("{}/{}", self.folder, self.relative)
    }
}

/// What the arguments and environment of a workload's main process say.
#[derive(Clone, Debug)]
pub struct Traits {
    pub entry: Arc<Entry>,
    pub headless: bool,
    pub profile: Option<Text>,
    pub temporary_profile: Option<TemporaryPath>,
    /// Where it makes its singleton directory.
    pub temporary_folder: String,
    pub control_fds: Vec<u32>,
    pub keep_mark: bool,
    /// It has an agent-browser daemon's environment and profile name.
    pub from_agent_browser: bool,
    pub socket_directory: Option<String>,
    pub idle_timeout_ms: Option<u64>,
    /// The process that systemd started for its unit.
    pub unit_main_pid: Option<u32>,
}

impl Traits {
    pub fn bare(entry: Arc<Entry>) -> Traits {
        Traits {
            headless: entry.always_headless,
            profile: None,
            temporary_profile: None,
            temporary_folder: TEMPORARY_FOLDERS[0].to_owned(),
            control_fds: entry.control_fds.clone(),
            keep_mark: false,
            from_agent_browser: false,
            socket_directory: None,
            idle_timeout_ms: None,
            unit_main_pid: None,
            entry,
        }
    }
}

#[derive(Debug)]
pub struct Image {
    executable: Box<[u8]>,
    args: Box<[u8]>,
    args_cut: bool,
    pub role: Role,
    /// Set for a workload's main process.
    pub traits: Option<Box<Traits>>,
    /// A browser's executable, run as one of that browser's children.
    pub is_browser_child: bool,
    pub is_protected: bool,
    /// The `headless-server` preset would kill it for its age.
    pub is_automation: bool,
    command: OnceLock<Arc<Command>>,
}

impl Image {
    pub fn program(&self) -> Program<'_> {
        Program { executable: &self.executable, args: &self.args, args_cut: self.args_cut }
    }

    pub fn name(&self) -> &[u8] {
        base_name(&self.executable)
    }

    pub fn command(&self) -> Arc<Command> {
        Arc::clone(self.command.get_or_init(|| Arc::new(self.program().redact())))
    }

    /// Only its arguments are known: it belongs to another user.
    pub fn is_unreadable(&self) -> bool {
        self.executable.is_empty()
    }

    pub fn is_same_program(&self, other: &Image) -> bool {
        self.executable == other.executable && self.args == other.args
    }

    /// Whether a member of a workload of this kind is still one after executing this.
    pub fn belongs_in(&self, entry: &Entry) -> bool {
        entry.helpers.matches(self.name())
            || (self.is_browser_child && entry.executables.matches(self.name()))
            || (entry.is_ad_hoc() && self.traits.is_none())
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Classifier {
    pub catalogue: Catalogue,
    pub protect: Globs,
    pub headless_server: bool,
}

impl Classifier {
    /// `environment` is called only for an executable in the catalogue.
    pub fn classify(&self, program: Program<'_>, environment: impl FnOnce() -> Vec<u8>) -> Image {
        let mut entries = self.entries_for(program.name()).peekable();
        let known: bool = entries.peek().is_some();
        let is_browser_child: bool = known
            && self
                .entries_for(program.name())
                .any(|entry: &Arc<Entry>| entry.is_browser() && program.has_argument(&entry.helper_args));
        let traits: Option<Box<Traits>> = entries
            .find(|entry: &&Arc<Entry>| {
                !is_browser_child && (entry.any_arg.is_empty() || program.has_argument(&entry.any_arg))
            })
            .and_then(|entry: &Arc<Entry>| self.traits(entry, program, &environment()))
            .map(Box::new);
        let (bytes, words): (usize, usize) =
            if traits.is_some() || preset::is_crash_handler(program) { WORKLOAD_ARGS } else { ORDINARY_ARGS };
        let limit: usize =
            program.args.split_inclusive(|byte: &u8| *byte == 0).take(words).map(<[u8]>::len).sum::<usize>().min(bytes);
        Image {
            executable: program.executable.into(),
            args: program.args[..limit].into(),
            args_cut: program.args_cut || program.args.len() > limit,
            role: self.role(program),
            traits,
            is_browser_child,
            is_protected: self.is_protected(program),
            is_automation: self.headless_server && preset::is_automation(&self.catalogue, program),
            command: OnceLock::new(),
        }
    }

    pub fn is_browser(&self, name: &[u8]) -> bool {
        self.entries_for(name).any(|entry: &Arc<Entry>| entry.is_browser())
    }

    fn entries_for(&self, name: &[u8]) -> impl Iterator<Item = &Arc<Entry>> {
        self.catalogue.workloads.iter().filter(move |entry: &&Arc<Entry>| entry.executables.matches(name))
    }

    fn is_protected(&self, program: Program<'_>) -> bool {
        let named = |word: &[u8]| -> bool { self.protect.matches(word) || self.protect.matches(base_name(word)) };
        (!self.protect.is_empty() && (named(program.executable) || program.words().any(named)))
            || (self.headless_server && preset::is_harness(&self.catalogue, program))
    }

    fn role(&self, program: Program<'_>) -> Role {
        let catalogue: &Catalogue = &self.catalogue;
        let called: &[u8] = base_name(program.words().next().unwrap_or_default());
        // A login shell is called `-sh`.
        let called: &[u8] = called.strip_prefix(b"-").unwrap_or(called);
        let name: &[u8] = if MULTI_CALL.contains(&program.name()) { called } else { program.name() };
        let is_shell: bool = catalogue.shells.matches(name);
        let script: Option<&[u8]> = program.first_operand().filter(|_: &&[u8]| catalogue.runtimes.matches(name));
        // Being a supervisor only ever spares, so `argv[0]` and a script's name may say so. runc, for one, runs from a
        // copy of itself that has no name.
        let goes_by = |globs: &Globs| -> bool {
            globs.matches(name)
                || globs.matches(called)
                || script.is_some_and(|path: &[u8]| globs.matches(base_name(path)))
        };
        if goes_by(&catalogue.inits) {
            Role::Init
        } else if goes_by(&catalogue.supervisors) {
            Role::Supervisor
        } else if catalogue.detachers.matches(name) {
            Role::Detacher
        } else if is_shell && is_interactive(program) {
            Role::InteractiveShell
        } else if is_shell || catalogue.wrappers.matches(name) {
            Role::Wrapper
        } else {
            Role::Plain
        }
    }

    fn traits(&self, entry: &Arc<Entry>, program: Program<'_>, environment: &[u8]) -> Option<Traits> {
        let get = |name: &str| -> Option<&str> { variable(environment, name).filter(|value: &&str| !value.is_empty()) };
        let daemon_environment: bool = get("AGENT_BROWSER_DAEMON") == Some("1");
        if entry.agent_browser_daemon && !daemon_environment {
            return None;
        }
        let mut traits: Traits = Traits::bare(Arc::clone(entry));
        traits.keep_mark = has_keep_mark(environment);
        traits.unit_main_pid = get("SYSTEMD_EXEC_PID").and_then(|pid: &str| pid.parse().ok());
        if let Some(folder) = get("TMPDIR").map(|folder: &str| folder.trim_end_matches('/')) {
            traits.temporary_folder = folder.to_owned();
        }
        if entry.agent_browser_daemon {
            // A value that is not a number is read as "never".
            traits.idle_timeout_ms =
                get("AGENT_BROWSER_IDLE_TIMEOUT_MS").map(|millis: &str| millis.parse().unwrap_or(0));
            traits.socket_directory = (get("AGENT_BROWSER_SOCKET_DIR").map(str::to_owned))
                .or_else(|| get("XDG_RUNTIME_DIR").map(|runtime: &str| format!("{runtime}/agent-browser")))
                .or_else(|| get("HOME").map(|home: &str| format!("{home}/.agent-browser")));
        }
        if entry.is_browser() {
            let profile: Option<&[u8]> = profile_argument(entry, program);
            traits.headless |= program.has_argument(&entry.headless_args);
            traits.profile = profile.map(Text::new);
            traits.temporary_profile = profile.and_then(|path: &[u8]| self.temporary(path, &traits.temporary_folder));
            traits.from_agent_browser = daemon_environment
                && traits
                    .temporary_profile
                    .as_ref()
                    .is_some_and(|path: &TemporaryPath| path.relative.starts_with("agent-browser-"));
            if program.has_argument(&entry.pipe_args) {
                traits.control_fds.push(3);
            }
        }
        Some(traits)
    }

    fn temporary(&self, path: &[u8], own_folder: &str) -> Option<TemporaryPath> {
        let path: &str = std::str::from_utf8(path).ok()?.trim_end_matches('/');
        // The ledger stores this path as it is, so it must be one that redaction would leave alone.
        let is_plain: bool = Text::new(path).as_str() == path
            && path.strip_prefix('/')?.split('/').all(|part: &str| !matches!(part, "" | "." | ".."));
        TEMPORARY_FOLDERS
            .into_iter()
            .chain([own_folder])
            .filter(|folder: &&str| is_plain && !folder.is_empty())
            .find_map(|folder: &str| {
                let relative: &str = path.strip_prefix(folder)?.strip_prefix('/')?;
                (self.catalogue.names_temporary_profile(relative))
                    .then(|| TemporaryPath { folder: folder.to_owned(), relative: relative.to_owned() })
            })
    }
}

/// None unless the whole command line names exactly one directory: browsers differ on which of two wins.
fn profile_argument<'a>(entry: &Entry, program: Program<'a>) -> Option<&'a [u8]> {
    let arguments: Vec<&[u8]> = program.arguments().take_while(|argument: &&[u8]| *argument != b"--").collect();
    let mut named: Vec<&[u8]> = Vec::new();
    for (index, argument) in arguments.iter().enumerate() {
        for flag in &entry.profile_args {
            if flag.ends_with('=') {
                named.extend(argument.strip_prefix(flag.as_bytes()));
            } else if *argument == flag.as_bytes() {
                named.extend(arguments.get(index + 1));
            }
        }
    }
    named.dedup();
    (named.len() == 1 && !program.args_cut).then(|| named[0])
}

/// With `-i`, or with neither a command string nor a script. A shell that reads a pipe counts too: that spares.
fn is_interactive(program: Program<'_>) -> bool {
    let mut arguments = program.arguments();
    let mut reads_input: bool = false;
    while let Some(argument) = arguments.next() {
        match argument {
            b"--rcfile" | b"--init-file" | b"-o" | b"+o" | b"-O" | b"+O" | b"-C" | b"--init-command" => {
                _ = arguments.next()
            }
            b"--interactive" => return true,
            [b'-', b'-', ..] => {}
            [b'-' | b'+', letters @ ..] if letters.contains(&b'i') => return true,
            [b'-' | b'+', letters @ ..] => reads_input |= letters.contains(&b's'),
            _ => return reads_input,
        }
    }
    // A command string too long to capture is still one.
    !program.args_cut
}
