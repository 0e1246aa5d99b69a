//! Takes a request through whatever stands before its JobManager, and turns that hop's errors into failures.
//!
//! Passed on as they are, they would mislead Flink's client: it repeats a request after a 503 or an HTML page, takes
//! other JSON for success, and the operator takes a 404 for a job that is gone.

mod api_server;
mod site;

use bytes::Bytes;
use http::StatusCode;

pub use site::caller_named_in;

use super::buffer_response::SMALL_RESPONSE;
use super::call::Call;
use crate::clusters::pool::Via;
use crate::flink::wire::error_text;
use crate::service::body::{Request, Response, buffered};
use crate::service::failure::{Failure, MaybeSent};
use crate::service::untyped::{Middleware, Next};

#[derive(Clone)]
pub(super) struct Hop;

impl Middleware for Hop {
    type Error = Failure;

    async fn handle(
        &self,
        request: &mut Request,
        next: &impl Next<Failure>,
    ) -> Result<Response, Failure> {
        match Call::of(request).cluster.spec.destination.via() {
            Via::Nothing | Via::PodNetwork => next.run(request).await,
            _ => Box::pin(hop(request, next)).await,
        }
    }
}

async fn hop(request: &mut Request, next: &impl Next<Failure>) -> Result<Response, Failure> {
    const MESH: MaybeSent = MaybeSent::Broken(
        "a proxy on the way to its Service gave an error of its own; see the mesh's log",
    );
    let replica = Call::of(request).lease().replica();
    match replica.as_ref().map(|replica| &replica.origin.via) {
        Some(Via::ApiServer(server, pod)) => api_server::send(server, pod, request, next).await,
        Some(Via::Site(authorization)) => site::send(authorization.as_ref(), request, next).await,
        _ => {
            let response = next.run(request).await?;
            if_flinks(response, Call::of(request))
                .await?
                .map_err(|_| MESH.into())
        }
    }
}

/// The response, unless it is an error that Flink would not have written.
async fn if_flinks(
    response: Response,
    call: &Call,
) -> Result<Result<Response, (StatusCode, Bytes)>, Failure> {
    let status = response.status();
    if status.as_u16() < 400 {
        return Ok(Ok(response));
    }
    let response = buffered(response, SMALL_RESPONSE, &call.payer).await?;
    Ok(match response.body().as_full() {
        // Flink's own has no body.
        Some(body) if status == StatusCode::PAYLOAD_TOO_LARGE && body.is_empty() => Ok(response),
        Some(body) if error_text(body).is_none() => Err((status, body.clone())),
        _ => Ok(response),
    })
}
