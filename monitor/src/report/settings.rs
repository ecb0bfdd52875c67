//! The `[log]`, `[[forward]]` and `[metrics]` sections of the configuration.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU8;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use monitor_core::domain::{Class, Detail, Text};
use serde::Deserialize;
use ureq::http::Uri;

const SMALLEST_ROTATE_SIZE: ByteSize = ByteSize::kib(16);
const DEFAULT_METRICS_PORT: u16 = 9477;
const LONGEST_NAME: usize = 64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub log: LogSettings,
    pub forward: Vec<ForwardSettings>,
    pub metrics: Option<MetricsSettings>,
}

impl Settings {
    /// Checks what spans sections. Call it after flags have been applied.
    pub fn validate(&self) -> anyhow::Result<()> {
        ensure!(
            self.forward.is_empty() || self.log.file().is_some(),
            "[[forward]] follows the log file, but the log goes to standard output: set `path` in [log], or pass --log FILE"
        );
        for (index, forward) in self.forward.iter().enumerate() {
            ensure!(
                self.forward[..index].iter().all(|earlier| earlier.name() != forward.name()),
                "two [[forward]] sections are named {:?}: give each a `name` of its own",
                forward.name()
            );
        }
        Ok(())
    }
}

/// How much is logged. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    /// Verdicts, kills and findings
    Findings,
    /// Also the start and end of each workload
    #[default]
    Workloads,
    /// Also each fork, exec and exit
    All,
}

impl Level {
    pub fn of(detail: &Detail) -> Level {
        match detail.class() {
            Class::Alert | Class::Notice => Level::Findings,
            Class::Workload => Level::Workloads,
            Class::Process => Level::All,
        }
    }
}

/// How an event is encoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// Elastic Common Schema 9.4
    #[default]
    Ecs,
    /// Open Cybersecurity Schema Framework 1.8
    Ocsf,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogSettings {
    /// Absent or `-` for standard output.
    pub path: Option<PathBuf>,
    pub events: Level,
    pub format: Format,
    /// Zero leaves rotation to another program.
    #[serde(deserialize_with = "rotate_size")]
    pub rotate_size: ByteSize,
    /// How many rotated files stay beside the live one.
    pub keep: NonZeroU8,
}

impl Default for LogSettings {
    fn default() -> LogSettings {
        LogSettings {
            path: None,
            events: Level::default(),
            format: Format::default(),
            rotate_size: ByteSize::mib(100),
            keep: const { NonZeroU8::new(5).unwrap() },
        }
    }
}

impl LogSettings {
    pub fn file(&self) -> Option<&Path> {
        self.path.as_deref().filter(|path| *path != Path::new("-"))
    }
}

fn rotate_size<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<ByteSize, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    let size = value.as_str().map_or_else(|| value.to_string().parse(), str::parse).ok();
    size.filter(|size: &ByteSize| size.as_u64() == 0 || *size >= SMALLEST_ROTATE_SIZE).ok_or_else(|| {
        serde::de::Error::custom(format!(
            "write a size of at least {SMALLEST_ROTATE_SIZE}, such as \"100MiB\", or 0 for no rotation"
        ))
    })
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MetricsSettings {
    pub listen: SocketAddr,
}

impl Default for MetricsSettings {
    fn default() -> MetricsSettings {
        MetricsSettings { listen: SocketAddr::from((Ipv4Addr::LOCALHOST, DEFAULT_METRICS_PORT)) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Protocol {
    Syslog,
    SplunkHec,
    Elasticsearch,
}

/// A collector's address. It holds no credential, so it may be shown.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Endpoint(pub Uri);

impl TryFrom<String> for Endpoint {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Endpoint> {
        let uri: Uri = text.parse().ok().context("this is not a URL; one looks like https://collector:8088")?;
        let host = uri.host().filter(|host| !host.is_empty()).context("the URL names no host")?;
        ensure!(!text.contains('@'), "a URL may hold no credentials: use `username` and `token_file`");
        let has_port = uri.authority().is_some_and(|authority| authority != host);
        ensure!(!has_port || uri.port_u16().is_some(), "the URL's port must be a number up to 65535");
        Ok(Endpoint(uri))
    }
}

impl Endpoint {
    pub fn uses_tls(&self) -> bool {
        matches!(self.0.scheme_str(), Some("tls" | "https"))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Text::new(self.0.to_string()).fmt(formatter)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct ForwardSettings {
    pub kind: Protocol,
    pub url: Endpoint,
    /// Names the stored position and the metrics. The kind, by default.
    name: Option<String>,
    /// Trusted in place of the system's certificates.
    pub ca_file: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub token_env: Option<String>,
    /// Makes the token a password for HTTP basic authentication.
    pub username: Option<String>,
    pub index: Option<String>,
}

impl<'de> Deserialize<'de> for ForwardSettings {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<ForwardSettings, D::Error> {
        let settings = ForwardSettings::deserialize(deserializer)?;
        settings.check().map_err(serde::de::Error::custom)?;
        Ok(settings)
    }
}

impl ForwardSettings {
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(self.kind.into())
    }

    fn check(&self) -> anyhow::Result<()> {
        let is_syslog = self.kind == Protocol::Syslog;
        let [plain, secure] = if is_syslog { ["tcp", "tls"] } else { ["http", "https"] };
        ensure!(
            self.url.0.scheme_str().is_some_and(|scheme| scheme == plain || scheme == secure),
            "the `url` of a {} forwarder starts with {secure}:// or {plain}://",
            self.kind
        );
        ensure!(
            (1..=LONGEST_NAME).contains(&self.name().len())
                && self.name().bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_')),
            "a forwarder's `name` is 1 to {LONGEST_NAME} letters, digits, hyphens and underscores"
        );
        ensure!(self.ca_file.is_none() || self.url.uses_tls(), "`ca_file` needs a `url` that starts with {secure}://");
        ensure!(self.token_file.is_none() || self.token_env.is_none(), "set `token_file` or `token_env`, not both");
        let has_token = self.token_file.is_some() || self.token_env.is_some();
        ensure!(!is_syslog || !(has_token || self.index.is_some()), "syslog takes no token and no `index`: remove it");
        ensure!(self.kind != Protocol::SplunkHec || has_token, "splunk-hec needs `token_file` or `token_env`");
        ensure!(
            self.username.is_none() || (self.kind == Protocol::Elasticsearch && has_token),
            "`username` is for elasticsearch, with the password in `token_file` or `token_env`"
        );
        Ok(())
    }
}
