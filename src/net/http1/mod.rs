//! HTTP/1.1 as the gateway speaks it to a cluster, on top of `httparse`. No IO.
//!
//! Hyper's client does the same through a task's worth of channels and buffers for each connection,
//! which costs CPU for every request, and most of the memory of a large, quiet fleet.

mod framing;
mod request;
mod response;
mod syntax;

pub use framing::{Framing, Step};
pub use request::{encode_head, head_size};
pub use response::ResponseHead;
pub use syntax::{Malformed, is_for_one_hop, lists};
