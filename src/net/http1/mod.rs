//! HTTP/1.1 as the gateway speaks it to a cluster, on top of `httparse`. No IO.
//!
//! Hyper's client does the same through a task's worth of channels and buffers for each connection,
//! which costs a tenth of a request's CPU and most of the memory of a large, quiet fleet.

mod framing;
mod request;
mod response;

pub use framing::{Framing, Step};
pub use request::{encode_head, head_size};
pub use response::ResponseHead;

use http::HeaderName;

/// What a cluster sent is not HTTP, or could be read in two ways.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Malformed;

/// Headers that each hop writes for itself.
pub fn is_for_one_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "te"
            | "trailer"
            | "upgrade"
            | "transfer-encoding"
            | "content-length"
    )
}

/// Whether the value of a header such as `connection` lists this word.
pub fn lists(value: &[u8], word: &str) -> bool {
    value
        .split(|&b| b == b',')
        .any(|item| item.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
}
