//! One cluster's pool and addresses. They live as long as its name does, so the cap holds across
//! reloads.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::connection::Connection;
use super::dial::dial;
use super::lanes::Ticket;
use super::leases::{Lease, Pool};
use super::names::Names;
use super::replicas::{Destination, Replica};
use super::resolver::Resolver;
use super::revocable::{Downloads, PATIENCE};
use super::sweep;
use crate::config::Limits;
use crate::service::budget::Account;
use crate::service::failure::NotSent;

pub struct Backend {
    pub pool: Arc<Pool>,
    pub downloads: Downloads,
    pub names: Names,
    pub account: Arc<Account>,
    pub connects: AtomicU64,
    /// Its failed replicas are being probed.
    pub is_probed: AtomicBool,
}

impl Backend {
    pub fn new(limits: Limits, resolver: Arc<Resolver>) -> Self {
        let pool = Pool::new(limits);
        sweep::include(&pool);
        Self {
            pool,
            downloads: Downloads::default(),
            names: Names::new(resolver),
            account: Arc::default(),
            connects: 0.into(),
            is_probed: false.into(),
        }
    }

    pub fn configure(&self, limits: Limits, destination: &Destination) {
        self.names.set(&destination.endpoints, &self.pool);
        self.pool.set_limits(limits);
        self.pool.sweep();
    }

    /// Waits in the queue until `deadline`, and meanwhile cuts off downloads that are in the way.
    pub async fn wait_for_lease(
        &self,
        ticket: Ticket,
        deadline: Instant,
    ) -> Result<Lease, NotSent> {
        let mut waiting = pin!(self.pool.lease(ticket));
        loop {
            let next_look = deadline.min(Instant::now() + PATIENCE);
            if let Ok(outcome) = timeout_at(next_look, &mut waiting).await {
                return outcome;
            }
            if next_look == deadline {
                return Err(NotSent::QueueTimeout);
            }
            self.downloads.revoke_one_for(ticket, &self.pool);
        }
    }

    /// Connects to `only`, or else to the first replica that takes a connection.
    pub async fn connect(
        &self,
        only: Option<Arc<Replica>>,
        limit: Duration,
    ) -> Result<Box<Connection>, NotSent> {
        let replicas = only.map_or_else(
            || self.pool.replicas(|replicas| replicas.in_order()),
            |only| vec![only],
        );
        let connection = dial(replicas, limit, self.names.why_none()).await?;
        self.connects.fetch_add(1, Relaxed);
        Ok(connection)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clusters::pool::lanes::Lane::Read;
    use crate::clusters::pool::lanes::tests::ticket;
    use crate::clusters::registry::test_cluster_with;

    #[tokio::test(start_paused = true)]
    async fn a_waiter_times_out_and_leaves_the_queue() {
        let backend = &test_cluster_with(&Default::default()).backend;
        let read = ticket(Read, 0);
        let _held: Vec<_> = std::iter::from_fn(|| backend.pool.try_lease(read)).collect();
        let deadline = Instant::now() + Duration::from_secs(10);
        let outcome = backend.wait_for_lease(read, deadline).await;
        assert_eq!(outcome.err(), Some(NotSent::QueueTimeout));
        assert_eq!(Instant::now(), deadline);
        assert_eq!(backend.pool.usage().queued, 0);
    }
}
