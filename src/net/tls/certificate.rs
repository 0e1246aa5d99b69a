//! What the gateway reads from a certificate itself. Unlike rustls's parser, this one takes X.509
//! version 1.

use rustls::CertificateError;
use rustls::pki_types::CertificateDer;
use x509_parser::certificate::X509Certificate;
use x509_parser::public_key::PublicKey;
use x509_parser::x509::X509Version;

pub(super) type Certificates = Vec<CertificateDer<'static>>;

pub(super) fn parse(der: &[u8]) -> Result<X509Certificate<'_>, CertificateError> {
    x509_parser::parse_x509_certificate(der)
        .map(|(_, parsed)| parsed)
        .map_err(|_| CertificateError::BadEncoding)
}

/// As OpenSSL and Java decide it. Version 1 has no way to say so, and its roots count as CAs.
pub(super) fn is_ca(certificate: &X509Certificate<'_>) -> bool {
    certificate.is_ca()
        || certificate.version() == X509Version::V1 && certificate.subject() == certificate.issuer()
}

/// The kind of the certificate's key, if rustls cannot use it.
pub(super) fn unsupported_key(certificate: &X509Certificate<'_>) -> Option<&'static str> {
    const RSA: &str = "1.2.840.113549.1.1.1";
    const RSA_PSS: &str = "1.2.840.113549.1.1.10";
    const EC: &str = "1.2.840.10045.2.1";
    const DSA: &str = "1.2.840.10040.4.1";
    const ED448: &str = "1.3.101.113";
    const P256_P384_P521: [&str; 3] = ["1.2.840.10045.3.1.7", "1.3.132.0.34", "1.3.132.0.35"];
    let key = certificate.public_key();
    match &*key.algorithm.algorithm.to_id_string() {
        RSA => match key.parsed() {
            // The modulus in bytes, without the leading zero that keeps it positive.
            Ok(PublicKey::RSA(rsa)) => {
                match rsa.modulus.iter().skip_while(|byte| **byte == 0).count() {
                    ..256 => Some("RSA under 2048 bits"),
                    256..=1024 => None,
                    _ => Some("RSA over 8192 bits"),
                }
            }
            _ => None,
        },
        EC => {
            let curve = key
                .algorithm
                .parameters
                .as_ref()
                .and_then(|curve| curve.as_oid().ok());
            let is_known =
                curve.is_some_and(|curve| P256_P384_P521.contains(&&*curve.to_id_string()));
            (!is_known).then_some("EC on another curve, or with explicit parameters")
        }
        RSA_PSS => Some("RSA-PSS"),
        DSA => Some("DSA"),
        ED448 => Some("Ed448"),
        _ => None,
    }
}
