//! New secrets, and the hashes that stand for secrets and settings.

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

/// Tokens are looked up by hash, so the time that a lookup takes says nothing about them.
pub type Fingerprint = [u8; 32];

pub fn fingerprint(token: &[u8]) -> Fingerprint {
    digest(&SHA256, token)
        .as_ref()
        .try_into()
        .expect("SHA-256 gives 32 bytes")
}

/// Stands for a secret in a URL, where it may be logged.
pub fn digest_text(secret: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(fingerprint(secret.as_bytes()))
}

/// 96 bits of the same, for a cookie's name.
pub fn short_digest(text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(&fingerprint(text.as_bytes())[..12])
}

/// The same on every replica, to tell whether a setting has changed.
pub fn settings_digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> u64 {
    let text = parts.into_iter().collect::<Vec<_>>().join("\n");
    let start = fingerprint(text.as_bytes()).first_chunk().copied();
    u64::from_be_bytes(start.expect("SHA-256 gives more than 8 bytes"))
}

/// 128 bits, fit for a URL or a cookie.
pub fn random_text() -> String {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system gives random numbers");
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}
