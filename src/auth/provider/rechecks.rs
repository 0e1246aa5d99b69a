//! Lets all the requests of one session share a recheck. So no client can multiply the calls to
//! the provider, and a request that still brings the old refresh token gets the new one.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use super::denial::Denial;
use super::user::User;
use crate::auth::secrets::{Fingerprint, fingerprint};

/// More than can be under way at once.
const MOST_REMEMBERED: usize = 4096;
pub(super) const RETRY_AFTER: Duration = Duration::from_secs(15);

pub(super) type Outcome = BoxFuture<'static, Result<User, Denial>>;

struct Recheck {
    started: Instant,
    outcome: Shared<Outcome>,
}

pub(super) struct Rechecks {
    /// By the token that was spent. The lock makes looking and starting one step.
    recent: Mutex<Cache<Fingerprint, Arc<Recheck>>>,
    good_for: Duration,
}

impl Rechecks {
    pub fn new(good_for: Duration) -> Self {
        Self {
            recent: Cache::new(MOST_REMEMBERED).into(),
            good_for,
        }
    }

    /// The recheck that is under way or recent, or else the one that `start` starts.
    pub fn share(&self, user: &User, start: impl FnOnce() -> Outcome) -> Outcome {
        let key = fingerprint(user.token().as_bytes());
        let recent = self.recent.lock();
        if let Some(recheck) = recent.get(&key).filter(|recheck| self.is_current(recheck)) {
            return recheck.outcome.clone().boxed();
        }
        let outcome = start().shared();
        let recheck = Recheck {
            started: Instant::now(),
            outcome: outcome.clone(),
        };
        recent.insert(key, Arc::new(recheck));
        outcome.boxed()
    }

    fn is_current(&self, recheck: &Recheck) -> bool {
        match recheck.outcome.clone().now_or_never() {
            None => true,
            Some(Ok(user)) => user.checked_at.max(user.token_at).age() < self.good_for,
            Some(Err(Denial::Refused(_))) => recheck.started.elapsed() < self.good_for,
            Some(Err(Denial::Unavailable)) => {
                recheck.started.elapsed() < self.good_for.min(RETRY_AFTER)
            }
        }
    }
}
