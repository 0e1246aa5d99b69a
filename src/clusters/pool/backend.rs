//! One cluster's pool and addresses. They live as long as its name does, so the cap holds across reloads.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::connection::Connection;
use super::dial::dial;
use super::leases::Pool;
use super::names::Names;
use super::replicas::{Destination, Replica};
use super::resolver::Resolver;
use crate::config::Limits;
use crate::service::budget::Account;
use crate::service::failure::NotSent;

pub struct Backend {
    pub pool: Arc<Pool>,
    pub names: Names,
    pub account: Arc<Account>,
    pub connects: AtomicU64,
    /// Its failed replicas are being probed.
    pub is_probed: AtomicBool,
}

impl Backend {
    pub fn new(limits: Limits, resolver: Arc<Resolver>) -> Self {
        Self {
            pool: Pool::new(limits),
            names: Names::new(resolver),
            account: Arc::default(),
            connects: 0.into(),
            is_probed: false.into(),
        }
    }

    pub fn configure(&self, limits: Limits, destination: &Destination) {
        self.names.set(&destination.origins, &self.pool);
        self.pool.set_limits(limits);
        self.pool.sweep();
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
