//! What the front's layers share.

use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::auth::{Auth, Guesses, Reviewer, network_of};
use crate::clusters::registry::Registry;
use crate::clusters::router::Router;
use crate::config::Log;
use crate::fleet::Fleet;
use crate::service::budget::{Budget, Payer, Priority, Resource};
use crate::telemetry::{Metrics, Spans};

pub struct Gateway {
    pub snapshot: ArcSwap<Snapshot>,
    pub fleet: Arc<Fleet>,
    pub budget: &'static Budget,
    pub guesses: Guesses,
    pub reviewer: Reviewer,
    pub metrics: Arc<Metrics>,
    pub spans: Option<Spans>,
}

impl Gateway {
    /// For a request whose caller has no identity yet.
    pub(super) fn charge_address(
        &self,
        address: IpAddr,
        memory: usize,
    ) -> Result<Arc<Payer>, Resource> {
        let account = self
            .budget
            .account_of(&format!("address:{}", network_of(address)).into());
        self.budget.request(account, Priority::Ordinary, memory)
    }
}

/// Everything that a reload or discovery changes. A request may take minutes, so no layer holds
/// this while it waits.
pub struct Snapshot {
    pub registry: Arc<Registry>,
    pub router: Arc<Router>,
    pub auth: Arc<Auth>,
    pub log: Log,
}
