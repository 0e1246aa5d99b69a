//! Turns the client's request into the one that the cluster gets, and the cluster's response into
//! the client's.

use std::sync::{Arc, LazyLock};

use http::header::{CONNECTION, LOCATION, VIA};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::call::Call;
use super::headers::{CLUSTER, goes_to_cluster};
use super::redirect;
use super::timings::Phase;
use crate::clusters::router::depth_of;
use crate::flink::has_dot_segment;
use crate::net::http1;
use crate::service::body::{Request, Response};
use crate::service::failure::{ClientError, Failure};
use crate::service::layer::{Middleware, Next};

/// Flink responds to a longer request line with a 404 of its own.
const LONGEST_LINE: usize = 4096;
/// Flink runs a request with a larger head, but without its body.
const LARGEST_HEAD: usize = 8192;

/// Marks the requests that this process has forwarded.
static MARK: LazyLock<String> =
    LazyLock::new(|| format!("1.1 flink-gateway-{:012x}", fastrand::u64(..1 << 48)));
static MARK_HEADER: LazyLock<HeaderValue> = LazyLock::new(|| HeaderValue::from_static(&MARK));

pub fn has_been_forwarded(headers: &HeaderMap) -> bool {
    headers
        .get_all(VIA)
        .iter()
        .any(|via| memchr::memmem::find(via.as_bytes(), MARK.as_bytes()).is_some())
}

#[derive(Clone)]
pub(super) struct Rewrite;

impl Middleware for Rewrite {
    type Needs = Arc<Call>;
    type Gives = Arc<Call>;
    type Error = Failure;

    async fn handle(
        &self,
        request: &mut Request,
        call: &Arc<Call>,
        next: &impl Next<Arc<Call>, Failure>,
    ) -> Result<Response, Failure> {
        rewrite_request(request, call)?;
        call.enter(Some(Phase::Queued));
        let outcome = next.run(request, call).await;
        call.enter(None);
        let mut response = outcome?;
        rewrite_response(&mut response, request, call)?;
        Ok(response)
    }
}

fn rewrite_request(request: &mut Request, call: &Call) -> Result<(), ClientError> {
    let spec = &call.cluster.spec;
    // Behind a prefix sits another proxy, which may resolve `..` into a neighbour's prefix.
    if !spec.destination.prefix.is_empty() && has_dot_segment(request.uri().path()) {
        return Err(ClientError::DotSegment);
    }
    let headers = request.headers_mut();
    let connection: Vec<_> = headers
        .get_all(CONNECTION)
        .iter()
        .filter(|value| *value != "close")
        .cloned()
        .collect();
    let is_for_this_hop = |name: &HeaderName| {
        let lists_it = |value: &HeaderValue| http1::lists(value.as_bytes(), name.as_str());
        connection.iter().any(lists_it)
    };
    let is_configured = |name: &HeaderName| {
        let mut configured = spec.settings.forward_headers.iter();
        configured.any(|listed| listed.0 == name)
    };
    headers
        .retain(|name, _| (goes_to_cluster(name) || is_configured(name)) && !is_for_this_hop(name));
    headers.append(VIA, MARK_HEADER.clone());

    let size = http1::head_size(request, &call.target(request), call.cluster.longest_host);
    if size.line > LONGEST_LINE {
        return Err(ClientError::UriTooLong);
    }
    if size.whole > LARGEST_HEAD {
        return Err(ClientError::HeadTooLargeForFlink);
    }
    Ok(())
}

fn rewrite_response(
    response: &mut Response,
    request: &Request,
    call: &Call,
) -> Result<(), Failure> {
    let headers = response.headers_mut();
    headers.insert(CLUSTER, call.cluster.name_header.clone());
    if let Some(location) = headers.remove(LOCATION) {
        let path = call.path(request);
        let depth = depth_of(request.uri().path());
        let location =
            redirect::keep_on_route(&location, &path, &call.cluster.spec, call.prefix, depth)?;
        headers.extend(location.map(|location| (LOCATION, location)));
    }
    Ok(())
}
