//! Which headers cross the gateway.

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, LOCATION, TRANSFER_ENCODING, VIA};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::body::Body;

const CLUSTER: HeaderName = HeaderName::from_static("x-flink-gateway-cluster");

/// Leaves out `host`, which depends on the replica.
pub(super) fn for_cluster(headers: &HeaderMap, body: &Body, via: &HeaderValue) -> Vec<(HeaderName, HeaderValue)> {
    let hop = Hop::of(headers);
    // Credentials are the gateway's. It also answers `expect` and does the compressing itself.
    let stays = |name: &HeaderName| {
        name == HOST
            || hop.owns(name)
            || matches!(
                name.as_str(),
                "authorization" | "proxy-authorization" | "cookie" | "expect" | "accept-encoding"
            )
    };
    let mut sent = Vec::with_capacity(headers.len() + 2);
    sent.extend(headers.iter().filter(|(name, _)| !stays(name)).map(|(name, value)| (name.clone(), value.clone())));
    // Hyper works out the length of a whole body, but takes a GET's stream for no body at all.
    if !sent.iter().any(|(name, _)| name == CONTENT_LENGTH) {
        match body {
            Body::Whole(bytes) => sent.extend((!bytes.is_empty()).then(|| (CONTENT_LENGTH, bytes.len().into()))),
            _ => sent.push((TRANSFER_ENCODING, HeaderValue::from_static("chunked"))),
        }
    }
    sent.push((VIA, via.clone()));
    sent
}

/// Also takes out `location`, which must be rewritten, and gives it.
pub(super) fn for_client(headers: &mut HeaderMap, cluster: &HeaderValue) -> Option<HeaderValue> {
    let hop = Hop::of(headers);
    // Flink lets every site read its API. The others would act on the gateway's origin, beyond this cluster.
    let is_unwanted = |name: &str| {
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
                    | "location"
            )
    };
    let (mut from, mut location) = (0, None);
    // Removing moves the last name into the gap, so the search goes on from the same place.
    while let Some((index, name)) =
        headers.keys().enumerate().skip(from).find(|(_, name)| hop.owns(name) || is_unwanted(name.as_str()))
    {
        let name = name.clone();
        location = headers.remove(&name).filter(|_| name == LOCATION).or(location);
        from = index;
    }
    headers.insert(CLUSTER, cluster.clone());
    location
}

/// Tells which of a message's headers belong to one hop only.
#[derive(Default)]
struct Hop {
    chunked: bool,
    listed: Vec<HeaderName>,
}

impl Hop {
    fn of(headers: &HeaderMap) -> Self {
        let mut this = Self::default();
        for (name, value) in headers {
            this.chunked |= name == TRANSFER_ENCODING;
            if name == CONNECTION && !matches!(value.as_bytes(), b"close" | b"keep-alive") {
                let names = value.as_bytes().split(|&b| b == b',');
                this.listed.extend(names.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok()));
            }
        }
        this
    }

    fn owns(&self, name: &HeaderName) -> bool {
        match name.as_str() {
            "connection" | "keep-alive" | "proxy-connection" | "proxy-authenticate" | "te" | "trailer"
            | "transfer-encoding" | "upgrade" => true,
            "content-length" => self.chunked,
            _ => self.listed.contains(name),
        }
    }
}

/// The bytes that the headers take on the wire, with `host` and all line ends of the head.
pub(super) fn size(headers: &[(HeaderName, HeaderValue)], host: usize) -> usize {
    let lines = headers.iter().map(|(name, value)| name.as_str().len() + ": \r\n".len() + value.len());
    lines.sum::<usize>() + "\r\nhost: \r\n\r\n".len() + host
}
