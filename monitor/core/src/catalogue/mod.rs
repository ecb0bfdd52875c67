//! What a program is and how it behaves, as data. `catalogue.toml` is the built-in part, and a config adds to it.

mod classifier;
mod entry;
mod globs;
mod image;
mod known_as;
mod preset;
mod profile;
mod program;
mod role;

pub use self::classifier::{Classifier, display_in, display_number, has_keep_mark, variable};
pub use self::entry::{Closing, Daemon, Entry};
pub use self::globs::Globs;
pub use self::image::{Image, Traits};
pub use self::profile::{GeneratedName, Naming, TEMPORARY_FOLDERS};
pub use self::program::{Program, base_name};
pub use self::role::Role;
use crate::prelude::*;

pub(crate) const OWN_NAME: &[u8] = b"procwarden";

/// docs/configuration.md says what each list names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Catalogue {
    #[serde(rename = "workload")]
    pub workloads: Vec<Arc<Entry>>,
    #[serde(rename = "closing")]
    pub usual_closing: Option<Closing>,
    #[serde(deserialize_with = "globs::specific")]
    pub profiles: Globs,
    #[serde(deserialize_with = "globs::specific")]
    pub profiles_in_any_folder: Globs,
    pub shared_profiles: Globs,
    pub generated_profiles: Vec<GeneratedName>,
    pub bare_profiles: Globs,
    #[serde(deserialize_with = "globs::specific")]
    pub singleton_prefixes: Globs,
    pub shells: Globs,
    pub other_shells: Globs,
    pub wrappers: Globs,
    pub detachers: Globs,
    pub inits: Globs,
    pub placeholders: Globs,
    pub supervisors: Globs,
    pub runtimes: Globs,
    pub relay_args: Globs,
    pub harnesses: Globs,
    pub signal_resetters: Globs,
    pub cleaner_args: Globs,
    pub virtual_displays: Globs,
    #[serde(deserialize_with = "globs::specific")]
    pub crash_handlers: Globs,
    pub crash_handler_fd_args: Vec<String>,
    #[serde(deserialize_with = "globs::specific")]
    pub automation_args: Globs,
    #[serde(deserialize_with = "globs::specific")]
    pub automation_libraries: Globs,
    #[serde(deserialize_with = "globs::specific")]
    pub automation_folders: Globs,
    pub package_runners: Globs,
    pub editors: Globs,
}

impl Catalogue {
    /// The user's workloads come first, so that they can refine a built-in one.
    pub fn built_in_plus(mut all: Catalogue) -> Catalogue {
        let built_in: Catalogue =
            toml::from_str(include_str!("catalogue.toml")).expect("the built-in catalogue parses");
        let entries = all.workloads.iter().chain(&built_in.workloads);
        let workloads = entries.map(|entry| Arc::new(entry.with_defaults(&built_in.workloads))).collect();
        // The pattern has no `..`, so a list that is not named here does not compile.
        macro_rules! append {
            ($($list:ident)*) => {
                let Catalogue { workloads: _, usual_closing: _, $($list),* } = built_in;
                $(all.$list.extend($list);)*
            };
        }
        append! {
            profiles profiles_in_any_folder shared_profiles generated_profiles bare_profiles singleton_prefixes shells
            other_shells wrappers detachers inits placeholders supervisors runtimes relay_args harnesses
            signal_resetters cleaner_args
            virtual_displays crash_handlers crash_handler_fd_args automation_args automation_libraries
            automation_folders package_runners editors
        }
        Catalogue { workloads, usual_closing: all.usual_closing.or(built_in.usual_closing), ..all }
    }

    pub fn executables(&self) -> impl Iterator<Item = &str> {
        self.workloads.iter().flat_map(|entry| entry.executables.texts())
    }

    pub fn is_browser(&self, executable: &[u8]) -> bool {
        self.entries_for(executable).any(|entry| entry.kind == WorkloadKind::Browser)
    }

    /// A coding agent, or `procwarden exec`. What a dry run of that one leaves has to stay.
    pub fn is_harness(&self, program: Program<'_>) -> bool {
        let own_words = || program.arguments().take_while(|word| *word != b"--");
        let is_exec = || {
            own_words().find(|word| !word.starts_with(b"-")) == Some(b"exec")
                && !own_words().any(|word| word == b"--dry-run")
        };
        // People give their own folders such names too, so a whole path counts only where a package or a release is.
        let is_installed =
            |path: &[u8]| path.split(|byte| *byte == b'/').any(|part| matches!(part, b"node_modules" | b"versions"));
        let is_named =
            |path| self.harnesses.matches(base_name(path)) || (is_installed(path) && self.harnesses.matches(path));
        let mut names = [program.executable, base_name(program.title())]
            .into_iter()
            .chain(self.script_of(program).map(|it| it.executable));
        names.any(is_named) || (program.name() == OWN_NAME && is_exec())
    }

    /// It cleans up after a pool once the last worker has gone, and then exits.
    pub fn is_cleaner(&self, program: Program<'_>) -> bool {
        self.runtimes.matches(program.name()) && program.has_argument(&self.cleaner_args)
    }

    /// The descriptor on which a crash handler hears from the program that it serves.
    pub fn crash_handler_client_fd(&self, handler: Program<'_>) -> Option<u32> {
        let value_of = |flag: &String| handler.arguments().find_map(|argument| argument.strip_prefix(flag.as_bytes()));
        str::from_utf8(self.crash_handler_fd_args.iter().find_map(value_of)?).ok()?.parse().ok()
    }

    fn entries_for(&self, executable: &[u8]) -> impl Iterator<Item = &Arc<Entry>> {
        self.workloads.iter().filter(move |entry| entry.executables.matches(executable))
    }

    /// None unless the program is a runtime that runs a script or a module.
    fn script_of<'a>(&self, program: Program<'a>) -> Option<Program<'a>> {
        if self.runtimes.matches(program.name()) { program.script() } else { None }
    }
}
