//! Remembers the sessions and JWTs that were verified, so that most requests cost one lookup.
//! A reload starts afresh.

use std::sync::Arc;

use foldhash::quality::RandomState;
use quick_cache::Weighter;
use quick_cache::sync::{Cache, DefaultLifecycle};

use super::clock::Timestamp;
use super::identity::Identity;

const MOST_BYTES: u64 = 4 << 20;

#[derive(Clone)]
struct Entry {
    identity: Arc<Identity>,
    until: Timestamp,
}

#[derive(Clone)]
struct BySize;

impl Weighter<Box<[u8]>, Entry> for BySize {
    fn weight(&self, credential: &Box<[u8]>, entry: &Entry) -> u64 {
        (credential.len() + entry.identity.size()) as u64
    }
}

/// Its hash has a secret seed, so nobody can choose which credential a guess is compared with.
pub(super) struct Verified(Cache<Box<[u8]>, Entry, BySize, RandomState>);

impl Default for Verified {
    fn default() -> Self {
        Self(Cache::with(
            256,
            MOST_BYTES,
            BySize,
            RandomState::default(),
            DefaultLifecycle::default(),
        ))
    }
}

impl Verified {
    pub fn get(&self, credential: &[u8]) -> Option<Arc<Identity>> {
        let entry = self.0.get(credential)?;
        (!entry.until.has_passed()).then_some(entry.identity)
    }

    pub fn insert(&self, credential: &[u8], identity: &Arc<Identity>, until: Timestamp) {
        let identity = identity.clone();
        self.0.insert(credential.into(), Entry { identity, until });
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::auth::grants::Grants;
    use crate::config::AuthSection;

    #[test]
    fn it_is_bounded_and_gives_nothing_expired() {
        let verified = Verified::default();
        let identity = Grants::new(&AuthSection::default(), true).identity("user:a", &[]);
        let later = Timestamp::now() + Duration::from_secs(3600);
        verified.insert(b"old", &identity, Timestamp::now());
        verified.insert(b"new", &identity, later);
        assert!(verified.get(b"old").is_none());
        assert!(verified.get(b"new").is_some());

        for n in 0..10_000 {
            verified.insert(format!("{n:4000}").as_bytes(), &identity, later);
        }
        assert!(verified.0.len() as u64 <= MOST_BYTES / 4000);
    }
}
