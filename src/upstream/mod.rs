//! The way from the front to a cluster: one list of layers, each in a file of its own.

mod admit;
mod buffer_request;
mod buffer_response;
mod call;
mod client;
mod download;
mod fetch;
mod find_jar;
mod headers;
mod hop;
mod pick_replica;
mod read_head;
mod redirect;
mod retry;
mod rewrite;
mod share;
mod shutdown_deadline;
mod timings;
mod upload;

use std::time::Duration;

use prometheus::IntCounter;
use tokio_util::sync::CancellationToken;
use tower::ServiceBuilder;

pub use call::{Call, Caller};
pub use fetch::Fetcher;
pub use hop::caller_named_in;
pub use rewrite::has_been_forwarded;
pub use timings::Timings;

use crate::service::failure::Failure;
use crate::service::layer::{HttpService, leak};
use crate::service::untyped::Around;

/// Sends a request that has a `Call` extension to its cluster, for the front and for polls.
pub fn stack(
    stall_timeout: Duration,
    deadline: CancellationToken,
    shared_reads: IntCounter,
) -> impl HttpService<Failure> {
    let list = ServiceBuilder::new()
        .layer(Around(shutdown_deadline::ShutdownDeadline(deadline)))
        .layer(Around(buffer_request::BufferRequest(stall_timeout)))
        .layer(Around(rewrite::Rewrite))
        .layer(Around(share::ShareReads(leak(share::Groups::new(
            shared_reads,
        )))))
        .layer(Around(find_jar::FindJar))
        .layer(Around(admit::Admit))
        .layer(Around(retry::Retry))
        .layer(Around(pick_replica::PickReplica))
        .layer(Around(hop::Hop))
        .layer(Around(buffer_response::BufferResponse))
        .service(client::Http1Client);
    leak(list)
}
