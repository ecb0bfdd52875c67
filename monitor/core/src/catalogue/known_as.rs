//! What people call a program: `node scrape.js`, `vite` or `python -m pytest`, and not `node`.

use crate::catalogue::role::{ShellInput, shell_input};
use crate::catalogue::{Catalogue, Program, base_name};
use crate::prelude::*;

/// A title can be a whole command line, as npm's is.
const TITLE_WORDS: usize = 3;
const MAX_CHARS: usize = 60;

impl Catalogue {
    /// Any program can choose its title and its arguments, so this is only ever shown.
    pub fn known_as(&self, program: Program<'_>) -> Text {
        let (name, title) = (program.applet().name(), program.title());
        let words = if self.runtimes.matches(name) {
            self.runtime_and_script(program)
        } else if let Some(input) = shell_input(self, program) {
            let is_script = |word: &&[u8]| !word.starts_with(b"-") && word.iter().any(|byte| b"./".contains(byte));
            let script = program.arguments().find(is_script).filter(|_| input == ShellInput::Script);
            let shell = Some(base_name(title)).filter(|it| self.shells.matches(it)).unwrap_or(name);
            [shell].into_iter().chain(script.map(base_name)).collect()
        } else if name.first().is_none_or(u8::is_ascii_digit) {
            // The executable cannot be read, or is named after its version.
            vec![base_name(title.split(|byte| *byte == b' ').next().unwrap_or(title))]
        } else {
            vec![name]
        };
        let whole = Text::new(words.join(&b' '));
        match whole.as_str().char_indices().nth(MAX_CHARS) {
            Some((cut, _)) => Text::new(format!("{} {CUT_MARK}", &whole.as_str()[..cut])),
            None => whole,
        }
    }

    fn runtime_and_script<'a>(&self, program: Program<'a>) -> Vec<&'a [u8]> {
        let title = program.title();
        let has_own_title = !self.runtimes.matches(base_name(title)) || title.contains(&b' ');
        if has_own_title && program.arguments().next().is_none() && !title.is_empty() {
            return title.split(|byte| *byte == b' ').take(TITLE_WORDS).map(base_name).collect();
        }
        let runtime = if has_own_title { program.name() } else { base_name(title) };
        let Some(script) = program.script().filter(|it| !it.executable.windows(3).any(|part| part == b"://")) else {
            // As in `-c "from multiprocessing.spawn import spawn_main; …"`.
            let module =
                program.arguments().find_map(|code| code.strip_prefix(b"from ")?.split(|byte| *byte == b' ').next());
            return [runtime].into_iter().chain(module).collect();
        };
        let before = program.words().nth(program.words().count() - script.words().count() - 1);
        if before == Some(b"-m") || script.title().starts_with(b"-m") {
            return vec![runtime, b"-m", script.executable];
        }
        let parts: Vec<_> = script.executable.split(|byte| *byte == b'/').collect();
        let in_package = parts.iter().rposition(|part| *part == b"node_modules").map(|at| &parts[at + 1..]);
        match (in_package, &parts[..]) {
            (_, [.., b"bin" | b".bin", command]) if !command.contains(&b'.') => vec![command],
            (Some([[b'@', ..], package, ..] | [package, ..]), _) => vec![package],
            _ => vec![runtime, script.name()],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn real_command_lines_get_the_names_that_people_use() {
        let catalogue = Catalogue::built_in_plus(Catalogue::default());
        for (expected, line) in [
            ("node scrape.js", "/usr/bin/node|node|--max-old-space-size=90|/srv/scrape.js|--token=abc"),
            ("vite", "/usr/bin/node|node|/srv/node_modules/.bin/vite|--port|5173"),
            ("vitest", "/usr/bin/node|/usr/bin/node|/srv/node_modules/vitest/dist/workers/forks.js"),
            ("server-memory", "/usr/bin/node|node|/x/node_modules/@modelcontextprotocol/server-memory/dist/index.js"),
            ("python -m pytest", "/usr/bin/python3.11|/srv/.venv/bin/python|-u|-m|pytest|-k|slow"),
            ("python3 -m pytest", "/usr/bin/python3.11|python3|-mpytest"),
            ("pytest", "/usr/bin/python3.11|/srv/.venv/bin/python|/srv/.venv/bin/pytest|tests"),
            ("python3", "/usr/bin/python3.11|python3|-c|print('secret')"),
            ("python3 multiprocessing.spawn", "/usr/bin/python3.11|python3|-c|from multiprocessing.spawn import x"),
            ("deno", "/usr/bin/deno|deno|run|https://me:secret@example.org/x.ts"),
            ("npm exec notes", "/usr/bin/node|npm exec notes --token abc"),
            ("node (vitest 1)", "/usr/bin/node|node (vitest 1)"),
            ("bash step.sh", "/usr/bin/bash|bash|-eo|pipefail|/work/step.sh"),
            ("sh", "/usr/bin/dash|sh|-c|./a.sh"),
            ("claude", "/home/me/.local/share/claude/versions/2.1.3|claude|--resume"),
            ("sleep", "/bin/busybox|sleep|5"),
            ("chromium", "/usr/lib/chromium/chromium|anything|--headless"),
        ] {
            let (executable, words) = line.split_once('|').unwrap();
            let args = words.replace('|', "\0") + "\0";
            let program = Program { executable: executable.as_bytes(), args: args.as_bytes(), args_cut: false };
            assert_eq!(catalogue.known_as(program).as_str(), expected, "{line}");
        }
    }
}
