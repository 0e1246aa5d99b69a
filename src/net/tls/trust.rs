//! Decides whether a peer's certificate is trusted, for clusters and clients alike.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::verify_tls13_signature_with_raw_key;
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer};
use rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, PeerMisbehaved, RootCertStore,
};
use x509_parser::x509::X509Version;

use super::certificate::{self, Certificates};
use super::provider::PROVIDER;

/// Forms of certificate that rustls refuses without saying which it met.
#[derive(Debug, thiserror::Error)]
pub(super) enum Unsupported {
    #[error("an unsupported kind of key")]
    Key,
    #[error("X.509 version 1")]
    Version1,
}

impl From<Unsupported> for Error {
    fn from(form: Unsupported) -> Self {
        CertificateError::Other(OtherError(Arc::new(form))).into()
    }
}

/// The contents of a trust file.
#[derive(Debug, Default)]
pub(super) struct Trusted(pub Certificates);

impl Trusted {
    /// Those that may vouch for others. Were any certificate a root, its holder could issue itself
    /// any name.
    pub fn roots(&self) -> RootCertStore {
        let is_ca = |der: &&CertificateDer<'_>| {
            certificate::parse(der).is_ok_and(|parsed| certificate::is_ca(&parsed))
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.0.iter().filter(is_ca).cloned());
        roots
    }

    /// True if the certificate is itself in the file and within its dates, and false if it needs a
    /// chain to a root.
    pub fn accepts_as_is(&self, der: &CertificateDer<'_>) -> Result<bool, Error> {
        let parsed = certificate::parse(der)?;
        if certificate::unsupported_key(&parsed).is_some() {
            return Err(Unsupported::Key.into());
        }
        match self.0.iter().any(|trusted| trusted == der) {
            true if parsed.validity().is_valid() => Ok(true),
            true => Err(CertificateError::Expired.into()),
            false if parsed.version() == X509Version::V1 && !certificate::is_ca(&parsed) => {
                Err(Unsupported::Version1.into())
            }
            false => Ok(false),
        }
    }
}

// These two use the bare key, as rustls's own would refuse a version 1 certificate.

pub(super) fn verify_tls13_signature(
    message: &[u8],
    der: &CertificateDer<'_>,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let key = certificate::parse(der)?
        .tbs_certificate
        .subject_pki
        .raw
        .into();
    verify_tls13_signature_with_raw_key(
        message,
        &key,
        signed,
        &PROVIDER.signature_verification_algorithms,
    )
}

pub(super) fn verify_tls12_signature(
    message: &[u8],
    der: &CertificateDer<'_>,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let key =
        SubjectPublicKeyInfoDer::from(certificate::parse(der)?.tbs_certificate.subject_pki.raw);
    let key =
        webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
    let mut schemes = PROVIDER.signature_verification_algorithms.mapping.iter();
    let (_, algorithms) = schemes
        .find(|(scheme, _)| *scheme == signed.scheme)
        .ok_or(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme)?;
    // In TLS 1.2 a scheme does not fix the curve, so it stands for several algorithms.
    if algorithms.iter().any(|algorithm| {
        key.verify_signature(*algorithm, message, signed.signature())
            .is_ok()
    }) {
        Ok(HandshakeSignatureValid::assertion())
    } else {
        Err(CertificateError::BadSignature.into())
    }
}

/// The methods that rustls's two verifier traits have in common.
macro_rules! verify_handshake_signatures {
    () => {
        $crate::net::tls::trust::verify_handshake_signatures!(verify_tls12_signature);
        $crate::net::tls::trust::verify_handshake_signatures!(verify_tls13_signature);

        fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
            $crate::net::tls::provider::PROVIDER
                .signature_verification_algorithms
                .supported_schemes()
        }
    };
    ($method:ident) => {
        fn $method(
            &self,
            message: &[u8],
            certificate: &rustls::pki_types::CertificateDer<'_>,
            signed: &rustls::DigitallySignedStruct,
        ) -> Result<rustls::client::danger::HandshakeSignatureValid, rustls::Error> {
            $crate::net::tls::trust::$method(message, certificate, signed)
        }
    };
}
pub(super) use verify_handshake_signatures;
