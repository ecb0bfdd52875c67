//! A certificate authority, and a server's certificate from it.

use std::sync::Arc;

use procwarden_tests::{Launch, paths, process};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, SupportedProtocolVersion};

#[derive(Clone)]
pub struct Certificates {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl Certificates {
    /// `name` is a subject alternative name, such as `IP:127.0.0.1`.
    pub fn issue(name: &str) -> Certificates {
        let common = "openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        Certificates::made_by(&format!(
            "{common} -subj /CN=authority -keyout ca.key -out ca.pem && \
             {common} -subj /CN=collector -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
             -addext subjectAltName={name} -addext basicConstraints=CA:FALSE"
        ))
    }

    /// X.509 v1, as Splunk makes at its first start. `key` follows openssl's `-newkey`.
    pub fn like_splunks(key: &str) -> Certificates {
        Certificates::made_by(&format!(
            "openssl req -x509 -nodes -newkey ed25519 -subj /CN=SplunkCommonCA -keyout ca.key -out ca.pem && \
             openssl req -nodes -newkey {key} -subj /CN=SplunkServerDefaultCert -keyout key.pem | \
             openssl x509 -req -CA ca.pem -CAkey ca.key -out cert.pem && \
             openssl x509 -in cert.pem -text | grep 'Version: 1 '"
        ))
    }

    fn made_by(script: &str) -> Certificates {
        let directory = paths::scratch("certificates").display().to_string();
        process::run(&Launch::new(["sh", "-c", &format!("cd {directory} && {script}")]));
        let [authority, certificate, key] = ["ca", "cert", "key"].map(|file| format!("{directory}/{file}.pem"));
        Certificates { authority, certificate, key }
    }

    /// The line that openssl prints: `sha256 Fingerprint=AB:CD:…`.
    pub fn fingerprint(&self) -> String {
        let command = Launch::new(["openssl", "x509", "-noout", "-fingerprint", "-sha256", "-in", &self.certificate]);
        process::run(&command).trim().to_owned()
    }

    /// It does not check that the key is the certificate's.
    #[expect(deprecated, reason = "the daemon is built with ring, so no other provider is at hand")]
    pub fn server(&self, versions: &[&'static SupportedProtocolVersion]) -> Arc<ServerConfig> {
        let provider = rustls::crypto::ring::default_provider();
        let chain = [&self.certificate, &self.authority].map(|file| CertificateDer::from_pem_file(file).unwrap());
        let key = provider.key_provider.load_private_key(PrivateKeyDer::from_pem_file(&self.key).unwrap()).unwrap();
        let resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain.into(), key)));
        let builder = ServerConfig::builder_with_provider(provider.into()).with_protocol_versions(versions).unwrap();
        builder.with_no_client_auth().with_cert_resolver(resolver).into()
    }

    pub fn for_loopback() -> Certificates {
        Certificates::issue("IP:127.0.0.1")
    }
}
