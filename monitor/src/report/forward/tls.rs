//! Whom a forwarder trusts. There is no way to turn verification off.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is small and builds with only a C compiler")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The certificates in `ca_file`, or else the system's.
pub fn roots(ca_file: Option<&Path>) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let Some(path) = ca_file else {
        let roots = rustls_native_certs::load_native_certs().certs;
        ensure!(!roots.is_empty(), "the system trusts no certificate: install ca-certificates, or set `ca_file`");
        return Ok(roots);
    };
    let roots: Vec<CertificateDer<'static>> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read `ca_file` {}", path.display()))?;
    ensure!(!roots.is_empty(), "`ca_file` {} holds no certificate in PEM form", path.display());
    Ok(roots)
}
