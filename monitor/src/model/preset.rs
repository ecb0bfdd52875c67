//! What `--preset headless-server` takes for automation, beyond the workloads of the catalogue.

use std::sync::Arc;

use crate::model::catalogue::{Catalogue, Entry};
use crate::model::image::{Program, base_name};
use crate::report::event::WorkloadKind;

const CRASH_HANDLER: &[u8] = b"chrome_crashpad_handler";
const FLAGS: [&str; 3] = ["--headless", "--remote-debugging-port", "--user-data-dir=/tmp"];
/// `ms-playwright` contains the first.
const LIBRARIES: [&str; 2] = ["playwright", "puppeteer"];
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
    word.windows(part.len()).any(|window: &[u8]| window == part.as_bytes())
}

fn has_component(path: &[u8], names: &[&str]) -> bool {
    path.split(|byte: &u8| *byte == b'/').any(|part: &[u8]| names.iter().any(|name: &&str| name.as_bytes() == part))
}

pub fn is_automation(catalogue: &Catalogue, program: Program<'_>) -> bool {
    let name: &[u8] = program.name();
    // A user's own kind of workload may share its executable with anything, so it counts only as a workload.
    let is_catalogued = |entry: &Arc<Entry>| -> bool {
        entry.kind != WorkloadKind::Other && entry.executables.matches(name) && !catalogue.runtimes.matches(name)
    };
    let is_telling = |argument: &[u8]| -> bool {
        FLAGS.iter().any(|flag: &&str| argument.starts_with(flag.as_bytes()))
            || LIBRARIES.iter().any(|library: &&str| holds(argument, library))
    };
    name == CRASH_HANDLER
        || catalogue.workloads.iter().any(is_catalogued)
        || (catalogue.runtimes.matches(name)
            && program.arguments().any(is_telling)
            && !has_component(program.executable, &EDITORS)
            && !program
                .first_operand()
                .is_some_and(|script: &[u8]| has_component(script, &EDITORS) || holds(script, "/bin/idle")))
}

/// The native build is `claude/versions/1.2.3`, run through a link; the npm build is a script that retitles itself.
pub fn is_harness(catalogue: &Catalogue, program: Program<'_>) -> bool {
    let names_it = |path: &[u8]| -> bool {
        base_name(path) == b"claude"
            || holds(path, "/claude/versions/")
            || has_component(path, &["claude-code", "claude-agent-sdk"])
    };
    names_it(program.executable)
        || program.words().next().is_some_and(names_it)
        || (catalogue.runtimes.matches(program.name()) && program.arguments().any(names_it))
}

/// The descriptor on which a crash handler hears from the program that it serves.
pub fn crash_handler_client_fd(program: Program<'_>) -> Option<u32> {
    let value: &[u8] =
        program.arguments().find_map(|argument: &[u8]| argument.strip_prefix(b"--initial-client-fd="))?;
    std::str::from_utf8(value).ok()?.parse().ok().filter(|_: &u32| is_crash_handler(program))
}

pub fn is_crash_handler(program: Program<'_>) -> bool {
    program.name() == CRASH_HANDLER
}
