//! TLS on both sides: reading keys and certificates, the rustls configurations, and what a failure means.

mod certificate;
mod client;
mod explain;
mod jks;
mod p521;
mod server;
mod stores;
mod trust;

use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;

pub use client::Connector;
pub use explain::{explain_client_failure, explain_cluster_failure};
pub use server::{ClientCertificate, ClientVerifier, server_config};

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    // Processors have instructions for SHA-256, which a handshake uses dozens of times, and none for SHA-384.
    provider
        .cipher_suites
        .sort_by_key(|suite| suite.suite() != rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
    provider.kx_groups.push(&p521::P521);
    Arc::new(provider)
});
