//! Runs one kind of call to a provider on the control thread, apart from the other kinds, so that none starves another.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;

use super::{Denial, Issuer};
use crate::net::https::in_time;

const AT_ONCE: usize = 8;
/// Those that wait included.
const MOST_JOBS: usize = 256;

pub(super) struct Calls {
    issuer: Arc<Issuer>,
    places: Arc<Semaphore>,
    turns: Arc<Semaphore>,
}

impl Calls {
    pub fn to(issuer: &Arc<Issuer>) -> Self {
        let [places, turns] = [MOST_JOBS, AT_ONCE].map(|count| Arc::new(Semaphore::new(count)));
        Self {
            issuer: issuer.clone(),
            places,
            turns,
        }
    }

    /// The job goes on if the future is dropped. Any error but a `Denial` is logged, and counts as unavailable.
    pub fn spawn<T: Send + 'static>(
        &self,
        job: BoxFuture<'static, Result<T>>,
    ) -> BoxFuture<'static, Result<T, Denial>> {
        let (issuer, turns) = (self.issuer.clone(), self.turns.clone());
        let Ok(place) = self.places.clone().try_acquire_owned() else {
            let denial = Denial::unavailable(
                issuer.url.as_str(),
                &anyhow!("{MOST_JOBS} calls are waiting already"),
            );
            return std::future::ready(Err(denial)).boxed();
        };
        let task = self.issuer.control_thread.spawn(async move {
            let outcome = in_time(async move {
                let _held = (place, turns.acquire().await?);
                job.await
            });
            outcome.await.map_err(|error| {
                error
                    .downcast_ref()
                    .copied()
                    .unwrap_or_else(|| Denial::unavailable(issuer.url.as_str(), &error))
            })
        });
        task.map(|done| done.unwrap_or(Err(Denial::Unavailable)))
            .boxed()
    }
}
