//! Answers a request that met a bug. On a dropped connection, Flink's client would repeat its POST.
//!
//! tower-http's `CatchPanic` boxes every response's body, and a boxed body cannot be spliced.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;

use crate::server::Client;
use crate::service::body::{Request, Response};
use crate::service::layer::{Middleware, Next};
use crate::service::rejection::{Reason, Rejection};

pub(super) const PANICKED: Rejection = Rejection::fixed(
    502,
    Reason::InternalError,
    "the gateway met a fault of its own, which its log describes. \
     The request may have taken effect; check the cluster before you repeat it",
);

#[derive(Clone)]
pub(super) struct CatchPanic;

impl Middleware for CatchPanic {
    type Needs = Arc<Client>;
    type Gives = Arc<Client>;
    type Error = Rejection;

    async fn handle(
        &self,
        request: &mut Request,
        client: &Arc<Client>,
        next: &impl Next<Arc<Client>>,
    ) -> Result<Response, Rejection> {
        AssertUnwindSafe(next.run(request, client))
            .catch_unwind()
            .await
            .unwrap_or_else(|_| Ok(PANICKED.into_response()))
    }
}
