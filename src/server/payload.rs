//! Reads a request's body: a small one whole, a large one as a stream that is timed by silence.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Sleep, sleep};

use super::Client;
use crate::body::{Body, ClientFault, Cut};

const SMALL_BODY: u64 = 64 * 1024;

pub(super) async fn receive(mut body: Incoming, client: &Arc<Client>, stall: Duration) -> Result<Body, ClientFault> {
    let length = match body.size_hint().exact() {
        Some(0) => return Ok(Body::Whole(Bytes::new())),
        Some(length @ ..=SMALL_BODY) => length,
        _ => return Ok(Body::Stream(Upload { body, client: client.clone(), stall, timer: None }.boxed_unsync())),
    };
    // Hyper passes on a body that came with the head before it first runs the handler.
    let first = match Pin::new(&mut body).poll_frame(&mut Context::from_waker(std::task::Waker::noop())) {
        Poll::Ready(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
        Poll::Ready(_) => return Err(ClientFault::Malformed),
        Poll::Pending => Bytes::new(),
    };
    if first.len() as u64 == length {
        return Ok(Body::Whole(first));
    }
    let rest = Box::pin(tokio::time::timeout(stall, body.collect())).await.map_err(|_| ClientFault::TooSlow)?;
    let rest = rest.map_err(|_| ClientFault::Malformed)?.to_bytes();
    Ok(Body::Whole([first, rest].concat().into()))
}

struct Upload {
    body: Incoming,
    client: Arc<Client>,
    stall: Duration,
    /// Runs only while the client is waited for.
    timer: Option<Pin<Box<Sleep>>>,
}

impl http_body::Body for Upload {
    type Data = Bytes;
    type Error = Cut;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Cut>>> {
        let fault = match Pin::new(&mut self.body).poll_frame(cx) {
            Poll::Pending => {
                let stall = self.stall;
                ready!(self.timer.get_or_insert_with(|| Box::pin(sleep(stall))).as_mut().poll(cx));
                ClientFault::TooSlow
            }
            // A job must not start for a client that gave up while its bytes sat in a buffer.
            Poll::Ready(_) if self.client.has_left() => ClientFault::Left,
            Poll::Ready(Some(Err(_))) => ClientFault::Malformed,
            Poll::Ready(frame) => {
                self.timer = None;
                return Poll::Ready(frame.and_then(Result::ok).map(Ok));
            }
        };
        Poll::Ready(Some(Err(fault.into())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
