//! The configuration file, as it is written.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use monitor_core::catalogue::{Catalogue, Globs};
use monitor_core::domain::{LeakClass, Text};
use serde::{Deserialize, Deserializer};

use crate::config::Preset;
use crate::report::{ForwardSettings, LogSettings, MetricsSettings};

const MAX_BYTES: u64 = 1 << 20;
const SHORTEST: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_hours(10 * 365 * 24);

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConfigFile {
    pub preset: Option<Preset>,
    pub dry_run: bool,
    pub require_ebpf: bool,
    pub state_dir: Option<PathBuf>,
    pub socket: Option<PathBuf>,
    pub policy: PolicySection,
    pub catalogue: Catalogue,
    pub log: LogSettings,
    pub forward: Vec<ForwardSettings>,
    pub metrics: Option<MetricsSettings>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PolicySection {
    #[serde(deserialize_with = "duration")]
    pub idle_after: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    pub check_every: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    pub reconcile_every: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    pub zombie_after: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    pub close_wait_after: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    pub max_age: Option<Duration>,
    pub protect: Globs,
    pub also_reap: Option<Vec<Classes>>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Classes {
    Servers,
    Workers,
    Jobs,
}

impl From<Classes> for LeakClass {
    fn from(classes: Classes) -> LeakClass {
        match classes {
            Classes::Servers => LeakClass::Server,
            Classes::Workers => LeakClass::Worker,
            Classes::Jobs => LeakClass::Job,
        }
    }
}

/// Zero is refused: to some it means "never", and it would mean "kill at once".
fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    let span = value.as_str().and_then(|text| humantime::parse_duration(text).ok());
    span.filter(|span| (SHORTEST..=LONGEST).contains(span)).map(Some).ok_or_else(|| {
        serde::de::Error::custom(format!(
            "{value} is not a duration from 10ms to 10 years; write one such as \"30s\" or \"1h 30m\""
        ))
    })
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<ConfigFile> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "{} is larger than 1 MiB, the limit for a config", path.display());
        let fault = |offset: usize, what: &str| {
            let line = 1 + bytes.iter().take(offset).filter(|byte| **byte == b'\n').count();
            anyhow!("{}, line {line}: {}", path.display(), Text::new(what))
        };
        let text = str::from_utf8(&bytes)
            .map_err(|error| fault(error.valid_up_to(), "this is not UTF-8; save the file as UTF-8"))?;
        toml::from_str(text).map_err(|error| fault(error.span().unwrap_or_default().start, error.message()))
    }
}
