//! Runs one kind of call to a provider on the control thread. Each kind has its own queue, and each
//! owner a share of it, so that neither a kind nor an owner starves another.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use quick_cache::sync::Cache;
use tokio::sync::Semaphore;

use super::denial::Denial;
use super::issuer::Issuer;
use crate::net::https::in_time;

struct Limits {
    running: Semaphore,
    /// Those that wait included.
    admitted: Arc<Semaphore>,
}

impl Limits {
    fn new(running: usize, admitted: usize) -> Arc<Self> {
        Arc::new(Self {
            running: Semaphore::new(running),
            admitted: Semaphore::new(admitted).into(),
        })
    }
}

pub(super) struct Calls {
    issuer: Arc<Issuer>,
    of_all: Arc<Limits>,
    by_owner: Cache<String, Arc<Limits>>,
}

impl Calls {
    pub fn to(issuer: &Arc<Issuer>) -> Self {
        Self {
            issuer: issuer.clone(),
            of_all: Limits::new(16, 2048),
            by_owner: Cache::new(1024),
        }
    }

    /// `owner` is a user, or an address that has none yet. The job goes on if the future is
    /// dropped.
    pub fn spawn<T: Send + 'static>(
        &self,
        owner: &str,
        job: BoxFuture<'static, Result<T>>,
    ) -> BoxFuture<'static, Result<T, Denial>> {
        let issuer = self.issuer.clone();
        let of_all = self.of_all.clone();
        let Ok(of_owner) = self
            .by_owner
            .get_or_insert_with(owner, || Ok::<_, Infallible>(Limits::new(4, 512)));
        let admit = |limits: &Limits| limits.admitted.clone().try_acquire_owned().ok();
        let Some(places) = admit(&of_owner).zip(admit(&of_all)) else {
            let denial = Denial::of(
                issuer.url.as_str(),
                &anyhow!("too many calls are waiting already"),
            );
            return std::future::ready(Err(denial)).boxed();
        };
        let task = self.issuer.control_thread.spawn(async move {
            let outcome = in_time(async move {
                let _places = places;
                let _owners_turn = of_owner.running.acquire().await?;
                let _turn = of_all.running.acquire().await?;
                job.await
            });
            outcome
                .await
                .map_err(|error| Denial::of(issuer.url.as_str(), &error))
        });
        task.map(|done| done.unwrap_or(Err(Denial::Unavailable)))
            .boxed()
    }
}
