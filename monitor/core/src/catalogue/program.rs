//! A command line, and the program that it really stands for.

use crate::catalogue::Globs;
use crate::domain::Command;

/// One executable that acts as many programs.
const MULTI_CALL: [&[u8]; 5] = [b"busybox", b"busybox.nosuid", b"busybox.suid", b"toybox", b"coreutils"];
/// Options of the common runtimes that take the next argument as their value.
const OPTIONS_WITH_A_VALUE: &str = "-r --require --import --loader --experimental-loader --preload --env-file --title \
    --inspect-port --watch-path --conditions --config --cwd --import-map -C -W -X -S -d -t -I";
/// After one of these the next argument is code, and there is no script.
const OPTIONS_WITH_CODE: &str = "-c -e -p -pe --eval --print";
/// What Deno and Bun put before the script or package.
const SUBCOMMANDS: [&[u8]; 2] = [b"run", b"x"];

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
        self.args.split_inclusive(|byte| *byte == 0).filter_map(|word| word.strip_suffix(&[0]))
    }

    /// `argv[0]`, which is whatever the caller liked, or the title that the program has given itself.
    pub fn title(&self) -> &'a [u8] {
        self.words().next().unwrap_or_default()
    }

    /// Without `argv[0]`.
    pub fn arguments(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.words().skip(1)
    }

    pub fn has_argument(&self, globs: &Globs) -> bool {
        self.arguments().any(|argument| globs.matches(argument))
    }

    pub fn redact(&self) -> Command {
        Command::new(self.executable, self.words(), self.args_cut)
    }

    /// The program that a multi-call executable acts as: `nohup`, `busybox nohup` and
    /// `coreutils --coreutils-prog-shebang=nohup /usr/bin/nohup` are all the same. Any other program is itself.
    pub fn applet(self) -> Program<'a> {
        if !MULTI_CALL.contains(&self.name()) {
            return self;
        }
        let second = self.arguments().next().unwrap_or_default();
        if let Some(name) = second.strip_prefix(b"--coreutils-prog-shebang=") {
            return Program { executable: name, ..self.without_first_word().without_first_word() };
        }
        if MULTI_CALL.contains(&base_name(self.title())) {
            let name = second.strip_prefix(b"--coreutils-prog=").unwrap_or(second);
            return Program { executable: name, ..self.without_first_word() };
        }
        // A login shell is called `-sh`.
        Program { executable: self.title().strip_prefix(b"-").unwrap_or(self.title()), ..self }
    }

    /// For a runtime: the script or module that it runs, as a program with the arguments that follow it.
    pub fn script(self) -> Option<Program<'a>> {
        let is_among = |options: &str, word: &[u8]| options.split(' ').any(|option| option.as_bytes() == word);
        let mut rest = self.without_first_word();
        loop {
            let word = rest.words().next()?;
            if is_among(OPTIONS_WITH_CODE, word) || word == b"-" {
                return None;
            }
            if let Some(module) = word.strip_prefix(b"-m").filter(|module| !module.is_empty()) {
                return Some(Program { executable: module, ..rest });
            }
            if !word.starts_with(b"-") && !SUBCOMMANDS.contains(&word) {
                return Some(Program { executable: word, ..rest });
            }
            rest = rest.without_first_word();
            // Python's `-S`, `-I` and `-d` take no value, unlike those of PHP and Ruby.
            let is_python_switch = self.name().starts_with(b"py") && !matches!(word, b"-W" | b"-X");
            if is_among(OPTIONS_WITH_A_VALUE, word) && !is_python_switch {
                rest = rest.without_first_word();
            }
        }
    }

    fn without_first_word(self) -> Program<'a> {
        Program { args: self.args.get(self.title().len() + 1..).unwrap_or_default(), ..self }
    }
}

pub fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/').next().unwrap_or(path)
}
