//! One request: reads its body, calls the handler, and prepares the connection for the answer.

use std::convert::Infallible;
use std::future::pending;
use std::sync::atomic::Ordering::Relaxed;

use http::header::CONNECTION;
use http::{HeaderValue, Method, Request, Response, Version, response};
use hyper::body::Incoming;
use parking_lot::Mutex;

use super::watchdog::InFlight;
use super::{Arrival, Handler, Server, payload};
use crate::body::{self, Body, Unread};
use crate::config::Scheme;
use crate::http1::lists;

pub(super) const CLOSE: HeaderValue = HeaderValue::from_static("close");

/// An answer that the connection is to write itself, in hyper's place.
pub(super) type Handover = Mutex<Option<Box<(response::Parts, Unread)>>>;

pub(super) async fn respond<S: Handler>(
    server: &Server<S>,
    request: Request<Incoming>,
    in_flight: InFlight,
    handover: Option<&Handover>,
) -> Result<Response<Body>, Infallible> {
    let client = &in_flight.0;
    let (head, body) = request.into_parts();
    let version = head.version;
    let last = head.headers.get(CONNECTION).is_some_and(|value| lists(value.as_bytes(), "close"));
    let is_get = head.method == Method::GET;

    let body = payload::receive(body, client, server.limits.stall_timeout.0).await;
    let read_whole = matches!(body, Ok(Body::Whole(_)));
    client.activity.brief.store(last && is_get && read_whole, Relaxed);
    client.can_splice.store(read_whole && version == Version::HTTP_11 && client.scheme == Scheme::Http, Relaxed);
    let answering = match body {
        Ok(body) => {
            server.handler.clone().call(Arrival { request: Request::from_parts(head, body), client: client.clone() })
        }
        Err(fault) => {
            client.may_be_sending.store(true, Relaxed);
            let mut refusal = (server.refuse)(fault);
            refusal.headers_mut().insert(CONNECTION, CLOSE);
            return Ok(refusal);
        }
    };
    let (mut head, body) = answering.await?.into_parts();

    let may_be_sending = !read_whole && version < Version::HTTP_2;
    // The answer to a change is worth a careful close, even if only a stray line end could follow.
    client.may_be_sending.store(may_be_sending || last && !is_get, Relaxed);
    if may_be_sending && !head.status.is_success() {
        head.headers.insert(CONNECTION, CLOSE);
    }
    let body = match (body, handover) {
        (Body::Unread(body), Some(handover)) => {
            head.headers.extend(last.then_some((CONNECTION, CLOSE)));
            *handover.lock() = Some(Box::new((head, *body)));
            return pending().await;
        }
        // An HTTP/2 client can stall one stream without blocking the socket; that then counts as being idle.
        (Body::Stream(stream), _) if version < Version::HTTP_2 => body::guarded(stream, in_flight),
        (other, _) => {
            client.closing.store(last, Relaxed);
            other
        }
    };
    Ok(Response::from_parts(head, body))
}
