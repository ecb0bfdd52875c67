//! The client that HEC, the bulk API and the webhook share.

mod connector;
mod proxy;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ureq::http::HeaderValue;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{ConnectProxyConnector, Connector, TcpConnector};
use ureq::{Agent, ProxyProtocol};

use self::connector::TlsConnector;
use super::sink::{Fault, TIMEOUT};
use super::tls::{self, Refusal};
use crate::report::encode::{PRODUCT, VERSION};
use crate::report::settings::{Endpoint, ForwardSettings};

/// A bulk reply has about 250 bytes for each event, and more for each that failed.
const LONGEST_REPLY: u64 = 4 << 20;
/// ureq's default is 128 KiB each way, for as long as the connection is kept.
const BUFFER_BYTES: usize = 32 << 10;

pub struct Client {
    agent: Agent,
    url: Endpoint,
    credentials: Credentials,
    /// The environment was not written for procwarden, so a bad variable fails the requests and not the start.
    unusable_proxy: Option<Fault>,
}

pub struct Reply {
    pub status: u16,
    pub retry_after: Option<Duration>,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The body is never quoted: a proxy's error page can repeat the request's headers.
    pub fn fault(&self, detail: &str) -> Fault {
        Fault::of_status(self.status, self.retry_after, detail)
    }
}

impl Client {
    /// `scheme` comes before the token.
    pub fn new(settings: &ForwardSettings, url: Endpoint, scheme: &'static str) -> anyhow::Result<Client> {
        let credentials = Credentials {
            file: settings.token_file.clone(),
            variable: settings.token_env.clone(),
            username: settings.username.clone(),
            scheme,
        };
        credentials.header()?;
        let (proxy, unusable_proxy) = match proxy::choose(settings.proxy.as_ref(), &url, |name| std::env::var_os(name))
        {
            Ok(proxy) => (proxy, None),
            Err(error) => (None, Some(Fault::other(format!("{error:#}")))),
        };
        let proxy_uses_tls = proxy.as_ref().is_some_and(|proxy| proxy.protocol() == ProxyProtocol::Https);
        let tls = TlsConnector {
            collector: url.uses_tls().then(|| tls::for_collector(settings)).transpose()?,
            proxy: proxy_uses_tls.then(|| tls::for_proxy(settings)).transpose()?,
        };
        let config = Agent::config_builder()
            .proxy(proxy)
            .http_status_as_error(false)
            // A redirect would turn the POST into a GET, or take the events to a host that nobody named.
            .max_redirects(0)
            .timeout_global(Some(TIMEOUT))
            .user_agent(format!("{PRODUCT}/{VERSION}"))
            .input_buffer_size(BUFFER_BYTES)
            .output_buffer_size(BUFFER_BYTES)
            .max_response_header_size(BUFFER_BYTES / 2)
            .build();
        let connector = ().chain(ConnectProxyConnector::default()).chain(TcpConnector::default()).chain(tls);
        let agent = Agent::with_parts(config, connector, DefaultResolver::default());
        Ok(Client { agent, url, credentials, unusable_proxy })
    }

    pub fn post(&self, content_type: &str, body: &str) -> Result<Reply, Fault> {
        if let Some(fault) = &self.unusable_proxy {
            return Err(fault.clone());
        }
        let mut request = self.agent.post(&self.url.0).content_type(content_type);
        if let Some(header) = self.credentials.header().map_err(|error| Fault::other(format!("{error:#}")))? {
            request = request.header("Authorization", header);
        }
        let mut response = request.send(body).map_err(|error| self.fault(&error))?;
        let seconds = response.headers().get("Retry-After").and_then(|value| value.to_str().ok()?.parse().ok());
        let body =
            response.body_mut().with_config().limit(LONGEST_REPLY).read_to_vec().map_err(|error| self.fault(&error))?;
        Ok(Reply { status: response.status().as_u16(), retry_after: seconds.map(Duration::from_secs), body })
    }

    fn fault(&self, error: &ureq::Error) -> Fault {
        let refusal = if let ureq::Error::Io(error) = error { Refusal::within(error) } else { None };
        let cause = refusal.map_or_else(|| error.to_string(), Refusal::to_string);
        match self.agent.config().proxy() {
            Some(proxy) => Fault::other(format!("through the proxy {}, {cause}", proxy::origin(proxy))),
            None => Fault::other(cause),
        }
    }
}

/// Adds `path` to the URL's own, unless that holds `sign_of_path`.
pub fn complete(url: &Endpoint, path: &str, sign_of_path: &str) -> anyhow::Result<Endpoint> {
    let own = url.0.path().trim_end_matches('/');
    let added = if own.contains(sign_of_path) { "" } else { path };
    let query = url.0.query().map(|query| format!("?{query}")).unwrap_or_default();
    format!("{}{own}{added}{query}", url.origin()).try_into()
}

struct Credentials {
    file: Option<PathBuf>,
    variable: Option<String>,
    username: Option<String>,
    scheme: &'static str,
}

impl Credentials {
    /// Read for each request, so that a renewed token needs no reload.
    fn header(&self) -> anyhow::Result<Option<HeaderValue>> {
        let (stored, source) = match (&self.file, &self.variable) {
            (Some(path), _) => {
                let source = format!("`token_file` {}", path.display());
                (fs::read_to_string(path).with_context(|| format!("cannot read {source}"))?, source)
            }
            // The name is not shown: someone may have put the token itself there.
            (None, Some(name)) => {
                let source = "the variable that `token_env` names".to_owned();
                (std::env::var(name).ok().with_context(|| format!("{source} is not set"))?, source)
            }
            (None, None) => return Ok(None),
        };
        let token = stored.trim_start_matches('\u{feff}').trim();
        ensure!(
            !token.is_empty() && !token.contains(char::is_control),
            "{source} must hold the token on one line, and nothing else"
        );
        let mut header = HeaderValue::try_from(match &self.username {
            Some(username) => format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{token}"))),
            None => format!("{} {token}", self.scheme),
        })?;
        header.set_sensitive(true);
        Ok(Some(header))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(stored: &str, username: Option<&str>) -> anyhow::Result<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, stored).unwrap();
        let (file, username) = (Some(file.path().to_owned()), username.map(str::to_owned));
        let header = Credentials { file, variable: None, username, scheme: "Splunk" }.header()?;
        Ok(header.unwrap().to_str().unwrap().to_owned())
    }

    #[test]
    fn a_token_file_reads_the_same_however_it_was_saved() {
        for stored in ["abc", "abc\n", "\u{feff}abc\r\n\r\n", "\n abc \n"] {
            assert_eq!(header(stored, None).unwrap(), "Splunk abc");
        }
        // RFC 7617's example.
        assert_eq!(header("open sesame\n", Some("Aladdin")).unwrap(), "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==");
    }

    #[test]
    fn a_token_that_is_not_one_line_is_refused_without_being_shown() {
        for stored in ["", "\n", "hunter2\r\nHost: other"] {
            let error = format!("{:#}", header(stored, None).unwrap_err());
            assert!(error.contains("on one line") && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn the_protocols_path_is_added_only_where_it_is_missing() {
        for (given, wanted) in [
            ("https://a:9200", "https://a:9200/_bulk"),
            ("http://[::1]/es/?pipeline=p", "http://[::1]/es/_bulk?pipeline=p"),
            ("https://a/_bulk/", "https://a/_bulk"),
        ] {
            assert_eq!(complete(&Endpoint(given.parse().unwrap()), "/_bulk", "/_bulk").unwrap().0.to_string(), wanted);
        }
    }
}
