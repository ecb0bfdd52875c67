//! Standard output. `anstream` drops the colours when it is no terminal, or when `NO_COLOR` is set.

use std::fmt::{self, Display};
use std::io::{ErrorKind, Write};

use anstyle::AnsiColor;
use anyhow::{Context, Result};
use monitor_core::domain::Text;
use serde::Serialize;
use tabwriter::TabWriter;

pub const HEADING: anstyle::Style = anstyle::Style::new().bold();
pub const FAINT: anstyle::Style = anstyle::Style::new().dimmed();
pub const GOOD: anstyle::Style = AnsiColor::Green.on_default();
pub const NOTABLE: anstyle::Style = AnsiColor::Yellow.on_default();
pub const BAD: anstyle::Style = AnsiColor::Red.on_default().bold();

/// The pipe was closed, as `head` does. That is no failure.
#[derive(Debug)]
pub struct ReaderLeft;

impl Display for ReaderLeft {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("standard output was closed")
    }
}

impl std::error::Error for ReaderLeft {}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Style {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Style {
    /// Prints `value` as one line of JSON, or as the lines that `describe` gives.
    pub fn show<T: Serialize>(self, value: &T, describe: impl FnOnce(&T) -> Vec<String>) -> Result<()> {
        print(&if self.json { serde_json::to_string(value)? + "\n" } else { aligned(&describe(value)) })
    }
}

pub fn print(text: &str) -> Result<()> {
    let mut stdout = anstream::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(ReaderLeft.into()),
        written => written.context("cannot write to standard output"),
    }
}

pub fn paint(style: anstyle::Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// A table's first row, from titles separated by tabs.
pub fn titles(row: &str) -> String {
    row.split('\t').map(|title| paint(HEADING, title)).collect::<Vec<_>>().join("\t")
}

/// Joins the lines. Where neighbours have cells separated by tabs, those are lined up in columns.
pub fn aligned(lines: &[String]) -> String {
    let mut table = TabWriter::new(Vec::new()).minwidth(0).ansi(true);
    let written = lines.iter().try_for_each(|line| writeln!(table, "{line}"));
    let bytes = written.ok().and_then(|()| table.into_inner().ok()).expect("memory takes every write");
    String::from_utf8_lossy(&bytes).lines().flat_map(|line| [line.trim_end(), "\n"]).collect()
}

pub fn print_error(error: &anyhow::Error) {
    let _ = writeln!(anstream::stderr(), "{} {}", paint(BAD, "error:"), error_text(error));
}

/// An error with its causes. It can quote a file or another process, so each line is made safe to show.
pub fn error_text(error: &anyhow::Error) -> String {
    super::wording::list(format!("{error:#}").lines().map(Text::new), "\n")
}
