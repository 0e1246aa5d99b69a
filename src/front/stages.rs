//! What is known about a request at each stage of the front, in the order in which it is learned.
//!
//! Only the layer named at each type makes it. So whoever gets an `Authorized` knows that the
//! caller was authenticated and authorized, and a list in another order does not compile.

use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;

use super::record::Record;
use super::target::Route;
use crate::auth::Identity;
use crate::config::Log;
use crate::server::Client;
use crate::service::budget::Payer;
use crate::upstream::Call;

/// From `observe`.
pub(super) struct Arrival {
    pub client: Arc<Client>,
    /// The caller's, also behind a trusted proxy.
    pub address: IpAddr,
    /// As it was set when the request came.
    pub log: Log,
    /// Whether a log line or a span will say where its time went.
    pub is_timed: bool,
    pub record: Mutex<Record>,
}

/// From `route`.
pub(super) struct Routed {
    pub arrival: Arc<Arrival>,
    pub route: Arc<Route>,
}

/// From `authenticate`.
#[derive(Clone)]
pub(super) struct Authenticated {
    pub arrival: Arc<Arrival>,
    pub route: Arc<Route>,
    pub identity: Arc<Identity>,
    /// The caller is known by a browser's cookies.
    pub has_session: bool,
}

/// From `authorize`.
pub(super) struct Authorized(pub Arc<Authenticated>);

/// From `charge`.
#[derive(Clone)]
pub(super) struct Charged {
    pub caller: Arc<Authenticated>,
    pub payer: Arc<Payer>,
}

/// From `locate`. The request is for a cluster, and the `Call` says which.
pub(super) struct Located {
    pub caller: Arc<Authenticated>,
    pub call: Arc<Call>,
}
