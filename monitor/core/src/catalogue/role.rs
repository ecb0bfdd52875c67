//! What a program is to the workloads that it starts.

use crate::catalogue::{Catalogue, Globs, Program, base_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Plain,
    Wrapper,
    Detacher,
    InteractiveShell,
    Supervisor,
    Init,
}

/// Where a shell takes its commands from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShellInput {
    /// A shell that reads a pipe counts too, because that spares.
    Interactive,
    CommandString,
    Script,
}

impl Role {
    /// It only stands between an owner and what that one runs.
    pub fn wraps(self) -> bool {
        matches!(self, Role::Wrapper | Role::Detacher)
    }
}

/// `input` is its [`shell_input`].
pub fn role(catalogue: &Catalogue, program: Program<'_>, input: Option<ShellInput>) -> Role {
    let name = program.applet().name();
    if goes_by(catalogue, program, &catalogue.inits) {
        Role::Init
    } else if goes_by(catalogue, program, &catalogue.supervisors) {
        Role::Supervisor
    } else if catalogue.detachers.matches(name) {
        Role::Detacher
    } else if input == Some(ShellInput::Interactive) {
        Role::InteractiveShell
    } else if catalogue.shells.matches(name) || is_listed_wrapper(catalogue, program) || is_relay(catalogue, program) {
        Role::Wrapper
    } else {
        Role::Plain
    }
}

/// Only a runtime is taken at its word, since its executable says nothing.
fn is_listed_wrapper(catalogue: &Catalogue, program: Program<'_>) -> bool {
    catalogue.wrappers.matches(program.applet().name())
        || (catalogue.runtimes.matches(program.name()) && goes_by(catalogue, program, &catalogue.wrappers))
}

pub fn is_relay(catalogue: &Catalogue, program: Program<'_>) -> bool {
    catalogue.runtimes.matches(program.name()) && program.has_argument(&catalogue.relay_args)
}

/// Whether its executable, its title or the script that it runs has one of these names. Any program can choose its
/// title, so this decides its role and never that it is a workload. runc runs from a copy of itself that has no name.
pub fn goes_by(catalogue: &Catalogue, program: Program<'_>, names: &Globs) -> bool {
    let is_named = |path| names.matches(path) || names.matches(base_name(path));
    is_named(program.applet().executable)
        || is_named(program.title())
        || catalogue.script_of(program).is_some_and(|script| is_named(script.executable))
}

/// None if it is no shell.
pub fn shell_input(catalogue: &Catalogue, program: Program<'_>) -> Option<ShellInput> {
    let shell = catalogue.script_of(program).unwrap_or(program.applet());
    if catalogue.shells.matches(program.applet().name()) {
        Some(posix_shell_input(program.applet()))
    } else if catalogue.other_shells.matches(shell.name()) {
        Some(other_shell_input(shell))
    } else {
        None
    }
}

fn posix_shell_input(shell: Program<'_>) -> ShellInput {
    let mut arguments = shell.arguments();
    let mut input = ShellInput::Script;
    while let Some(argument) = arguments.next() {
        match argument {
            b"--rcfile" | b"--init-file" | b"-C" | b"--init-command" => _ = arguments.next(),
            b"--interactive" => return ShellInput::Interactive,
            b"--command" => input = ShellInput::CommandString,
            [b'-', b'-', ..] => {}
            [b'-' | b'+', letters @ ..] => {
                if letters.contains(&b'i') {
                    return ShellInput::Interactive;
                }
                if letters.contains(&b's') {
                    input = ShellInput::Interactive;
                } else if letters.contains(&b'c') && input == ShellInput::Script {
                    input = ShellInput::CommandString;
                }
                // As in `-euo pipefail`.
                if letters.ends_with(b"o") || letters.ends_with(b"O") {
                    arguments.next();
                }
            }
            _ => return input,
        }
    }
    // A command string too long to capture is still one.
    if shell.args_cut { input } else { ShellInput::Interactive }
}

