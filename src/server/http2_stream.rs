//! One request on an HTTP/2 connection, and its response.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::Method;
use http::header::{CONTENT_LENGTH, DATE};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::sync::watch;
use tokio::time::timeout;

use super::client::Client;
use super::request_body::RequestBody;
use super::service::Server;
use crate::service::body::{Body, Request};
use crate::service::budget::Payer;
use crate::service::owned::bytes_holding;

/// A connection's streams, by what they are doing.
#[derive(Default)]
pub(super) struct Counts {
    /// In the layers, or with a response that is charged to its caller. These keep the connection
    /// from eviction.
    pub busy: AtomicUsize,
    pub uploading: AtomicUsize,
}

/// Counts one stream until the guard is dropped.
fn counted_in(count: &AtomicUsize) -> impl Drop {
    count.fetch_add(1, Relaxed);
    scopeguard::guard(count, |count| {
        count.fetch_sub(1, Relaxed);
    })
}

/// `None` if it ends early. That resets the stream, so a body that was cut off never looks
/// complete.
pub(super) async fn serve_stream(
    server: &Server,
    request: http::Request<RecvStream>,
    mut responder: SendResponse<Bytes>,
    client: Arc<Client>,
    counts: &Counts,
) -> Option<()> {
    let stall_timeout = server.limits.stall_timeout.0;
    let is_head = request.method() == Method::HEAD;
    let busy = counted_in(&counts.busy);
    let uploading = (!request.body().is_end_stream()).then(|| counted_in(&counts.uploading));
    let response = tokio::select! {
        biased;
        _ = poll_fn(|cx| responder.poll_reset(cx)) => return None,
        response = server.call(with_body(request, stall_timeout), &client) => response,
    };
    drop(uploading);

    let (mut head, body) = response.into_parts();
    // The request stays charged until its response is written.
    let payer = head.extensions.remove::<Arc<Payer>>();
    let _busy = payer.is_some().then_some(busy);
    let now = httpdate::fmt_http_date(SystemTime::now());
    head.headers.entry(DATE).or_insert(now.try_into().ok()?);
    if let Some(length) = body.size_hint().exact().filter(|length| *length > 0) {
        head.headers.insert(CONTENT_LENGTH, length.into());
    }
    let has_no_body = is_head || body.is_end_stream();
    let head = http::Response::from_parts(head, ());
    let stream = responder.send_response(head, has_no_body).ok()?;
    if has_no_body {
        return Some(());
    }
    let sender = BodySender {
        stream,
        stall_timeout,
        unwritten: watch::Sender::new(()),
    };
    sender.send(body).await
}

fn with_body(request: http::Request<RecvStream>, stall_timeout: Duration) -> Request {
    let length = request.headers().get(CONTENT_LENGTH);
    let left = length.and_then(|length| length.to_str().ok()?.parse().ok());
    request.map(|stream| {
        let body = RequestBody::new(RequestStream { stream, left }, stall_timeout);
        Body::stream(Bytes::new(), body)
    })
}

struct BodySender {
    stream: SendStream<Bytes>,
    stall_timeout: Duration,
    /// Each piece that `h2` has not yet written holds a receiver.
    unwritten: watch::Sender<()>,
}

impl BodySender {
    async fn send(mut self, mut body: Body) -> Option<()> {
        let mut is_last = false;
        while !is_last {
            let frame = tokio::select! {
                frame = body.frame() => frame,
                _ = poll_fn(|cx| self.stream.poll_reset(cx)) => return None,
            };
            is_last = frame.is_none() || body.is_end_stream();
            let data = match frame {
                Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
                None => Bytes::new(),
                Some(Err(_)) => {
                    self.stream.send_reset(Reason::INTERNAL_ERROR);
                    return None;
                }
            };
            self.send_data(data, is_last).await?;
        }
        let written = timeout(self.stall_timeout, self.unwritten.closed()).await;
        if written.is_err() {
            self.stream.send_reset(Reason::CANCEL);
        }
        written.ok()
    }

    /// In pieces that the client's window has room for.
    async fn send_data(&mut self, mut data: Bytes, is_last: bool) -> Option<()> {
        loop {
            self.stream.reserve_capacity(data.len());
            while !data.is_empty() && self.stream.capacity() == 0 {
                let more_room = poll_fn(|cx| self.stream.poll_capacity(cx));
                let Ok(Some(Ok(_))) = timeout(self.stall_timeout, more_room).await else {
                    return None;
                };
            }
            let piece = data.split_to(self.stream.capacity().min(data.len()));
            let piece = bytes_holding(piece, self.unwritten.subscribe());
            let is_end = is_last && data.is_empty();
            self.stream.send_data(piece, is_end).ok()?;
            if data.is_empty() {
                return Some(());
            }
        }
    }
}

struct RequestStream {
    stream: RecvStream,
    /// Of the declared length, which `h2` enforces.
    left: Option<u64>,
}

impl http_body::Body for RequestStream {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let data = ready!(self.stream.poll_data(cx)?);
        let length = data.as_ref().map_or(0, Bytes::len);
        self.left = self.left.map(|left| left.saturating_sub(length as u64));
        self.stream.flow_control().release_capacity(length)?;
        Poll::Ready(data.map(Frame::data).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream() && self.left.is_none_or(|left| left == 0)
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map(SizeHint::with_exact).unwrap_or_default()
    }
}
