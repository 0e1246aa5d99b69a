//! Admits a request to one of the cluster's connections, by its lane, its caller and the budget.

use std::time::Duration;

use http_body::Body as _;
use tokio::time::Instant;
use tracing::debug;

use super::call::Call;
use crate::clusters::pool::Lease;
use crate::service::body::Response;
use crate::service::budget::Resource;
use crate::service::failure::{ClientError, Failure, MaybeSent};

/// The most that a streamed response holds, in our buffers and in the kernel's on both sides.
const STREAM_MEMORY: u64 = 1024 * 1024;

/// After this, it is worth a system call to ask whether the client is still there.
const LONG_WAIT: Duration = Duration::from_millis(50);

pub(super) async fn lease(call: &Call) -> Result<Lease, Failure> {
    let backend = &call.cluster.backend;
    let ticket = call.ticket();
    if let Some(lease) = backend.pool.try_lease(ticket) {
        return Ok(lease);
    }
    let began = Instant::now();
    let deadline = began + call.queue_timeout();
    let outcome = backend.wait_for_lease(ticket, deadline).await;
    debug!(
        cluster = %call.cluster.spec.name,
        operation = call.operation.name(),
        lane = ?ticket.lane,
        waited = ?began.elapsed(),
        refusal = outcome.as_ref().err().map(tracing::field::display),
        "a request waited for a connection"
    );
    let lease = outcome?;
    // A read would otherwise hold the connection for nobody. `attempt` asks for every change.
    if began.elapsed() > LONG_WAIT && call.has_client_left() {
        return Err(ClientError::Left.into());
    }
    Ok(lease)
}

/// Charges a response that is still streaming for its buffers, until it ends.
pub(super) fn charge_stream(response: Response, call: &Call) -> Result<Response, MaybeSent> {
    if response.body().as_full().is_some() {
        return Ok(response);
    }
    let length = response.body().size_hint().exact();
    let size = length.map_or(STREAM_MEMORY, |length| {
        length.saturating_mul(2).min(STREAM_MEMORY)
    });
    let memory = call.payer.charge(Resource::Memory, size as usize);
    let memory = memory.map_err(MaybeSent::Exhausted)?;
    Ok(response.map(|body| body.on_end(|_| drop(memory))))
}
