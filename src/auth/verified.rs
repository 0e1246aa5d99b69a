//! Remembers the sessions and JWTs that were verified, so that most requests cost one lookup. A reload starts afresh.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::RandomState;
use parking_lot::RwLock;

use super::{Identity, now};

const MOST_BYTES: usize = 4 << 20;

struct Remembered {
    credential: Box<[u8]>,
    /// The cluster that it is good for, if only for one.
    cluster: Option<Box<str>>,
    identity: Arc<Identity>,
    until: u64,
}

/// Entries are found by a hash with a secret seed, so a guess is never compared with a real credential.
#[derive(Default)]
pub(super) struct Verified {
    hasher: RandomState,
    /// With their size in bytes.
    entries: RwLock<(HashMap<u64, Remembered, RandomState>, usize)>,
}

impl Verified {
    pub fn get(&self, credential: &[u8], cluster: Option<&str>) -> Option<Arc<Identity>> {
        let entries = self.entries.read();
        let entry = entries.0.get(&self.hasher.hash_one(credential))?;
        let holds = *entry.credential == *credential
            && entry.cluster.as_deref() == cluster
            && now() < entry.until;
        holds.then(|| entry.identity.clone())
    }

    pub fn insert(
        &self,
        credential: &[u8],
        cluster: Option<&str>,
        identity: &Arc<Identity>,
        until: u64,
    ) {
        let size_of = |entry: &Remembered| entry.credential.len() + entry.identity.size();
        let entry = Remembered {
            credential: credential.into(),
            cluster: cluster.map(Box::from),
            identity: identity.clone(),
            until,
        };
        let mut guard = self.entries.write();
        let (entries, size) = &mut *guard;
        if *size + size_of(&entry) > MOST_BYTES {
            // Half of the room is freed, so that this is seldom done.
            let (now, mut kept) = (now(), 0);
            entries.retain(|_, entry| {
                let stays = now < entry.until && kept + size_of(entry) <= MOST_BYTES / 2;
                kept += if stays { size_of(entry) } else { 0 };
                stays
            });
            *size = kept;
        }
        *size += size_of(&entry);
        entries.insert(self.hasher.hash_one(credential), entry);
    }
}

#[cfg(test)]
mod tests {
    use super::super::identity::Grants;
    use super::*;
    use crate::config::AuthSection;

    #[test]
    fn it_is_bounded_and_gives_nothing_expired_or_for_another_cluster() {
        let (verified, identity) = (
            Verified::default(),
            Grants::new(&AuthSection::default(), true).identity("user:a".into(), &[]),
        );
        (0..10_000).for_each(|n| {
            verified.insert(format!("{n:4000}").as_bytes(), None, &identity, u64::MAX)
        });
        assert!(verified.entries.read().0.len() <= MOST_BYTES / 4000);

        verified.insert(b"old", None, &identity, now());
        verified.insert(b"for a", Some("a"), &identity, u64::MAX);
        let asked = [
            (&b"old"[..], None),
            (b"for a", None),
            (b"for a", Some("b")),
            (b"for a", Some("a")),
        ];
        assert_eq!(
            asked.map(|(text, cluster)| verified.get(text, cluster).is_some()),
            [false, false, false, true]
        );
    }
}
