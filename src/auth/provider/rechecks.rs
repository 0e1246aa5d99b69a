//! Lets all the requests of one session share a recheck, so that no client can multiply the calls to the provider.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::super::fingerprint::{Fingerprint, fingerprint};
use super::{Denial, Oidc, Standing};

const MOST_REMEMBERED: usize = 256;
const RETRY_AFTER: Duration = Duration::from_secs(15);

type Recheck = Shared<BoxFuture<'static, Result<Standing, Denial>>>;

#[derive(Default)]
pub struct Rechecks(Mutex<HashMap<Fingerprint, (Instant, Recheck)>>);

impl Rechecks {
    /// The recheck that is under way or recent, or else a new one. It runs whether or not anyone waits for it.
    pub fn of(&self, oidc: &Arc<Oidc>, standing: &Standing) -> Recheck {
        let interval = Duration::from_secs(oidc.recheck_interval);
        let is_current =
            |(started, recheck): &(Instant, Recheck)| match recheck.clone().now_or_never() {
                None => true,
                Some(Err(Denial::Unavailable)) => started.elapsed() < interval.min(RETRY_AFTER),
                Some(_) => started.elapsed() < interval,
            };
        let (key, mut rechecks) = (fingerprint(standing.token.as_bytes()), self.0.lock());
        if let Some((_, recheck)) = rechecks.get(&key).filter(|entry| is_current(entry)) {
            return recheck.clone();
        }
        if rechecks.len() >= MOST_REMEMBERED {
            // Those under way end within their timeout.
            rechecks.retain(|_, (_, recheck)| recheck.clone().now_or_never().is_none());
        }
        let recheck = oidc.recheck(standing.clone()).shared();
        rechecks.insert(key, (Instant::now(), recheck.clone()));
        recheck
    }
}
