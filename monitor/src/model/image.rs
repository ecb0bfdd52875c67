//! What a process is running, and what that makes it. Decided once, at exec, and shared with its forks.

use std::sync::{Arc, OnceLock};

use crate::model::catalogue::{Catalogue, Closing, Entry, Globs};
use crate::model::preset;
use crate::model::profile::{self, Naming, TEMPORARY_FOLDERS, TemporaryPath};
use crate::model::program::{Program, base_name};
use crate::model::role::{self, Role, ShellInput};
use crate::report::redact::{Command, Text};

/// How many bytes and words of the arguments the table keeps, once they have been classified.
const ORDINARY_ARGS: (usize, usize) = (512, 32);
const WORKLOAD_ARGS: (usize, usize) = (4096, 128);

/// The value of `name` in a NUL-separated environment.
pub fn variable<'a>(environment: &'a [u8], name: &str) -> Option<&'a str> {
    environment
        .split(|byte| *byte == 0)
        .find_map(|pair| std::str::from_utf8(pair.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?).ok())
}

pub fn has_keep_mark(environment: &[u8]) -> bool {
    variable(environment, "PROCWARDEN_KEEP") == Some("1")
}

/// What the arguments and environment of a workload's main process say.
#[derive(Clone, Debug)]
pub struct Traits {
    pub entry: Arc<Entry>,
    pub headless: bool,
    /// It writes out a page, such as a screenshot, and then exits by itself.
    pub is_one_shot: bool,
    pub profile: Option<Text>,
    pub temporary_profile: Option<(TemporaryPath, Naming)>,
    /// None for a program that is no browser.
    pub closing: Option<Closing>,
    /// Where it makes its singleton directory.
    pub temporary_folder: String,
    pub control_fds: Vec<u32>,
    pub keep_mark: bool,
    /// It matches `protect`, which covers its profile after it has ended.
    pub is_protected: bool,
    /// It holds a login that it writes to disk only when its user closes it.
    pub saves_on_close: bool,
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
            is_one_shot: false,
            profile: None,
            temporary_profile: None,
            closing: None,
            temporary_folder: TEMPORARY_FOLDERS[0].to_owned(),
            control_fds: entry.control_fds.clone(),
            keep_mark: false,
            is_protected: false,
            saves_on_close: false,
            from_agent_browser: false,
            socket_directory: None,
            idle_timeout_ms: None,
            unit_main_pid: None,
            entry,
        }
    }

    /// Its profile, if the name allows that to be a throwaway.
    pub fn removable_profile(&self) -> Option<&TemporaryPath> {
        self.temporary_profile.as_ref().filter(|(_, naming)| *naming != Naming::Bare).map(|(path, _)| path)
    }

    pub fn has_ambiguous_profile(&self) -> bool {
        matches!(self.temporary_profile, Some((_, Naming::Ambiguous { .. })))
    }
}