/// Which of their options take a value differs from shell to shell, so a script counts only where it is unmistakable.
fn other_shell_input(shell: Program<'_>) -> ShellInput {
    let has_option = |options: &[&str]| {
        shell.arguments().any(|argument| options.iter().any(|option| argument.eq_ignore_ascii_case(option.as_bytes())))
    };
    if has_option(&["-i", "--interactive", "-NoExit"]) {
        ShellInput::Interactive
    } else if has_option(&["-c", "--commands", "-Command"]) {
        ShellInput::CommandString
    } else if has_option(&["-File"]) || shell.arguments().next().is_some_and(|first| !first.starts_with(b"-")) {
        ShellInput::Script
    } else {
        ShellInput::Interactive
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The executable, then the words, with `|` between them.
    fn classified(line: &str) -> (Role, Option<ShellInput>) {
        let catalogue = Catalogue::built_in_plus(Catalogue::default());
        let (executable, words) = line.split_once('|').unwrap();
        let args = words.replace('|', "\0") + "\0";
        let program = Program { executable: executable.as_bytes(), args: args.as_bytes(), args_cut: false };
        let input = shell_input(&catalogue, program);
        (role(&catalogue, program, input), input)
    }

    #[test]
    fn real_command_lines_get_their_roles() {
        for (expected, line) in [
            (Role::Detacher, "/usr/bin/coreutils|/usr/bin/coreutils|--coreutils-prog-shebang=nohup|/usr/bin/nohup|x"),
            (Role::Detacher, "/usr/bin/coreutils|coreutils|--coreutils-prog=nohup|x"),
            (Role::Detacher, "/usr/bin/coreutils|nohup|x"),
            (Role::Detacher, "/bin/busybox|busybox|setsid|x"),
            (Role::Detacher, "/usr/bin/gnunohup|nohup|x"),
            (Role::Wrapper, "/usr/bin/gnutimeout|timeout|5|x"),
            (Role::Wrapper, "/usr/bin/coreutils|/usr/bin/coreutils|--coreutils-prog-shebang=timeout|/bin/timeout|5"),
            (Role::Plain, "/usr/bin/coreutils|/usr/bin/coreutils|--coreutils-prog-shebang=cat|/usr/bin/cat|nohup"),
            (Role::Supervisor, "/usr/bin/node|node|/usr/lib/node_modules/pm2/lib/Daemon.js"),
            (Role::Supervisor, "/usr/bin/node|node|--max-old-space-size=90|-r|x|/srv/node_modules/pm2/lib/Daemon.js"),
            (Role::Supervisor, "/usr/bin/node|PM2 v6.0.8: God Daemon (/home/me/.pm2)"),
            (Role::Plain, "/usr/bin/node|node|/usr/lib/node_modules/pm2/lib/ProcessContainerFork.js"),
            (Role::Plain, "/usr/bin/node|node|/srv/lib/Daemon.js"),
            (Role::Supervisor, "/usr/bin/python3.11|python3|-X|utf8|-I|/usr/bin/supervisord|-n"),
            (Role::Supervisor, "/usr/bin/python3.11|python3|-m|supervisor.supervisord"),
            (Role::Plain, "/usr/bin/python3.11|python3|deploy.py|supervisord"),
            (Role::InteractiveShell, "/bin/busybox|-sh"),
            (Role::InteractiveShell, "/bin/busybox|busybox|sh"),
            (Role::InteractiveShell, "/usr/bin/bash|bash|-euo|pipefail"),
            (Role::InteractiveShell, "/usr/bin/zsh-5.9|-zsh"),
            (Role::InteractiveShell, "/usr/bin/nu|nu|--config|my.nu"),
            (Role::InteractiveShell, "/opt/microsoft/powershell/7/pwsh|pwsh|-noexit|-command|. ./integration.ps1"),
            (Role::InteractiveShell, "/usr/bin/python3.11|/usr/bin/python3|/usr/bin/xonsh"),
            (Role::InteractiveShell, "/usr/bin/python3.11|python3|-m|xonsh|--login"),
            (Role::Plain, "/usr/bin/python3.11|/usr/bin/python3|/usr/bin/xonsh|job.xsh"),
            (Role::Plain, "/opt/microsoft/powershell/7/pwsh|pwsh|-NoProfile|-File|job.ps1"),
            (Role::Plain, "/usr/bin/nu|nu|job.nu"),
            (Role::Wrapper, "/usr/bin/node|node|/usr/bin/npx|--no-install|chromium"),
            (Role::Wrapper, "/usr/bin/node|node|/usr/lib/node_modules/npm/bin/npm-cli.js|run|e2e"),
            (Role::Wrapper, "/usr/bin/node|npm exec /usr/bin/chromium --headless"),
            (Role::Wrapper, "/usr/bin/node|npm test"),
            (Role::Wrapper, "/usr/bin/node|node|/srv/node_modules/.bin/pnpm|run|e2e"),
            (Role::Wrapper, "/usr/bin/node|node|/usr/lib/node_modules/pnpm/bin/pnpm.cjs|exec|x"),
            (Role::Wrapper, "/srv/node_modules/pnpm/pnpm|pnpm|run|e2e"),
            (Role::Wrapper, "/usr/bin/node|node|/usr/bin/corepack|pnpm@10|run|e2e"),
            (Role::Wrapper, "/usr/bin/node|node|/srv/node_modules/.bin/yarn|run|e2e"),
            (Role::Wrapper, "/usr/bin/node|/usr/bin/node|/srv/.yarn/releases/yarn-4.19.0.cjs|run|e2e"),
            (Role::Wrapper, "/home/me/.bun/bin/bun|bunx|lighthouse"),
            (Role::Wrapper, "/srv/node_modules/bun/bin/bunx.exe|/srv/node_modules/.bin/bunx|lighthouse"),
            (Role::Wrapper, "/usr/bin/uv|/usr/bin/uv|tool|uvx|x"),
            (Role::Wrapper, "/usr/bin/python3.11|/usr/bin/python3|/usr/bin/pipx|run|x"),
            (Role::Wrapper, "/usr/bin/python3.11|python3|-m|poetry|run|x"),
            (Role::Wrapper, "/usr/bin/bwrap|bwrap|--args|34|--|chromium"),
            (Role::Wrapper, "/usr/bin/firejail|firejail|chromium"),
            (Role::Wrapper, "/usr/bin/unshare|unshare|--fork|--pid|chromium"),
            (Role::Wrapper, "/v/playwright/driver/node|/v/playwright/driver/node|/v/package/cli.js|run-driver"),
            // What `bunx --bun` starts, and programs that only mention a wrapper.
            (Role::Plain, "/srv/node_modules/bun/bin/bunx.exe|node|/srv/node_modules/.bin/lighthouse"),
            (Role::Plain, "/home/me/.bun/bin/bun|bun|run|scrape.ts"),
            (Role::Plain, "/usr/bin/node|node|/srv/npm/scrape.js|npx"),
            (Role::Plain, "/usr/bin/node|time tracker"),
            (Role::Plain, "/srv/worker|npx|chromium"),
        ] {
            assert_eq!(classified(line).0, expected, "{line}");
        }
    }

    #[test]
    fn a_command_string_is_told_from_a_script() {
        for (expected, line) in [
            (ShellInput::CommandString, "/usr/bin/bash|bash|-lc|a & b"),
            (ShellInput::CommandString, "/usr/bin/bash|bash|-euo|pipefail|-c|a & b"),
            (ShellInput::CommandString, "/usr/bin/bash|bash|-c|-l|a & b"),
            (ShellInput::CommandString, "/usr/bin/nu|nu|-c|a"),
            (ShellInput::Script, "/usr/bin/bash|bash|--noprofile|--norc|-eo|pipefail|step.sh"),
            (ShellInput::Script, "/usr/bin/dash|sh|job.sh|-c"),
        ] {
            assert_eq!(classified(line).1, Some(expected), "{line}");
        }
    }
}
