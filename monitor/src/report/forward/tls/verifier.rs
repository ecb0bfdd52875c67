//! Accepts a collector's certificate by its chain and name, or by its fingerprint.

use std::error::Error as StdError;
use std::sync::Arc;
use std::{fmt, io};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, OtherError, SignatureScheme};
use webpki::RawPublicKeyEntity;
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

use crate::report::fingerprint::{COMMAND, Fingerprint};

/// Why a certificate was not accepted, and the cure.
#[derive(Debug)]
pub struct Refusal(String);

impl Refusal {
    /// rustls wraps it twice, and would show it as an "other error".
    pub fn within(error: &io::Error) -> Option<&Refusal> {
        let Error::Other(OtherError(inner)) = error.get_ref()?.downcast_ref()? else { return None };
        inner.downcast_ref()
    }

    fn because(text: String) -> Error {
        Error::Other(OtherError(Arc::new(Refusal(text))))
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl StdError for Refusal {}

/// rustls's own checks, with an error that offers a pin.
#[derive(Debug)]
pub struct ByChain(pub Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for ByChain {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0.verify_server_cert(certificate, intermediates, name, ocsp_response, now).map_err(|error| {
            let is_version_1 = Certificate::from_der(certificate)
                .is_ok_and(|parsed| parsed.tbs_certificate().version() == x509_cert::Version::V1);
            let cause = if is_version_1 {
                "invalid peer certificate: it is X.509 v1, like Splunk's stock one, so no `ca_file` can help".to_owned()
            } else {
                error.to_string()
            };
            Refusal::because(format!(
                "{cause}. To trust just this certificate, check it with `{COMMAND} FILE` on the collector and set \
                 fingerprint = \"{}\"",
                Fingerprint::of(certificate)
            ))
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

/// Anyone can show a copy of a certificate, so the handshake's signature is checked too. That is done with the bare
/// key, because webpki reads no X.509 v1 certificate.
#[derive(Debug)]
pub struct ByFingerprint {
    pub pins: Vec<Fingerprint>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for ByFingerprint {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let seen = Fingerprint::of(certificate);
        if self.pins.contains(&seen) {
            return Ok(ServerCertVerified::assertion());
        }
        Err(Refusal::because(format!(
            "invalid peer certificate: it is not one that `fingerprint` names, but {seen}. If it was renewed, check \
             it with `{COMMAND} FILE` on the collector"
        )))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        // In TLS 1.2 an ECDSA scheme does not name the curve, so it stands for several algorithms.
        self.algorithms
            .mapping
            .iter()
            .filter(|(scheme, _)| *scheme == signed.scheme)
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok())
            .then(HandshakeSignatureValid::assertion)
            .ok_or_else(unproven)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signed, &self.algorithms)
            .map_err(|_| unproven())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn public_key(certificate: &[u8]) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    Certificate::from_der(certificate)
        .and_then(|parsed| parsed.tbs_certificate().subject_public_key_info().to_der())
        .map(SubjectPublicKeyInfoDer::from)
        .map_err(|error| Refusal::because(format!("the pinned certificate cannot be read: {error}")))
}

fn unproven() -> Error {
    Refusal::because(
        "the peer shows the pinned certificate, but its signature is not valid: it lacks the key, or the key is too \
         weak, as RSA is below 2048 bits"
            .to_owned(),
    )
}
