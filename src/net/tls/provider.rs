//! The ciphers and curves of every TLS connection that the gateway configures.

use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;

use super::p521;

pub(super) static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    // Processors have instructions for SHA-256, which a handshake uses dozens of times, and none
    // for SHA-384.
    provider
        .cipher_suites
        .sort_by_key(|suite| suite.suite() != rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
    provider.kx_groups.push(&p521::P521);
    Arc::new(provider)
});
