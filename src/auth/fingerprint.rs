//! Hashes that stand for secrets and settings.

use aws_lc_rs::digest::{SHA256, digest};

/// Tokens are looked up by hash, so the time that a lookup takes says nothing about them.
pub(super) type Fingerprint = [u8; 32];

pub(super) fn fingerprint(token: &[u8]) -> Fingerprint {
    digest(&SHA256, token)
        .as_ref()
        .try_into()
        .expect("SHA-256 gives 32 bytes")
}

/// The same on every replica, to tell whether a setting has changed.
pub(super) fn digest_of<'a>(parts: impl IntoIterator<Item = &'a str>) -> u64 {
    let text = parts.into_iter().collect::<Vec<_>>().join("\n");
    fingerprint(text.as_bytes())[..8]
        .iter()
        .fold(0, |number, byte| number << 8 | u64::from(*byte))
}
