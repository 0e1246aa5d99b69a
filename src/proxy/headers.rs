//! Which headers cross the gateway.

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, LOCATION, TRANSFER_ENCODING, VIA};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::body::Body;

const CLUSTER: HeaderName = HeaderName::from_static("x-flink-gateway-cluster");

pub(super) fn for_cluster(headers: &mut HeaderMap, body: &Body, via: HeaderValue) {
    // Credentials are the gateway's. It also answers `expect` and does the compressing itself.
    remove(headers, |name| {
        matches!(name, "authorization" | "proxy-authorization" | "cookie" | "expect" | "accept-encoding")
    });
    if !headers.contains_key(CONTENT_LENGTH) {
        match body {
            Body::Whole(bytes) if !bytes.is_empty() => drop(headers.insert(CONTENT_LENGTH, bytes.len().into())),
            Body::Whole(_) => {}
            _ => drop(headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"))),
        }
    }
    // A placeholder, which keeps the header first and is replaced once the replica is known.
    headers.insert(HOST, HeaderValue::from_static(""));
    headers.append(VIA, via);
}

/// Gives whether there is a `location` to rewrite.
pub(super) fn for_client(headers: &mut HeaderMap, cluster: &HeaderValue) -> bool {
    // Flink lets every site read its API. The others would act on the gateway's origin, beyond this cluster.
    remove(headers, |name| {
        name.starts_with("access-control-")
            || matches!(
                name,
                "set-cookie"
                    | "refresh"
                    | "link"
                    | "alt-svc"
                    | "clear-site-data"
                    | "service-worker-allowed"
                    | "speculation-rules"
                    | "strict-transport-security"
                    | "www-authenticate"
                    | "nel"
                    | "report-to"
            )
    });
    headers.insert(CLUSTER, cluster.clone());
    headers.contains_key(LOCATION)
}

/// Removes what belongs to one hop, and whatever else is `unwanted`.
fn remove(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let mut from = 0;
    loop {
        let is_for_one_hop = |name: &str| {
            matches!(
                name,
                "connection"
                    | "keep-alive"
                    | "proxy-connection"
                    | "proxy-authenticate"
                    | "te"
                    | "trailer"
                    | "transfer-encoding"
                    | "upgrade"
            )
        };
        // Removing moves the last name into the gap, so the search goes on from the same place.
        let found = headers
            .keys()
            .enumerate()
            .skip(from)
            .find(|(_, name)| is_for_one_hop(name.as_str()) || unwanted(name.as_str()));
        let Some((index, name)) = found.map(|(index, name)| (index, name.clone())) else { return };
        from = index;
        let Some(value) = headers.remove(&name) else { return };
        if name == TRANSFER_ENCODING {
            headers.remove(CONTENT_LENGTH);
            from = 0;
        } else if name == CONNECTION && !matches!(value.as_bytes(), b"close" | b"keep-alive") {
            for listed in value.to_str().unwrap_or_default().split(',') {
                headers.remove(listed.trim());
            }
            from = 0;
        }
    }
}

/// The bytes that the headers take on the wire, with all line ends of the head.
pub(super) fn size(headers: &HeaderMap, host: usize) -> usize {
    let lines = headers.iter().map(|(name, value)| name.as_str().len() + ": \r\n".len() + value.len());
    lines.sum::<usize>() + host + "\r\n\r\n".len()
}
