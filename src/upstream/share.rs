//! Lets identical harmless reads that have to wait anyway share one call.
//!
//! A group is open only while its leader waits. It closes before the leader's call starts, so
//! nobody gets an answer that was begun before they asked.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use foldhash::HashMap;
use http::Response;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Call, Failure};
use crate::body::Body;

pub(super) type Key = Arc<[u8]>;

/// `None`: the answer was too large to share.
pub(super) type Outcome = Option<Result<Response<Bytes>, Failure>>;

/// Ends without a value if the leader's client leaves.
pub(super) type Group = watch::Receiver<Outcome>;

#[derive(Default)]
pub(super) struct Shares {
    groups: Mutex<Groups>,
    /// The size of `under_way`, readable without the lock.
    any_under_way: AtomicUsize,
}

#[derive(Default)]
struct Groups {
    /// The sender is made when the first follower comes: most waiting reads have none.
    open: HashMap<Key, Option<watch::Sender<Outcome>>>,
    under_way: HashMap<Key, Group>,
}

pub(super) enum Role<'a> {
    /// With the shared call that is under way for the same read, if any.
    Leader(Leader<'a>, Option<Group>),
    Follower(Group),
}

pub(super) struct Leader<'a> {
    shares: &'a Shares,
    key: Key,
    open: bool,
    followers: Option<watch::Sender<Outcome>>,
}

/// Everything that could make two answers differ, and the caller.
pub(super) fn key_of(call: &Call<'_>) -> Option<Key> {
    let (Some(caller), Body::Whole(body), true) = (call.caller, &call.body, call.operation.is_harmless()) else {
        return None;
    };
    let lengths = [caller.len(), body.len()].map(usize::to_le_bytes);
    Some([lengths.as_flattened(), caller.as_bytes(), body, call.head.meaning()].concat().into())
}

impl Shares {
    /// While a shared call is under way its read is in demand, and new ones gather rather than go alone.
    pub fn is_in_demand(&self, call: &Call<'_>) -> bool {
        self.any_under_way.load(Relaxed) > 0
            && key_of(call).is_some_and(|key| self.groups.lock().under_way.contains_key(&key))
    }

    pub fn join(&self, key: Key) -> Role<'_> {
        let mut groups = self.groups.lock();
        if let Some(followers) = groups.open.get_mut(&key) {
            return Role::Follower(followers.get_or_insert_with(|| watch::Sender::new(None)).subscribe());
        }
        groups.open.insert(key.clone(), None);
        let ahead = groups.under_way.get(&key).cloned();
        Role::Leader(Leader { shares: self, key, open: true, followers: None }, ahead)
    }
}

impl Leader<'_> {
    /// Closes the group, and says whether anyone follows.
    pub fn close(&mut self) -> bool {
        if std::mem::take(&mut self.open) {
            let mut groups = self.shares.groups.lock();
            self.followers = groups.open.remove(&self.key).flatten();
            if let Some(followers) = &self.followers {
                groups.under_way.insert(self.key.clone(), followers.subscribe());
                self.shares.any_under_way.store(groups.under_way.len(), Relaxed);
            }
        }
        self.followers.is_some()
    }

    pub fn tell(self, answer: &Result<Response<Body>, Failure>) {
        let outcome = match answer.as_ref().map(|answer| (answer, answer.body())) {
            Ok((answer, Body::Whole(bytes))) => {
                let mut copy = Response::new(bytes.clone());
                (*copy.status_mut(), *copy.headers_mut()) = (answer.status(), answer.headers().clone());
                Some(Ok(copy))
            }
            Ok(_) | Err(Failure::Client(_)) => None,
            Err(failure) => Some(Err(*failure)),
        };
        self.followers.as_ref().inspect(|followers| drop(followers.send_replace(outcome)));
    }
}

impl Drop for Leader<'_> {
    fn drop(&mut self) {
        self.close();
        if let Some(followers) = &self.followers {
            let mut groups = self.shares.groups.lock();
            if groups.under_way.get(&self.key).is_some_and(|group| group.same_channel(&followers.subscribe())) {
                groups.under_way.remove(&self.key);
                self.shares.any_under_way.store(groups.under_way.len(), Relaxed);
            }
        }
    }
}
