//! Encrypts what a browser carries from one replica to the next.

use std::sync::LazyLock;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::super::tokens::secrets_in;
use super::super::{now, random_text};
use crate::config::{Files, Problems, SessionSection};

const SHORTEST_KEY: usize = 32;

/// The first seals, and any opens. With none, nobody can be signed in.
#[derive(Default)]
pub struct Keys(Vec<RandomizedNonceKey>);

impl Keys {
    pub(in crate::auth) fn load(
        section: &SessionSection,
        files: &mut Files,
        problems: &mut Problems,
    ) -> Self {
        static OF_THIS_PROCESS: LazyLock<String> = LazyLock::new(|| random_text() + &random_text());
        let Some(file) = &section.key_file else {
            return Self(vec![derive(&OF_THIS_PROCESS)]);
        };
        let keys = files.secret(file).and_then(|text| {
            let lines: Vec<_> = secrets_in(&text).map(|(_, line)| line).collect();
            if lines.is_empty() || lines.iter().any(|line| line.len() < SHORTEST_KEY) {
                return Err(
                    "needs one key a line, of at least 32 characters; make one with `openssl rand -hex 32`".into()
                );
            }
            Ok(lines.into_iter().map(derive).collect())
        });
        Self(keys.unwrap_or_else(|cause| {
            problems.add_lockout(
                &["auth", "session", "key_file"],
                format_args!("{cause}. Signing in is off"),
            );
            Vec::new()
        }))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Only `open` with the same `purpose`, before the time `until`, gives it back.
    pub fn seal(&self, purpose: &[&str], until: u64, value: &impl Serialize) -> Option<String> {
        let mut bytes = serde_json::to_vec(&(until, value)).ok()?;
        let nonce = self
            .0
            .first()?
            .seal_in_place_append_tag(Aad::from(purpose.join("\n")), &mut bytes)
            .ok()?;
        Some(BASE64_URL_SAFE_NO_PAD.encode([&nonce.as_ref()[..], &bytes].concat()))
    }

    pub fn open<T: DeserializeOwned>(&self, purpose: &[&str], text: &str) -> Option<T> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk::<NONCE_LEN>()?;
        let (until, value): (u64, T) = self.0.iter().find_map(|key| {
            let mut bytes = sealed.to_vec();
            let plain = key
                .open_in_place(
                    Nonce::from(nonce),
                    Aad::from(purpose.join("\n")),
                    &mut bytes,
                )
                .ok()?;
            serde_json::from_slice(plain).ok()
        })?;
        (now() < until).then_some(value)
    }
}

fn derive(secret: &str) -> RandomizedNonceKey {
    let bytes = hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()),
        b"flink-rest-gateway session",
    );
    RandomizedNonceKey::new(&AES_256_GCM, bytes.as_ref()).expect("SHA-256 gives 32 bytes")
}
