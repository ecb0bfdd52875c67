//! `procwarden check-config`

use std::path::PathBuf;

use anyhow::Result;
use monitor_core::domain::Text;
use serde::Serialize;

use crate::commands::output::Style;
use crate::config::{Config, DEFAULT_PATH, Overrides};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The configuration [default: /etc/procwarden/config.toml, if it exists]
    file: Option<PathBuf>,
    #[command(flatten)]
    style: Style,
}

#[derive(Serialize)]
struct Outcome {
    /// Absent when there is none, and the defaults apply.
    file: Option<Text>,
    valid: bool,
    error: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let loaded = Config::load(options.file.as_deref(), &Overrides::default());
    let file = options.file.clone().unwrap_or(DEFAULT_PATH.into());
    let uses_defaults = loaded.as_ref().is_ok_and(|config| config.path.is_none());
    let outcome = Outcome {
        file: (!uses_defaults).then(|| Text::new(file.as_os_str().as_encoded_bytes())),
        valid: loaded.is_ok(),
        error: loaded.as_ref().err().map(super::output::error_text),
    };
    let shown = options.style.show(&outcome, |outcome| match &outcome.file {
        _ if !outcome.valid => Vec::new(),
        Some(file) => vec![format!("{file} is valid.")],
        None => vec![format!("There is no {DEFAULT_PATH}, so the defaults apply.")],
    });
    loaded.and(shown)
}
