//! How the gateway dials an https:// cluster. Nothing here can turn verification off.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

use super::PROVIDER;
use super::stores::{self, Certificates};
use crate::config::{Files, TlsFiles};

/// Equal when made from the same certificates, so that a reload keeps untouched connections.
#[derive(Clone, Debug)]
pub struct Connector {
    config: Arc<ClientConfig>,
    made_from: Arc<[Certificates; 2]>,
}

impl PartialEq for Connector {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.made_from, &other.made_from) || self.made_from == other.made_from
    }
}

impl Connector {
    pub fn load(wanted: &TlsFiles, files: &mut Files) -> Result<Self> {
        let trusted = wanted.trust.as_ref().map(|trust| stores::trusted(trust, files)).transpose()?;
        let identity = wanted.identity.as_ref().map(|identity| stores::identity(identity, files)).transpose()?;
        let chain = identity.as_ref().map(|(chain, _)| chain.clone());
        let made_from = Arc::new([trusted.clone().unwrap_or_default(), chain.unwrap_or_default()]);

        let verifier = Verifier { roots: trusted.clone().map(root_store), exact: trusted.unwrap_or_default() };
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match identity {
            Some((chain, key)) => {
                builder.with_client_auth_cert(chain, key).context("the key does not fit the certificate")?
            }
            None => builder.with_no_client_auth(),
        };
        Ok(Self { config: Arc::new(config), made_from })
    }

    pub fn connector(&self) -> TlsConnector {
        self.config.clone().into()
    }
}

pub(super) fn root_store(certificates: Certificates) -> RootCertStore {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates);
    store
}

/// The usual check of chain and name, or else exact trust: a certificate that is itself in the trust
/// file needs no name, which those made by keytool seldom have.
#[derive(Debug)]
struct Verifier {
    /// Absent: the system's.
    roots: Option<RootCertStore>,
    exact: Certificates,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        static SYSTEM: OnceLock<RootCertStore> = OnceLock::new();
        if self.exact.iter().any(|trusted| trusted == certificate) {
            let (_, parsed) =
                x509_parser::parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
            if !parsed.validity().is_valid() {
                return Err(CertificateError::Expired.into());
            }
        } else {
            let system = || SYSTEM.get_or_init(|| root_store(rustls_native_certs::load_native_certs().certs));
            let roots = self.roots.as_ref().unwrap_or_else(|| system());
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                PROVIDER.signature_verification_algorithms.all,
            )?;
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
