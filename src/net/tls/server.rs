//! How the gateway serves TLS, and whom a client certificate names.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::{CertificateError, DistinguishedName, ServerConfig};
use x509_parser::x509::AttributeTypeAndValue;

use super::provider::PROVIDER;
use super::trust::{Trusted, verify_handshake_signatures};
use super::{certificate, stores};
use crate::config::{Files, ServerTls, Trust};

pub fn server_config(section: &ServerTls, files: &mut Files) -> Result<Arc<ServerConfig>> {
    let key_pair = stores::key_pair(&section.identity().map_err(Error::msg)?, files)?;
    let verifier = match section.client_trust().map_err(Error::msg)? {
        Some(trust) => ClientVerifier::load(&trust, files)?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(key_pair)));
    config.ignore_client_order = true;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

/// Takes a certificate that is itself in the trust file, or that chains to a CA in it.
#[derive(Debug)]
pub struct ClientVerifier {
    trusted: Trusted,
    /// Absent if the file holds no CA.
    by_chain: Option<Arc<dyn ClientCertVerifier>>,
    /// Java and browsers offer only a certificate whose issuer is listed here.
    issuers: Vec<DistinguishedName>,
}

impl ClientVerifier {
    pub fn load(trust: &Trust, files: &mut Files) -> Result<Arc<Self>> {
        let trusted = stores::trusted(trust, files)?;
        let roots = Some(trusted.roots()).filter(|roots| !roots.is_empty());
        let by_chain = roots.map(|roots| {
            WebPkiClientVerifier::builder_with_provider(roots.into(), PROVIDER.clone())
        });
        let issuer = |der: &CertificateDer<'_>| {
            let parsed = certificate::parse(der).ok()?;
            let name = if certificate::is_ca(&parsed) {
                parsed.subject()
            } else {
                parsed.issuer()
            };
            Some(name.as_raw().to_vec())
        };
        let issuers: BTreeSet<_> = trusted.0.iter().filter_map(issuer).collect();
        Ok(Arc::new(Self {
            by_chain: by_chain.map(|builder| builder.build()).transpose()?,
            issuers: issuers.into_iter().map(Into::into).collect(),
            trusted,
        }))
    }
}

impl ClientCertVerifier for ClientVerifier {
    /// A client without a certificate may still bring a token.
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.issuers
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        if self.trusted.accepts_as_is(certificate)? {
            return Ok(ClientCertVerified::assertion());
        }
        let by_chain = self
            .by_chain
            .as_ref()
            .ok_or(CertificateError::UnknownIssuer)?;
        by_chain.verify_client_cert(certificate, intermediates, now)
    }

    verify_handshake_signatures!();
}

/// What a client showed in its handshake.
pub struct ClientCertificate {
    pub common_name: String,
    pub organizations: Vec<String>,
    chain: Vec<CertificateDer<'static>>,
    /// Who last accepted it, and when.
    accepted: Mutex<Option<(Weak<ClientVerifier>, Instant)>>,
}

impl ClientCertificate {
    pub fn new(chain: &[CertificateDer<'static>]) -> Self {
        let parsed = chain.first().and_then(|own| certificate::parse(own).ok());
        let subjects = || parsed.iter().map(|parsed| parsed.subject());
        let text = |value: &AttributeTypeAndValue<'_>| value.as_str().ok().map(String::from);
        Self {
            common_name: subjects()
                .flat_map(|subject| subject.iter_common_name())
                .find_map(text)
                .unwrap_or_default(),
            organizations: subjects()
                .flat_map(|subject| subject.iter_organization())
                .filter_map(text)
                .collect(),
            chain: chain.into(),
            accepted: None.into(),
        }
    }

    /// A connection may outlast its certificate, or the trust in it, so the handshake's verdict is
    /// not enough.
    pub fn is_trusted_by(&self, verifier: &Arc<ClientVerifier>) -> bool {
        const RECHECK: Duration = Duration::from_secs(30);
        let mut accepted = self.accepted.lock();
        accepted.take_if(|(by, at)| by.as_ptr() != Arc::as_ptr(verifier) || at.elapsed() > RECHECK);
        if let (None, [own, intermediates @ ..]) = (&*accepted, &self.chain[..]) {
            let verdict = verifier.verify_client_cert(own, intermediates, UnixTime::now());
            *accepted = verdict
                .ok()
                .map(|_| (Arc::downgrade(verifier), Instant::now()));
        }
        accepted.is_some()
    }
}
