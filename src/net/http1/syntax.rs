//! The rules of HTTP/1.1 that heads and bodies share.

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
