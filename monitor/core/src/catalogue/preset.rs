//! What `--preset headless-server` takes for automation, beyond the workloads of the catalogue.

use crate::catalogue::role::goes_by;
use crate::catalogue::{Catalogue, Entry, Program, Role, base_name};
use crate::prelude::*;

const PACKAGE_FOLDERS: [&[u8]; 3] = [b"node_modules", b"site-packages", b"dist-packages"];

pub fn is_automation(catalogue: &Catalogue, program: Program<'_>) -> bool {
    let name = program.name();
    if catalogue.runtimes.matches(name) {
        return runs_automation(catalogue, program);
    }
    // A user's own kind of workload may share its executable with anything, so it counts only as a workload.
    let is_catalogued = |entry: &Arc<Entry>| entry.kind != WorkloadKind::Other && entry.executables.matches(name);
    catalogue.crash_handlers.matches(name) || catalogue.workloads.iter().any(is_catalogued)
}

fn runs_automation(catalogue: &Catalogue, runtime: Program<'_>) -> bool {
    let is_editor = |it: Program<'_>| {
        it.executable.split(|byte| *byte == b'/').chain([it.executable]).any(|part| catalogue.editors.matches(part))
    };
    let is_browser_flag = |argument: &[u8]| {
        catalogue.automation_args.matches(argument) && !argument.ends_with(b"=false") && !argument.ends_with(b"=False")
    };
    let script = runtime.script();
    !is_editor(runtime)
        && !script.is_some_and(is_editor)
        && (runtime.arguments().any(is_browser_flag)
            || script.is_some_and(|it| is_of_a_library(catalogue, it, runtime)))
}

/// By the script's own name or by its package. Folders further up are named after projects and users.
fn is_of_a_library(catalogue: &Catalogue, script: Program<'_>, runtime: Program<'_>) -> bool {
    let has_library_word = |name: &[u8]| {
        name.split(|byte| !byte.is_ascii_alphanumeric()).any(|word| catalogue.automation_libraries.matches(word))
    };
    if catalogue.package_runners.matches(script.name()) {
        return script.arguments().find(|argument| !argument.starts_with(b"-")).is_some_and(has_library_word);
    }
    let parts: Vec<_> = script.executable.split(|byte| *byte == b'/').collect();
    let is_in_package = match parts.iter().rposition(|part| PACKAGE_FOLDERS.contains(part)) {
        Some(folder) => parts.get(folder + 1).is_some_and(|package| has_library_word(package)),
        None if may_be_an_options_value(script, runtime) => return false,
        None => match parts[..] {
            [.., b"home", _, _] => false,
            [.., folder, _] => catalogue.automation_folders.matches(folder),
            _ => false,
        },
    };
    is_in_package || has_library_word(script.name())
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
