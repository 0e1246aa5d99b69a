//! Closes idle connections that are no longer worth keeping, in every pool of the process.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::leases::Pool;

/// Pools enter themselves, so none is missed, be it a cluster's or a site's.
static POOLS: Mutex<Vec<Weak<Pool>>> = Mutex::new(Vec::new());

pub(super) fn include(pool: &Arc<Pool>) {
    POOLS.lock().push(Arc::downgrade(pool));
}

/// Never ends. One task serves all pools, so that a large, quiet fleet costs one wake-up a second.
pub async fn sweep_pools() {
    loop {
        sleep(Duration::from_secs(1)).await;
        POOLS
            .lock()
            .retain(|pool| pool.upgrade().inspect(|pool| pool.sweep()).is_some());
    }
}
