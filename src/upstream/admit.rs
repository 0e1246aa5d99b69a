//! Admits a request to one of the cluster's connections, by its lane, its caller and the budget. No other layer waits for one.

use std::sync::Arc;

use http_body::Body as _;

use super::call::Call;
use crate::clusters::pool::Lease;
use crate::service::body::{Request, Response, map_body};
use crate::service::budget::Resource;
use crate::service::failure::{ClientError, Failure, MaybeSent, NotSent};
use crate::service::untyped::{Middleware, Next};

/// The most that a streamed response holds, in our buffers and in the kernel's on both sides.
const STREAM_MEMORY: u64 = 1024 * 1024;

/// Sets `Call::lease`, which is given back when the response has ended.
#[derive(Clone)]
pub(super) struct Admit;

impl Middleware for Admit {
    type Error = Failure;

    async fn handle(
        &self,
        request: &mut Request,
        next: &impl Next<Failure>,
    ) -> Result<Response, Failure> {
        let call = Call::of(request);
        let lease = Arc::new(wait_for_lease(call).await?);
        let lease = scopeguard::guard(call.lease.get_or_init(|| lease).clone(), |lease| {
            lease.release()
        });
        let socket = call
            .payer
            .charge(Resource::Sockets, 1)
            .map_err(NotSent::Exhausted)?;
        let response = next.run(request).await?;
        match response.body().as_full() {
            Some(_) => Ok(response),
            None => admit_stream(response, Call::of(request), (lease, socket)),
        }
    }
}

async fn wait_for_lease(call: &Call) -> Result<Lease, Failure> {
    let (pool, ticket) = (
        &call.cluster.backend.pool,
        (call.lane(), call.payer.caller_id()),
    );
    let (lease, has_waited) = match pool.try_lease(ticket) {
        Some(lease) => (lease, false),
        None => (pool.lease(ticket, call.queue_timeout()).await?, true),
    };
    // A mutating request may also have waited to be accepted.
    if (has_waited || !call.operation.is_harmless()) && call.is_abandoned() {
        return Err(ClientError::Left.into());
    }
    Ok(lease)
}

fn admit_stream(
    response: Response,
    call: &Call,
    held: impl Send + Sync + Unpin + 'static,
) -> Result<Response, Failure> {
    let size = response
        .body()
        .size_hint()
        .exact()
        .map_or(STREAM_MEMORY, |size| {
            STREAM_MEMORY.min(size.saturating_mul(2))
        });
    let memory = call
        .payer
        .charge(Resource::Memory, size as usize)
        .map_err(MaybeSent::Exhausted)?;
    if let Some(client) = call.client().filter(|_| call.operation.is_harmless()) {
        call.lease().become_download(client);
    }
    Ok(map_body(response, |body| {
        body.on_end(|_| drop((held, memory)))
    }))
}
