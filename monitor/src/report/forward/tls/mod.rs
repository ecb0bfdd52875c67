//! Whom a forwarder trusts. There is no way to turn verification off.

mod verifier;

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};

pub use self::verifier::Refusal;
use self::verifier::{ByChain, ByFingerprint};
use crate::report::settings::ForwardSettings;

pub fn for_collector(settings: &ForwardSettings) -> anyhow::Result<Arc<ClientConfig>> {
    if settings.fingerprints.is_empty() {
        let roots = settings.ca_file.as_deref().map_or_else(|| Ok(system_roots()), read_roots)?;
        return config(Arc::new(ByChain(chain_verifier(roots)?)));
    }
    let algorithms = provider().signature_verification_algorithms;
    config(Arc::new(ByFingerprint { pins: settings.fingerprints.clone(), algorithms }))
}

/// A pin is the collector's alone, and its authority need not be the proxy's.
pub fn for_proxy(settings: &ForwardSettings) -> anyhow::Result<Arc<ClientConfig>> {
    let mut roots = settings.ca_file.as_deref().map(read_roots).transpose()?.unwrap_or_default();
    roots.extend(system_roots());
    config(chain_verifier(roots)?)
}

pub fn server_name(host: &str) -> io::Result<ServerName<'static>> {
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
        .map_err(|_| io::Error::other("no certificate can name the host in `url`"))
}

fn config(verifier: Arc<dyn ServerCertVerifier>) -> anyhow::Result<Arc<ClientConfig>> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth()))
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is small and builds with only a C compiler")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn chain_verifier(roots: Vec<CertificateDer<'static>>) -> anyhow::Result<Arc<WebPkiServerVerifier>> {
    ensure!(!roots.is_empty(), "the system trusts no certificate: install ca-certificates, or set `ca_file`");
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots);
    WebPkiServerVerifier::builder_with_provider(store.into(), provider())
        .build()
        .context("no trusted certificate is valid")
}

fn system_roots() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

fn read_roots(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let roots: Vec<CertificateDer<'static>> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read `ca_file` {}", path.display()))?;
    ensure!(!roots.is_empty(), "`ca_file` {} holds no certificate in PEM form", path.display());
    Ok(roots)
}
