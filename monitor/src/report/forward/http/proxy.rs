//! Which proxy a collector is reached through, if any. The variables mean what they mean to curl.
//!
//! Neither ureq's nor hyper-util's reading of the environment will do. Both prefer upper case, and both connect
//! directly if they cannot use a variable.

use std::ffi::OsString;

use anyhow::{Context, ensure};
use hyper_util::client::proxy::matcher::Matcher;
use ureq::{Proxy, ProxyProtocol};

use crate::report::settings::{Endpoint, ProxyChoice};

/// `environment` gives a variable's value.
pub fn choose(
    choice: Option<&ProxyChoice>,
    url: &Endpoint,
    environment: impl Fn(&str) -> Option<OsString>,
) -> anyhow::Result<Option<Proxy>> {
    match choice {
        Some(ProxyChoice::Direct) => return Ok(None),
        Some(ProxyChoice::Through(proxy)) => return Ok(Some(Proxy::new(&proxy.origin())?)),
        None => {}
    }
    let first_set = |names: &[&'static str]| {
        names.iter().find_map(|name| Some((*name, environment(name).filter(|value| !value.is_empty())?)))
    };
    // curl ignores HTTP_PROXY because a web server sets it for CGI programs, and the daemon is not one.
    let own = if url.uses_tls() { ["https_proxy", "HTTPS_PROXY"] } else { ["http_proxy", "HTTP_PROXY"] };
    let Some((name, value)) = first_set(&own).or_else(|| first_set(&["all_proxy", "ALL_PROXY"])) else {
        return Ok(None);
    };
    let exceptions = first_set(&["no_proxy", "NO_PROXY"]).map(|(_, list)| list).unwrap_or_default();
    if is_excepted(url, &exceptions.to_string_lossy())? {
        return Ok(None);
    }
    let proxy = value.to_str().context("it is not UTF-8").and_then(parse);
    proxy.map(Some).with_context(|| format!("cannot use the variable {name} (to ignore it, set proxy = \"none\")"))
}

/// The scheme, the host and the port, and never the password.
pub fn origin(proxy: &Proxy) -> String {
    format!("{}://{}:{}", proxy.uri().scheme_str().unwrap_or_default(), proxy.host(), proxy.port())
}

fn is_excepted(url: &Endpoint, list: &str) -> anyhow::Result<bool> {
    let entries: Vec<_> = list.split(',').flat_map(str::split_whitespace).collect();
    let as_in_curl = Matcher::builder().all("any-proxy").no(entries.join(",")).build_strict()?;
    // ureq also knows `*.corp.com` and `10.*`. Whoever relies on those must not have a token go to the proxy.
    let with_wildcards = entries.iter().fold(Proxy::builder(ProxyProtocol::Http), |proxy, entry| proxy.no_proxy(entry));
    Ok(as_in_curl.intercept(&url.0).is_none() || with_wildcards.build()?.is_no_proxy(&url.0))
}

/// No error quotes the value, which may hold a password.
fn parse(value: &str) -> anyhow::Result<Proxy> {
    const FORM: &str = "write it as http://HOST:PORT, after USER:PASSWORD@ with any punctuation percent-encoded";
    let (scheme, rest) = value.trim().split_once("://").unwrap_or(("http", value.trim()));
    ensure!(
        ["http", "https"].contains(&scheme.to_ascii_lowercase().as_str()),
        "only http:// and https:// proxies are supported, and no SOCKS"
    );
    let proxy = Proxy::new(&format!("{scheme}://{rest}")).ok().context(FORM)?;
    // ureq takes a bad port for 80, and a password with a slash in it for a port and a path.
    let address = rest.rsplit('@').next().unwrap_or_default();
    let named = Endpoint::try_from(format!("{scheme}://{address}")).ok().context(FORM)?;
    ensure!(named.0.host() == Some(proxy.host()) && named.0.port() == proxy.uri().port(), FORM);
    Ok(proxy)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(url: &str, variables: &[(&str, &str)]) -> Result<Option<String>, String> {
        let environment =
            |wanted: &str| variables.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value.into());
        let proxy = choose(None, &Endpoint(url.parse().unwrap()), environment);
        Ok(proxy.map_err(|error| format!("{error:#}"))?.as_ref().map(origin))
    }

    #[test]
    fn upper_case_http_proxy_counts_for_http_alone() {
        assert_eq!(chosen("http://a", &[("HTTP_PROXY", "p:1")]), Ok(Some("http://p:1".into())));
        assert_eq!(chosen("https://a", &[("HTTP_PROXY", "p:1")]), Ok(None));
    }

    #[test]
    fn a_wildcard_or_a_list_with_spaces_excepts_a_host() {
        for (url, list, is_direct) in [
            ("http://splunk.corp.com", "*.corp.com", true),
            ("http://10.1.2.3", "localhost, 10.*", true),
            ("http://splunk.corp.com", "localhost corp.com\r", true),
            ("http://[fd00::1]:8088", "fd00::/8", true),
            ("http://notcorp.com", "*.corp.com,corp.com,,", false),
        ] {
            assert_eq!(
                chosen(url, &[("http_proxy", "p:1"), ("NO_PROXY", list)]).unwrap().is_none(),
                is_direct,
                "{list}"
            );
        }
    }

    #[test]
    fn a_proxy_is_read_in_each_usual_form_and_shown_without_its_password() {
        for value in ["p:1", "p:1/", "HTTP://p:1/\r", "me:hunter2@p:1", "http://me%40corp:hunter%2F2@p:1"] {
            assert_eq!(chosen("https://a", &[("HTTPS_PROXY", value)]), Ok(Some("http://p:1".into())), "{value}");
        }
    }

    #[test]
    fn a_variable_that_cannot_be_used_is_named_and_not_shown_unless_it_does_not_apply() {
        for value in [
            "socks5://me:hunter2@p:1",
            "ftp://p:1",
            "http://me:hunter2@p:port",
            "http://me:hunter2@p:99999",
            "http://me:1/hunter2@p:1",
            "http://me:#hunter2@p:1",
            "http://me:hunter2 @p:1",
            "http://me:hunter2@",
            "me:hunter2",
            "\"http://p:1\"",
            " ",
        ] {
            let error = chosen("https://a", &[("ALL_PROXY", value)]).expect_err(value);
            assert!(error.contains("ALL_PROXY") && !error.contains("hunter2"), "{error}");
            assert_eq!(chosen("https://a", &[("ALL_PROXY", value), ("NO_PROXY", "a")]), Ok(None));
            assert!(chosen("https://a", &[("ALL_PROXY", value), ("HTTPS_PROXY", "p:1")]).is_ok());
        }
    }
}