#[derive(Debug)]
pub struct Image {
    executable: Box<[u8]>,
    args: Box<[u8]>,
    args_cut: bool,
    pub role: Role,
    pub runs_command_string: bool,
    /// It is no workload, but starts browsers for the program that started it, as Playwright's `run-driver` does.
    pub is_relay: bool,
    pub is_virtual_display: bool,
    /// Set for a browser's main process, automated or not.
    pub closing: Option<Closing>,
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
        let known = entries.peek().is_some();
        let is_browser_child = known
            && self
                .entries_for(program.name())
                .any(|entry| entry.is_browser() && program.has_argument(&entry.helper_args));
        let traits = entries
            .find(|entry| !is_browser_child && (entry.any_arg.is_empty() || program.has_argument(&entry.any_arg)))
            .and_then(|entry| self.traits(entry, program, &environment()));
        let catalogue = &self.catalogue;
        let role = role::role(catalogue, program);
        let closing = if known && !is_browser_child { self.closing(program.name()) } else { None };
        let is_protected =
            self.matches_protect(program) || (self.headless_server && preset::is_exempt(catalogue, program, role));
        let (bytes, words) =
            if traits.is_some() || preset::is_crash_handler(program) { WORKLOAD_ARGS } else { ORDINARY_ARGS };
        let limit =
            program.args.split_inclusive(|byte| *byte == 0).take(words).map(<[u8]>::len).sum::<usize>().min(bytes);
        Image {
            executable: program.executable.into(),
            args: program.args[..limit].into(),
            args_cut: program.args_cut || program.args.len() > limit,
            role,
            runs_command_string: role::shell_input(catalogue, program) == Some(ShellInput::CommandString),
            is_relay: catalogue.runtimes.matches(program.name()) && program.has_argument(&catalogue.relay_args),
            is_virtual_display: catalogue.virtual_displays.matches(program.name()),
            closing,
            traits: traits.map(|traits| Box::new(Traits { closing, is_protected, ..traits })),
            is_browser_child,
            is_protected,
            is_automation: self.headless_server && preset::is_automation(&self.catalogue, program),
            command: OnceLock::new(),
        }
    }

    pub fn is_browser(&self, name: &[u8]) -> bool {
        self.entries_for(name).any(|entry| entry.is_browser())
    }

    fn entries_for(&self, name: &[u8]) -> impl Iterator<Item = &Arc<Entry>> {
        self.catalogue.workloads.iter().filter(move |entry| entry.executables.matches(name))
    }

    /// How a browser closes is a fact about its executable, so an entry that does not say takes it from a later one.
    fn closing(&self, name: &[u8]) -> Option<Closing> {
        self.entries_for(name).find_map(|entry| entry.closing).or(self.is_browser(name).then_some(Closing::CHROMIUM))
    }

    fn matches_protect(&self, program: Program<'_>) -> bool {
        let profiles = self.entries_for(program.name()).filter_map(|entry| profile::argument(entry, program));
        !self.protect.is_empty()
            && [program.executable].into_iter().chain(program.words()).chain(profiles).any(|word| self.protects(word))
    }

    /// Whether the config in force still allows the removal of a profile that an earlier config or release chose.
    pub fn may_remove(&self, profile: &TemporaryPath) -> bool {
        let path = profile.full();
        let naming = profile::temporary(&self.catalogue, path.as_bytes(), &profile.folder).map(|(_, naming)| naming);
        let flags = self.catalogue.workloads.iter().flat_map(|entry| &entry.profile_args);
        let mut as_arguments = flags.map(|flag| format!("{flag}{path}")).chain([path.clone()]);
        naming.is_some_and(|naming| naming != Naming::Bare) && !as_arguments.any(|word| self.protects(word.as_bytes()))
    }

    fn protects(&self, word: &[u8]) -> bool {
        let path = word.strip_suffix(b"/").unwrap_or(word);
        [word, path, base_name(path)].into_iter().any(|name| self.protect.matches(name))
    }

    fn traits(&self, entry: &Arc<Entry>, program: Program<'_>, environment: &[u8]) -> Option<Traits> {
        let get = |name: &str| variable(environment, name).filter(|value| !value.is_empty());
        let daemon_environment = get("AGENT_BROWSER_DAEMON") == Some("1");
        if entry.agent_browser_daemon && !daemon_environment {
            return None;
        }
        let mut traits = Traits::bare(Arc::clone(entry));
        traits.keep_mark = has_keep_mark(environment);
        traits.unit_main_pid = get("SYSTEMD_EXEC_PID").and_then(|pid| pid.parse().ok());
        if let Some(folder) = get("TMPDIR").map(|folder| folder.trim_end_matches('/')) {
            traits.temporary_folder = folder.to_owned();
        }
        traits.saves_on_close = entry.saves_on_close_with.iter().any(|name| get(name).is_some());
        if entry.agent_browser_daemon {
            // A value that is not a number is read as "never".
            traits.idle_timeout_ms = get("AGENT_BROWSER_IDLE_TIMEOUT_MS").map(|millis| millis.parse().unwrap_or(0));
            traits.socket_directory = (get("AGENT_BROWSER_SOCKET_DIR").map(str::to_owned))
                .or_else(|| get("XDG_RUNTIME_DIR").map(|runtime| format!("{runtime}/agent-browser")))
                .or_else(|| get("HOME").map(|home| format!("{home}/.agent-browser")));
        }
        if entry.is_browser() {
            let path = profile::argument(entry, program);
            let is_piped = program.has_argument(&entry.pipe_args);
            traits.headless |= program.has_argument(&entry.headless_args)
                || entry.headless_variables.iter().any(|name| get(name).is_some());
            traits.is_one_shot = program.has_argument(&entry.one_shot_args);
            traits.profile = path.map(Text::new);
            traits.temporary_profile =
                path.and_then(|path| profile::temporary(&self.catalogue, path, &traits.temporary_folder));
            // The launchers that generate ambiguous names drive a browser over a port. Playwright uses a pipe, and makes
            // whatever directory its user names in just the way that `mkdtemp` does.
            if traits.has_ambiguous_profile() && (is_piped || traits.is_one_shot) {
                traits.temporary_profile = None;
            }
            traits.from_agent_browser = daemon_environment
                && traits.removable_profile().is_some_and(|path| path.relative.starts_with("agent-browser-"));
            if is_piped {
                traits.control_fds.push(3);
            }
        }
        Some(traits)
    }
}
