//! Gives a request a response before the process exits, wherever it waits: for an identity
//! provider, a search by id or a cluster. Its client then knows that it may try another gateway.

use std::sync::Arc;

use super::stages::Arrival;
use crate::server::Client;
use crate::service::body::{Request, Response};
use crate::service::layer::{Middleware, Next};
use crate::service::rejection::{Reason, Rejection};

const SHUTTING_DOWN: Rejection = Rejection::fixed(
    503,
    Reason::ShuttingDown,
    "the gateway is shutting down, and no change was sent to any cluster; try again",
);

#[derive(Clone)]
pub(super) struct ShutdownDeadline;

impl Middleware for ShutdownDeadline {
    type Needs = Arc<Arrival>;
    type Gives = Arc<Arrival>;
    type Error = Rejection;

    async fn handle(
        &self,
        request: &mut Request,
        arrival: &Arc<Arrival>,
        next: &impl Next<Arc<Arrival>>,
    ) -> Result<Response, Rejection> {
        tokio::select! {
            biased;
            outcome = next.run(request, arrival) => outcome,
            () = deadline_for(&arrival.client) => Err(SHUTTING_DOWN),
        }
    }
}

async fn deadline_for(client: &Client) {
    client.shutdown_deadline().await;
    // A mutating request that was sent must not get a 503. The way upstream gives it a 504.
    if client.is_owed_a_response() {
        std::future::pending().await
    }
}
