//! Forwards one request to one cluster.

mod headers;
mod redirect;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::header::LOCATION;
use http::{HeaderMap, HeaderValue, Request, Response, Uri};
use http_body::Body as _;
use http_body_util::{BodyExt, Limited};
use tokio_util::sync::CancellationToken;

use crate::body::{Body, ClientFault, Cut};
use crate::flink::{Meaning, Operation, has_dot_segment};
use crate::registry::Cluster;
use crate::rejection::Rejection;
use crate::route::Prefix;
use crate::server::Client;
use crate::upstream::Call;

/// Flink answers a longer request line with a 404 of its own.
const LONGEST_LINE: usize = 4096;
/// Flink runs a request with a larger head, but without its body.
const LARGEST_HEAD: usize = 8192;

pub struct Proxy {
    /// Marks requests that this process has forwarded.
    via: HeaderValue,
    client_stall: Duration,
    /// The shutdown deadline.
    give_up: CancellationToken,
}

/// One request's way to its cluster.
pub struct Forward<'a> {
    pub cluster: &'a Cluster,
    /// What the gateway's route puts before Flink's path.
    pub prefix: Prefix,
    pub meaning: &'a Meaning,
    pub caller: &'a str,
    pub client: &'a Client,
    pub sent: &'a AtomicBool,
}

impl Proxy {
    pub fn new(client_stall: Duration, give_up: CancellationToken) -> Self {
        let via = format!("1.1 flink-gateway-{:012x}", fastrand::u64(..1 << 48));
        Self { via: via.try_into().expect("a valid header"), client_stall, give_up }
    }

    pub fn has_forwarded(&self, headers: &HeaderMap) -> bool {
        let mark = self.via.as_bytes();
        headers.get_all(http::header::VIA).iter().any(|via| via.as_bytes().windows(mark.len()).any(|part| part == mark))
    }

    /// Makes the call that the cluster will get, or refuses one that it would mishandle.
    fn prepare<'a>(
        &self,
        request: Request<Body>,
        to: &Forward<'a>,
        client_left: &'a (dyn Fn() -> bool + Sync),
    ) -> Result<Call<'a>, Rejection> {
        let (head, body) = request.into_parts();
        let spec = &to.cluster.spec;
        let target = target(&head.uri, to.prefix.length(), &spec.destination.prefix)?;
        let body = within(body, spec.settings.limits.max_upload_size.0)?;
        let headers = headers::for_cluster(&head.headers, &body, &self.via);

        let line = head.method.as_str().len()
            + target.path_and_query().map_or(0, |target| target.as_str().len())
            + "  HTTP/1.1".len();
        if line > LONGEST_LINE {
            return Err(Rejection::UriTooLong);
        }
        if line + headers::size(&headers, to.cluster.longest_host) > LARGEST_HEAD {
            return Err(Rejection::HeadTooLarge);
        }
        Ok(Call {
            method: head.method,
            target,
            headers,
            body,
            operation: to.meaning.operation,
            jar: to.meaning.jar.as_deref(),
            limits: &spec.settings.limits,
            caller: Some(to.caller),
            client_left,
            client_stall: self.client_stall,
            // The UI's files may have to be compressed on their way.
            may_splice: to.client.can_splice() && to.meaning.operation != Operation::UiFile,
            sent: to.sent,
        })
    }

    pub async fn forward(&self, request: Request<Body>, to: Forward<'_>) -> Result<Response<Body>, Rejection> {
        // For a read it is enough that hyper drops this future when it sees the client leave.
        let client_left = || !to.meaning.operation.is_harmless() && to.client.has_left();
        let mut call = self.prepare(request, &to, &client_left)?;
        let harmless = call.operation.is_harmless();
        let reply = tokio::select! {
            biased;
            reply = to.cluster.upstream.send(&mut call) => reply,
            // Exiting would drop the connection, and Flink's client would then make the change again.
            () = self.give_up.cancelled(), if !harmless => return Err(Rejection::ShuttingDown { sent: to.sent.load(Relaxed) }),
        };
        let failed = |failure| Rejection::Upstream { cluster: to.cluster.spec.name.clone(), failure, harmless };
        let (mut head, body) = reply.map_err(failed)?;
        head.version = http::Version::HTTP_11;
        if let Some(location) = headers::for_client(&mut head.headers, &to.cluster.name_header) {
            let location =
                redirect::keep_on_route(&location, &call.target, &to.cluster.spec, to.prefix).map_err(failed)?;
            head.headers.extend(location.map(|location| (LOCATION, location)));
        }
        Ok(Response::from_parts(head, body))
    }
}

/// The path and query byte for byte, with the route's prefix exchanged for the cluster's.
fn target(uri: &Uri, route_prefix: usize, cluster_prefix: &str) -> Result<Uri, Rejection> {
    let malformed = || Rejection::Client(ClientFault::Malformed);
    let whole = uri.path_and_query().ok_or_else(malformed)?;
    if route_prefix == 0 && cluster_prefix.is_empty() {
        return Ok(whole.clone().into());
    }
    // What sits behind a prefix is another proxy, which may resolve `..` into a neighbour's prefix.
    if !cluster_prefix.is_empty() && has_dot_segment(uri.path()) {
        return Err(Rejection::DotSegment);
    }
    let rest = whole.as_str().get(route_prefix..).ok_or_else(malformed)?;
    let slash = if rest.starts_with('/') { "" } else { "/" };
    let target = http::uri::PathAndQuery::try_from([cluster_prefix, slash, rest].concat());
    target.map(Uri::from).map_err(|_| Rejection::UriTooLong)
}

fn within(body: Body, limit: u64) -> Result<Body, Rejection> {
    match body {
        _ if body.size_hint().lower() > limit => Err(Rejection::Client(ClientFault::BodyTooLarge)),
        Body::Stream(stream) => {
            let limited = Limited::new(stream, usize::try_from(limit).unwrap_or(usize::MAX));
            let named =
                limited.map_err(|error| error.downcast::<Cut>().map_or(ClientFault::BodyTooLarge.into(), |cut| *cut));
            Ok(Body::Stream(named.boxed_unsync()))
        }
        whole => Ok(whole),
    }
}
