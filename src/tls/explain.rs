//! The cause and mend of a failed handshake, in fixed words: a certificate's own text is never repeated.

use std::io;

use rustls::{AlertDescription as Alert, CertificateError as Certificate, Error};

fn tls_error(error: &io::Error) -> Option<&Error> {
    error.get_ref()?.downcast_ref()
}

/// Why TLS with a cluster failed, if it was TLS that failed.
pub fn explain_cluster_failure(error: &io::Error) -> Option<&'static str> {
    Some(match tls_error(error)? {
        Error::InvalidCertificate(Certificate::NotValidForName | Certificate::NotValidForNameContext { .. }) => {
            "its TLS certificate names another host; set tls.server_name, or trust that very certificate"
        }
        Error::InvalidCertificate(
            Certificate::Expired
            | Certificate::ExpiredContext { .. }
            | Certificate::NotValidYet
            | Certificate::NotValidYetContext { .. },
        ) => "its TLS certificate has expired or is not valid yet; renew it",
        Error::InvalidCertificate(_) => {
            "its TLS certificate is not trusted; put it or its CA in tls.ca_file or tls.truststore"
        }
        Error::AlertReceived(
            Alert::BadCertificate
            | Alert::CertificateRequired
            | Alert::CertificateUnknown
            | Alert::UnknownCA
            | Alert::CertificateExpired,
        ) => "it wants a TLS client certificate that it trusts; set tls.keystore, or tls.cert_file and tls.key_file",
        Error::AlertReceived(Alert::HandshakeFailure | Alert::InsufficientSecurity | Alert::ProtocolVersion)
        | Error::PeerIncompatible(_) => {
            "the TLS handshake failed: it wants a client certificate, or offers only the old default cipher suite \
             TLS_RSA_WITH_AES_128_CBC_SHA; set Flink's security.ssl.algorithms to TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"
        }
        Error::InvalidMessage(_) => "it does not speak TLS; use http:// for this cluster",
        _ => "the TLS handshake failed; see the JobManager's log",
    })
}

/// Why a client's handshake failed, if it did not simply leave.
pub fn explain_client_failure(error: &io::Error) -> Option<&'static str> {
    Some(match tls_error(error)? {
        Error::PeerIncompatible(_) => {
            "no cipher suite or version in common; Flink's client needs an RSA certificate here, and one with the old default \
             TLS_RSA_WITH_AES_128_CBC_SHA needs security.ssl.algorithms set to TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"
        }
        Error::InvalidCertificate(_) => {
            "its certificate has expired, or is not from tls.client_ca_file or tls.client_truststore"
        }
        Error::AlertReceived(_) => {
            "it refused the gateway's certificate; give it the CA, and use a name that the certificate carries"
        }
        _ => "it did not speak valid TLS",
    })
}
