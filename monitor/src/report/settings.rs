//! The `[log]`, `[[forward]]` and `[metrics]` sections of the configuration.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU8;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use monitor_core::domain::{Class, Detail};
use serde::Deserialize;
use ureq::http::Uri;
use ureq::http::uri::Authority;

use crate::report::fingerprint::Fingerprint;

const SMALLEST_ROTATE_SIZE: ByteSize = ByteSize::kib(16);
const DEFAULT_METRICS_PORT: u16 = 9477;
const LONGEST_NAME: usize = 64;
const LARGEST_URL_FILE: u64 = 8 << 10;
const NO_CREDENTIALS: &str = "a URL may hold no credentials: use `username` and `token_file`";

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
    Webhook,
}

/// A collector's address. A webhook's path and query are its secret, so no error quotes a URL.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Endpoint(pub Uri);

impl TryFrom<String> for Endpoint {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Endpoint> {
        let uri: Uri = text.parse().ok().context("this is not a URL; one looks like https://collector:8088")?;
        let host = uri.host().filter(|host| !host.is_empty()).context("the URL names no host")?;
        let authority = uri.authority().map_or("", Authority::as_str);
        ensure!(!authority.contains('@'), NO_CREDENTIALS);
        ensure!(authority == host || uri.port_u16().is_some(), "the URL's port must be a number up to 65535");
        Ok(Endpoint(uri))
    }
}

impl Endpoint {
    fn read(path: &Path) -> anyhow::Result<Endpoint> {
        let mut stored = String::new();
        File::open(path)?.take(LARGEST_URL_FILE + 1).read_to_string(&mut stored)?;
        ensure!(stored.len() as u64 <= LARGEST_URL_FILE, "it is larger than {} KiB", LARGEST_URL_FILE >> 10);
        let url = stored.trim_start_matches('\u{feff}').trim();
        ensure!(
            !url.is_empty() && !url.contains(char::is_control),
            "it must hold the URL on one line, and nothing else"
        );
        url.to_owned().try_into()
    }

    pub fn uses_tls(&self) -> bool {
        matches!(self.0.scheme_str(), Some("tls" | "https"))
    }

    /// The scheme, the host and the port.
    pub fn origin(&self) -> String {
        format!("{}://{}", self.0.scheme_str().unwrap_or_default(), self.0.authority().map_or("", Authority::as_str))
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.origin())
    }
}

/// It overrides the proxy variables.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum ProxyChoice {
    Direct,
    Through(Endpoint),
}

impl TryFrom<String> for ProxyChoice {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<ProxyChoice> {
        if text == "none" {
            return Ok(ProxyChoice::Direct);
        }
        ensure!(!text.contains('@'), "`proxy` may hold no credentials: put such a URL in HTTPS_PROXY or HTTP_PROXY");
        let url = Endpoint::try_from(text).ok().filter(|url| matches!(url.0.scheme_str(), Some("http" | "https")));
        url.map(ProxyChoice::Through).context("`proxy` is \"none\", or a URL such as http://proxy:3128")
    }
}

fn fingerprints<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Fingerprint>, D::Error> {
    let values = match toml::Value::deserialize(deserializer)? {
        toml::Value::Array(values) if !values.is_empty() => values,
        other => vec![other],
    };
    values.iter().map(|value| value.as_str().unwrap_or_default().parse().map_err(serde::de::Error::custom)).collect()
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct ForwardSettings {
    pub kind: Protocol,
    url: Option<Endpoint>,
    url_file: Option<PathBuf>,
    /// Names the stored position and the metrics. The kind, by default.
    name: Option<String>,
    /// Trusted in place of the system's certificates.
    pub ca_file: Option<PathBuf>,
    /// Only these certificates are trusted, whatever their issuers, names and dates.
    #[serde(default, rename = "fingerprint", deserialize_with = "fingerprints")]
    pub fingerprints: Vec<Fingerprint>,
    pub proxy: Option<ProxyChoice>,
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

    /// From `url`, or else read from `url_file`.
    pub fn url(&self) -> anyhow::Result<Endpoint> {
        let Some(path) = &self.url_file else { return self.url.clone().context("`url` is missing") };
        let url = Endpoint::read(path).and_then(|url| self.check_url(&url).map(|()| url));
        url.with_context(|| format!("cannot use `url_file` {}", path.display()))
    }

    fn check(&self) -> anyhow::Result<()> {
        let (is_syslog, is_webhook) = (self.kind == Protocol::Syslog, self.kind == Protocol::Webhook);
        match (&self.url, &self.url_file) {
            (_, Some(_)) if !is_webhook => bail!("`url_file` is for a webhook: give a {} forwarder `url`", self.kind),
            (Some(_), Some(_)) => bail!("set `url` or `url_file`, not both"),
            (Some(url), None) => self.check_url(url)?,
            // The error for a missing file would show it.
            (None, Some(path)) => {
                ensure!(
                    !path.to_string_lossy().contains("://"),
                    "`url_file` names a file, and this is a URL: put it in `url`"
                );
            }
            (None, None) if is_webhook => bail!("a webhook needs `url` or `url_file`"),
            (None, None) => bail!("a {} forwarder needs `url`", self.kind),
        }
        ensure!(
            (1..=LONGEST_NAME).contains(&self.name().len())
                && self.name().bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_')),
            "a forwarder's `name` is 1 to {LONGEST_NAME} letters, digits, hyphens and underscores"
        );
        ensure!(self.token_file.is_none() || self.token_env.is_none(), "set `token_file` or `token_env`, not both");
        ensure!(self.ca_file.is_none() || self.fingerprints.is_empty(), "set `ca_file` or `fingerprint`, not both");
        ensure!(!is_syslog || self.proxy.is_none(), "syslog goes through no proxy: remove `proxy`");
        let has_token = self.token_file.is_some() || self.token_env.is_some();
        ensure!(!is_syslog || !(has_token || self.index.is_some()), "syslog takes no token and no `index`: remove it");
        ensure!(!is_webhook || self.index.is_none(), "a webhook takes no `index`: remove it");
        ensure!(self.kind != Protocol::SplunkHec || has_token, "splunk-hec needs `token_file` or `token_env`");
        ensure!(
            self.username.is_none() || ((is_webhook || self.kind == Protocol::Elasticsearch) && has_token),
            "`username` is for elasticsearch or a webhook, with the password in `token_file` or `token_env`"
        );
        Ok(())
    }

    fn check_url(&self, url: &Endpoint) -> anyhow::Result<()> {
        let [plain, secure] = if self.kind == Protocol::Syslog { ["tcp", "tls"] } else { ["http", "https"] };
        ensure!(
            url.0.scheme_str().is_some_and(|scheme| scheme == plain || scheme == secure),
            "the `url` of a {} forwarder starts with {secure}:// or {plain}://",
            self.kind
        );
        // The others' paths are shown, and a password with a slash in it would end up there.
        ensure!(self.kind == Protocol::Webhook || !url.0.to_string().contains('@'), NO_CREDENTIALS);
        ensure!(self.ca_file.is_none() || url.uses_tls(), "`ca_file` needs a `url` that starts with {secure}://");
        ensure!(
            self.fingerprints.is_empty() || url.uses_tls(),
            "`fingerprint` needs a `url` that starts with {secure}://"
        );
        Ok(())
    }
}
