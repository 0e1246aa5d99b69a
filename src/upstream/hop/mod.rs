//! Takes a request through whatever stands before its JobManager, and turns that hop's errors into
//! failures.
//!
//! Passed on as they are, they would mislead Flink's client: it repeats a request after a 503 or an
//! HTML page, and takes other JSON for success. And the operator takes a 404 for a job that is
//! gone.

mod api_server;
mod errors;
mod site;

use http::{HeaderMap, StatusCode};

pub use site::caller_named_in;

use self::errors::Reply;
use super::call::Call;
use super::headers::is_a_gateways;
use crate::clusters::pool::{Replica, Via};
use crate::net::http1::ResponseHead;
use crate::service::body::{Request, Response};
use crate::service::failure::{Failure, MaybeSent};
use crate::service::rejection::{REASON, Reason};

/// Adds to the request what the hop needs.
pub(super) async fn prepare(
    request: &mut Request,
    call: &Call,
    replica: &Replica,
) -> Result<(), Failure> {
    match &replica.endpoint.via {
        Via::Nothing | Via::PodNetwork | Via::Service(_) => {}
        Via::Site(authorization) => site::prepare(request, call, authorization.as_ref()),
        Via::ApiServer(server, _) => api_server::prepare(request, call, server).await?,
    }
    Ok(())
}

/// Corrects a response's head, before anything acts on it.
pub(super) fn screen(head: &mut ResponseHead, replica: &Replica) {
    match replica.endpoint.via {
        Via::Site(_) => return,
        // It may be the connection's certificate that has expired.
        Via::ApiServer(..) if head.status == StatusCode::UNAUTHORIZED => head.is_keep_alive = false,
        _ => {}
    }
    drop_gateways_headers(&mut head.headers, head.status);
}

/// A cluster cannot speak for a gateway: a hub would believe it, and say that nothing was sent.
fn drop_gateways_headers(headers: &mut HeaderMap, status: StatusCode) {
    // If the cluster's URL leads back here, this is our own refusal. It promises nothing beyond
    // its status, which a cluster may give anyway.
    let is_a_loop = |name: &_, value: &_| {
        status == StatusCode::SERVICE_UNAVAILABLE
            && name == REASON
            && value == Reason::Loop.as_str()
    };
    if headers.keys().any(is_a_gateways) {
        headers.retain(|name, value| !is_a_gateways(name) || is_a_loop(name, value));
    }
}

/// Gives Flink's response as Flink sent it, and fails for an error of the hop's own.
pub(super) async fn interpret(
    response: Response,
    call: &Call,
    replica: &Replica,
) -> Result<Response, Failure> {
    match replica.endpoint.via {
        Via::Nothing | Via::PodNetwork => Ok(response),
        // Boxed, so that a request with no hop does not carry it.
        _ => Box::pin(interpret_hop(response, call, &replica.endpoint.via)).await,
    }
}

async fn interpret_hop(response: Response, call: &Call, via: &Via) -> Result<Response, Failure> {
    const MESH: MaybeSent = MaybeSent::Broken(
        "a proxy on the way to its Service gave an error of its own; see the mesh's log",
    );
    match via {
        Via::Site(_) => site::interpret(response, call).await,
        Via::ApiServer(server, pod) => api_server::interpret(response, call, server, pod).await,
        _ => match Reply::of(response, call).await? {
            Reply::Flinks(response) => Ok(response),
            Reply::HopError { .. } => Err(MESH.into()),
        },
    }
}
