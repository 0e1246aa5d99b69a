//! What the front's layers share.

use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::auth::{Auth, Guesses, Reviewer};
use crate::clusters::registry::Registry;
use crate::clusters::router::Router;
use crate::config::Log;
use crate::fleet::Fleet;
use crate::service::budget::Budget;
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

/// Everything that a reload or discovery changes. A request may take minutes, so no layer holds this while it waits.
pub struct Snapshot {
    pub registry: Arc<Registry>,
    pub router: Arc<Router>,
    pub auth: Arc<Auth>,
    pub log: Log,
}
