//! Tokens from files. A file that is missing or wrong turns off its own tokens, and no others.

use std::collections::HashMap;
use std::sync::Arc;

use super::grants::Grants;
use super::identity::Identity;
use super::secrets::{Fingerprint, fingerprint};
use crate::config::{Files, Problems, Token, secrets_in};

const SHORTEST_TOKEN: usize = 16;

pub(super) type Tokens = HashMap<Fingerprint, Arc<Identity>, foldhash::fast::RandomState>;

pub(super) fn load(
    entries: &[Token],
    grants: &Grants,
    files: &mut Files,
    problems: &mut Problems,
) -> Tokens {
    let mut tokens = Tokens::default();
    for (index, entry) in entries.iter().enumerate() {
        let key = ["auth", "tokens", &index.to_string(), "token_file"];
        let identity = grants.identity(&format!("token:{}", entry.name), &entry.groups);
        let text = match files.secret(&entry.token_file) {
            Ok(text) => text,
            Err(cause) => {
                problems.add_lockout(&key, format_args!("{cause}. {} is off", identity.name));
                continue;
            }
        };
        let mut lines = secrets_in(&text).peekable();
        if lines.peek().is_none() {
            problems.add_warning(
                &key,
                format_args!("holds no token, so {} is off", identity.name),
            );
        }
        for (number, token) in lines {
            let fault = if !token.bytes().all(|b| b.is_ascii_graphic()) {
                "has spaces or characters beyond ASCII; write one token a line"
            } else if token.len() < SHORTEST_TOKEN {
                "has under 16 characters; make one with `openssl rand -hex 32`"
            } else if !Arc::ptr_eq(
                tokens
                    .entry(fingerprint(token.as_bytes()))
                    .or_insert(identity.clone()),
                &identity,
            ) {
                "also belongs to an earlier entry; give each entry its own"
            } else {
                continue;
            };
            problems.add_lockout(
                &key,
                format_args!("the token on line {number} is refused: it {fault}"),
            );
        }
    }
    tokens
}
