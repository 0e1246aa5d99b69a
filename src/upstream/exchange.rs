//! Sends one request on one connection, and waits for the head of its answer.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use http::header::HOST;
use http::{HeaderMap, Request, Response};
use hyper::body::Incoming;
use tokio::time::{Sleep, sleep};

use super::connection::Connection;
use super::failure::{cause_of_type, explain_exchange};
use super::{Call, Failure, MaybeSent, NotSent};
use crate::body::{self, Body, ClientFault, Cut};

/// A streaming body is used up.
pub(super) async fn start(connection: &mut Connection, call: &mut Call<'_>) -> Result<Response<Incoming>, Failure> {
    // Hyper drops a body once it has sent all of it, and with it the clone of this.
    let mut uploading = None;
    let body = match &mut call.body {
        Body::Whole(bytes) => Body::Whole(bytes.clone()),
        Body::Stream(stream) => body::guarded(std::mem::take(stream), uploading.insert(Arc::new(())).clone()),
        Body::Unread(_) => return Err(ClientFault::Malformed.into()),
    };
    let mut request = Request::new(body);
    *request.method_mut() = call.method.clone();
    *request.uri_mut() = call.target.clone();
    // Hyper reads the answer's headers into this same map, so it gets room for those.
    let mut headers = HeaderMap::with_capacity(call.headers.len().max(12));
    headers.insert(HOST, connection.replica.host_header.clone());
    for (name, value) in &call.headers {
        headers.append(name, value.clone());
    }
    *request.headers_mut() = headers;

    call.sent.store(true, Relaxed);
    let mut answer = pin!(connection.send(request));
    let mut timer = pin!(None::<Sleep>);
    let mut timed = None;
    let (silence, answer_timeout) = (call.limits.read_timeout.0, call.answer_timeout());
    let answer = poll_fn(|cx| {
        if let Poll::Ready(answer) = connection.drive(cx, |cx| answer.as_mut().poll(cx)) {
            return Poll::Ready(Some(answer));
        }
        let limit = if connection.meter.blocked.load(Relaxed) {
            silence
        } else if uploading.as_ref().is_some_and(|upload| Arc::strong_count(upload) > 1) {
            // It is the client's turn, and its body has a timer of its own.
            timed = None;
            return Poll::Pending;
        } else {
            answer_timeout
        };
        let progress = Some((connection.meter.written.load(Relaxed), limit));
        if timed != progress {
            timed = progress;
            timer.set(None);
        }
        expired(timer.as_mut(), limit, cx).map(|()| None)
    })
    .await;

    let untouched = connection.meter.written.load(Relaxed) == 0;
    match answer {
        Some(Ok(response)) if response.status().is_informational() => {
            Err(MaybeSent::Broken("it switched protocols unasked; check its URL").into())
        }
        Some(Ok(response)) => Ok(response),
        None => Err(MaybeSent::TimedOut.into()),
        Some(Err(error)) => Err(match cause_of_type(&error) {
            Some(Cut::ByClient(fault)) => (*fault).into(),
            _ if untouched => NotSent::Unreachable(explain_exchange(&error)).into(),
            _ => MaybeSent::Broken(explain_exchange(&error)).into(),
        }),
    }
}

/// Starts the timer only when there is something to wait for.
pub(super) fn expired(mut timer: Pin<&mut Option<Sleep>>, limit: Duration, cx: &mut Context<'_>) -> Poll<()> {
    if timer.is_none() {
        timer.set(Some(sleep(limit)));
    }
    timer.as_pin_mut().map_or(Poll::Pending, |timer| timer.poll(cx))
}
