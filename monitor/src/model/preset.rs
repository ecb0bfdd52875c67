//! What `--preset headless-server` takes for automation, beyond the workloads of the catalogue.

use std::sync::Arc;

use crate::model::catalogue::{Catalogue, Entry};
use crate::model::program::{Program, base_name};
use crate::model::role::{Role, goes_by};
use crate::report::event::WorkloadKind;

const CRASH_HANDLER: &[u8] = b"chrome_crashpad_handler";
/// Each also counts with `=` and a value.
const FLAGS: [&str; 2] = ["--headless", "--remote-debugging-port"];
const TEMPORARY_PROFILE_FLAG: &[u8] = b"--user-data-dir=/tmp/";
const LIBRARIES: [&str; 2] = ["playwright", "puppeteer"];
const PACKAGE_FOLDERS: [&[u8]; 3] = [b"node_modules", b"site-packages", b"dist-packages"];
/// Scripts that run the package which their first operand names.
const PACKAGE_RUNNERS: [&[u8]; 3] = [b"npx", b"npx-cli.js", b"pnpx"];
/// Editors and pagers that run under a script runtime, and parts of the paths that they are installed at.
const EDITORS: [&str; 12] = [
    "code-server",
    ".vscode-server",
    ".vscode",
    ".cursor-server",
    "openvscode-server",
    "ranger",
    "thonny",
    "spyder",
    "idle3",
    "idlelib",
    "pydoc",
    "pypager",
];

fn holds(word: &[u8], part: &str) -> bool {
    word.windows(part.len()).any(|window| window == part.as_bytes())
}

fn has_component(path: &[u8], names: &[&str]) -> bool {
    path.split(|byte| *byte == b'/').any(|part| names.iter().any(|name| name.as_bytes() == part))
}

pub fn is_automation(catalogue: &Catalogue, program: Program<'_>) -> bool {
    let name = program.name();
    // A user's own kind of workload may share its executable with anything, so it counts only as a workload.
    let is_catalogued = |entry: &Arc<Entry>| {
        entry.kind != WorkloadKind::Other && entry.executables.matches(name) && !catalogue.runtimes.matches(name)
    };
    name == CRASH_HANDLER
        || catalogue.workloads.iter().any(is_catalogued)
        || (catalogue.runtimes.matches(name) && runs_automation(program))
}

fn runs_automation(runtime: Program<'_>) -> bool {
    let script = runtime.script();
    let is_editor = has_component(runtime.executable, &EDITORS)
        || script.is_some_and(|it| has_component(it.executable, &EDITORS) || holds(it.executable, "/bin/idle"));
    !is_editor && (runtime.arguments().any(is_browser_flag) || script.is_some_and(|it| is_of_a_library(it, runtime)))
}

fn is_browser_flag(argument: &[u8]) -> bool {
    let name = argument.split(|byte| *byte == b'=').next().unwrap_or_default();
    let is_turned_off = argument.ends_with(b"=false") || argument.ends_with(b"=False");
    (FLAGS.iter().any(|flag| flag.as_bytes() == name) && !is_turned_off) || argument.starts_with(TEMPORARY_PROFILE_FLAG)
}

/// By the script's own name or by its package. Folders further up are named after projects and users.
fn is_of_a_library(script: Program<'_>, runtime: Program<'_>) -> bool {
    let has_library_word = |name: &[u8]| {
        let mut words = name.split(|byte| !byte.is_ascii_alphanumeric());
        words.any(|word| LIBRARIES.iter().any(|library| library.as_bytes() == word))
    };
    if PACKAGE_RUNNERS.contains(&script.name()) {
        return script.arguments().find(|argument| !argument.starts_with(b"-")).is_some_and(has_library_word);
    }
    let parts: Vec<&[u8]> = script.executable.split(|byte| *byte == b'/').collect();
    let is_in_package = match parts.iter().rposition(|part| PACKAGE_FOLDERS.contains(part)) {
        Some(folder) => parts.get(folder + 1).is_some_and(|package| has_library_word(package)),
        None if may_be_an_options_value(script, runtime) => return false,
        None => match parts[..] {
            [.., b"home", _, _] => false,
            [.., folder, _] => has_component(folder, &LIBRARIES) || folder == b"ms-playwright",
            _ => false,
        },
    };
    is_in_package || has_library_word(base_name(script.executable))
}

/// Runtimes keep gaining options, so in `node --some-option playwright` the last word may be no script.
fn may_be_an_options_value(script: Program<'_>, runtime: Program<'_>) -> bool {
    let before = runtime.words().take(runtime.words().count() - script.words().count()).last().unwrap_or_default();
    before.starts_with(b"--") && !before.starts_with(b"--no-") && !before.contains(&b'=')
}

/// An init, a supervisor or a coding agent. The preset takes neither it nor its ancestors, whatever their arguments.
pub fn is_exempt(catalogue: &Catalogue, program: Program<'_>, role: Role) -> bool {
    let harnesses = &catalogue.harnesses;
    // As in `npx claude`, before the harness itself has started.
    let is_harness = |argument| harnesses.matches(argument) || harnesses.matches(base_name(argument));
    matches!(role, Role::Init | Role::Supervisor)
        || goes_by(catalogue, program, harnesses)
        || (catalogue.runtimes.matches(program.name()) && program.arguments().any(is_harness))
}

/// The descriptor on which a crash handler hears from the program that it serves.
pub fn crash_handler_client_fd(program: Program<'_>) -> Option<u32> {
    let value = program.arguments().find_map(|argument| argument.strip_prefix(b"--initial-client-fd="))?;
    std::str::from_utf8(value).ok()?.parse().ok().filter(|_| is_crash_handler(program))
}

pub fn is_crash_handler(program: Program<'_>) -> bool {
    program.name() == CRASH_HANDLER
}
