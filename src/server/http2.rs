//! One HTTP/2 connection. It drives `h2` itself, because hyper cannot time out one stream that is not read.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use h2::server::{Builder, SendResponse};
use h2::{Reason, RecvStream};
use http::Method;
use http::header::{CONTENT_LENGTH, DATE};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::client::Client;
use super::request_body::RequestBody;
use super::service::{GRACE, LARGEST_HEAD, Server};
use crate::service::body::Body;
use crate::service::budget::Payer;
use crate::service::owned::bytes_holding;

const STREAMS: u32 = 100;
const STREAM_WINDOW: u32 = 256 * 1024;
/// The protocol's own, and all that a client can have us hold before a request of its has been charged.
const FIRST_WINDOW: u32 = 65_535;
pub(super) const HTTP2_MEMORY: usize = 128 * 1024;
/// A refusal that waits to be read.
const REFUSAL_MEMORY: usize = 8 * 1024;

/// A connection's streams, by what they are doing.
#[derive(Default)]
struct Counts {
    /// In the stack, or with a response that is charged to its caller. These keep the connection from eviction.
    busy: AtomicUsize,
    uploading: AtomicUsize,
}

fn counted_in(count: &AtomicUsize) -> impl Drop {
    count.fetch_add(1, Relaxed);
    scopeguard::guard(count, |count| _ = count.fetch_sub(1, Relaxed))
}

pub(super) async fn serve(
    server: &'static Server,
    io: impl AsyncRead + AsyncWrite + Unpin,
    client: &Arc<Client>,
) {
    let handshake = Builder::new()
        .max_concurrent_streams(STREAMS)
        .max_header_list_size(LARGEST_HEAD as u32)
        .initial_window_size(STREAM_WINDOW)
        // A browser that leaves a page resets all of its streams at once.
        .max_pending_accept_reset_streams(10 * STREAMS as usize)
        .max_send_buffer_size(64 * 1024)
        .handshake(io);
    let Ok(Ok(mut connection)) = timeout(server.limits.head_timeout.0, handshake).await else {
        return;
    };
    let counts = Counts::default();
    let mut streams = FuturesUnordered::new();
    let (mut is_closing, mut was_busy) = (false, false);
    loop {
        let idle_timeout = if is_closing {
            GRACE
        } else {
            server.limits.idle_timeout.0
        };
        let count = streams.len();
        let accept = poll_fn(|cx| {
            let (busy, uploading) = (counts.busy.load(Relaxed), counts.uploading.load(Relaxed));
            // Idle since its last charged request: neither pings nor refusals renew that.
            if std::mem::replace(&mut was_busy, busy > 0) != (busy > 0) {
                client.set_busy(busy > 0);
            }
            client.set_memory(HTTP2_MEMORY + (count - busy) * REFUSAL_MEMORY);
            // Room for each, so that an upload that waits for its cluster blocks no other.
            connection.set_target_window_size(FIRST_WINDOW + uploading as u32 * STREAM_WINDOW);
            connection.poll_accept(cx)
        });
        tokio::select! {
            // Streams come first, so that a refused one is gone before more of its body is read.
            biased;
            Some(_) = streams.next() => continue,
            accepted = accept => {
                let Some(Ok((request, responder))) = accepted else { return };
                streams.push(serve_stream(server, request, responder, client, &counts));
                continue;
            }
            () = sleep(idle_timeout), if streams.is_empty() => if is_closing { return },
            () = client.drain.notified() => {}
        }
        is_closing = true;
        connection.graceful_shutdown();
    }
}

/// Returning before the response's end resets the stream, so a body that was cut off never looks complete.
async fn serve_stream(
    server: &Server,
    request: http::Request<RecvStream>,
    mut responder: SendResponse<Bytes>,
    client: &Arc<Client>,
    counts: &Counts,
) -> Option<()> {
    let busy = counted_in(&counts.busy);
    let uploading = (!request.body().is_end_stream()).then(|| counted_in(&counts.uploading));
    let (is_head, stall_timeout) = (
        request.method() == Method::HEAD,
        server.limits.stall_timeout.0,
    );
    let left = request
        .headers()
        .get(CONTENT_LENGTH)
        .and_then(|length| length.to_str().ok()?.parse().ok());
    let request = request.map(|stream| {
        Body::stream(
            Bytes::new(),
            RequestBody::new(RequestStream { stream, left }, stall_timeout),
        )
    });
    let response = tokio::select! {
        biased;
        _ = poll_fn(|cx| responder.poll_reset(cx)) => return None,
        response = server.call(request, client) => response,
    };

    drop(uploading);
    let _busy = response.extensions().get::<Arc<Payer>>().map(|_| busy);
    let (mut head, mut body) = response.into_parts();
    // Each piece that `h2` has not yet written holds a receiver, and until then the request stays charged.
    let (_charged, unwritten) = (std::mem::take(&mut head.extensions), watch::Sender::new(()));
    head.headers
        .entry(DATE)
        .or_insert(httpdate::fmt_http_date(SystemTime::now()).try_into().ok()?);
    if let Some(length) = body.size_hint().exact().filter(|length| *length > 0) {
        head.headers.insert(CONTENT_LENGTH, length.into());
    }
    let mut is_done = is_head || body.is_end_stream();
    let mut sender = responder
        .send_response(http::Response::from_parts(head, ()), is_done)
        .ok()?;
    while !is_done {
        let frame = tokio::select! {
            frame = body.frame() => frame,
            _ = poll_fn(|cx| sender.poll_reset(cx)) => return None,
        };
        is_done = frame.is_none() || body.is_end_stream();
        let mut data = match frame.transpose() {
            Ok(frame) => frame
                .and_then(|frame| frame.into_data().ok())
                .unwrap_or_default(),
            Err(_) => {
                sender.send_reset(Reason::INTERNAL_ERROR);
                return None;
            }
        };
        loop {
            sender.reserve_capacity(data.len());
            while !data.is_empty() && sender.capacity() == 0 {
                timeout(stall_timeout, poll_fn(|cx| sender.poll_capacity(cx)))
                    .await
                    .ok()??
                    .ok()?;
            }
            let piece = data.split_to(sender.capacity().min(data.len()));
            sender
                .send_data(
                    bytes_holding(piece, unwritten.subscribe()),
                    is_done && data.is_empty(),
                )
                .ok()?;
            if data.is_empty() {
                break;
            }
        }
    }
    timeout(stall_timeout, unwritten.closed())
        .await
        .map_err(|_| sender.send_reset(Reason::CANCEL))
        .ok()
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
