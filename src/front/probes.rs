//! Answers `/healthz` and `/readyz` to anyone, for load balancers that check the serving port.
//! The admin port's probes say more.

use arc_swap::ArcSwap;
use http::StatusCode;
use tokio_util::sync::CancellationToken;

use super::stages::Routed;
use super::state::Snapshot;
use super::target::{Probe, Target};
use crate::service::body::{self, Request, Response};
use crate::service::layer::{Middleware, Next};
use crate::service::rejection::Rejection;

const TEXT: &str = "text/plain; charset=utf-8";

#[derive(Clone)]
pub(super) struct Probes {
    pub snapshot: &'static ArcSwap<Snapshot>,
    pub stopping: CancellationToken,
}

impl Middleware for Probes {
    type Needs = Routed;
    type Gives = Routed;
    type Error = Rejection;

    async fn handle(
        &self,
        request: &mut Request,
        routed: &Routed,
        next: &impl Next<Routed>,
    ) -> Result<Response, Rejection> {
        let Target::Probe(probe) = routed.route.target else {
            return next.run(request, routed).await;
        };
        let is_ready = self.snapshot.load().registry.complete && !self.stopping.is_cancelled();
        if probe == Probe::Readiness && !is_ready {
            return Ok(body::response(
                StatusCode::SERVICE_UNAVAILABLE,
                TEXT,
                "not ready\n",
            ));
        }
        Ok(body::response(StatusCode::OK, TEXT, "ok\n"))
    }
}
