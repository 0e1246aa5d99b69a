//! One request and its answer on one connection, with their timeouts.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::header::{CONNECTION, HOST};
use http::{Request, Response, response};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use tokio::sync::mpsc;
use tokio::time::{Sleep, sleep, timeout};

use super::connection::Connection;
use super::failure::{cause_of_type, explain_exchange};
use super::pool::Lease;
use super::{Call, Failure, MaybeSent, NotSent, Reply};
use crate::body::{self, Body, Cut};

/// How much of an answer is read before any of it is passed on.
#[derive(Clone, Copy)]
pub(super) enum Hold {
    Nothing,
    /// All of it, if it says that it is no longer than this.
    IfDeclared(usize),
    UpTo(usize),
}

/// Sends the call and waits for the head of its answer. A streaming body is used up.
pub(super) async fn start(connection: &mut Connection, call: &mut Call<'_>) -> Result<Response<Incoming>, Failure> {
    // Hyper drops a body once it has sent all of it, and with it the clone of this.
    let mut uploading = None;
    let body = match &mut call.body {
        Body::Whole(bytes) => Body::Whole(bytes.clone()),
        Body::Stream(stream) => body::guarded(std::mem::take(stream), uploading.insert(Arc::new(())).clone()),
    };
    let mut request = Request::new(body);
    *request.method_mut() = call.method.clone();
    *request.uri_mut() = call.target.clone();
    *request.headers_mut() = call.headers.clone();
    request.headers_mut().insert(HOST, connection.replica.host_header.clone());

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
fn expired(mut timer: Pin<&mut Option<Sleep>>, limit: Duration, cx: &mut Context<'_>) -> Poll<()> {
    if timer.is_none() {
        timer.set(Some(sleep(limit)));
    }
    timer.as_pin_mut().map_or(Poll::Pending, |timer| timer.poll(cx))
}

/// An answer's body, and the connection that it arrives on.
pub(super) struct Download {
    body: Incoming,
    lease: Lease,
    silence: Duration,
    /// Flink closes after some errors, and says so only by leaving out `connection: keep-alive`.
    may_close: bool,
}

impl Download {
    pub fn of(response: Response<Incoming>, lease: Lease, silence: Duration) -> (response::Parts, Self) {
        let (head, body) = response.into_parts();
        let may_close = head.status.as_u16() >= 400 && !head.headers.contains_key(CONNECTION);
        (head, Self { body, lease, silence, may_close })
    }

    async fn next(&mut self) -> Result<Option<Bytes>, MaybeSent> {
        let mut timer = pin!(None::<Sleep>);
        poll_fn(|cx| {
            let Some(connection) = &mut self.lease.connection else {
                return Poll::Ready(Ok(None));
            };
            let mut frame = Pin::new(&mut self.body).poll_frame(&mut Context::from_waker(std::task::Waker::noop()));
            if frame.is_pending() {
                frame = connection.drive(cx, |cx| Pin::new(&mut self.body).poll_frame(cx));
            }
            let Poll::Ready(frame) = frame else {
                ready!(expired(timer.as_mut(), self.silence, cx));
                return Poll::Ready(Err(MaybeSent::TimedOut));
            };
            let frame = frame.transpose().map_err(|error| MaybeSent::Broken(explain_exchange(&error)))?;
            // Trailers carry nothing that a Flink client reads.
            Poll::Ready(Ok(frame.map(|frame| frame.into_data().unwrap_or_default())))
        })
        .await
    }

    /// Lets the connection go back to the pool.
    fn finish(self) {
        let Self { body, mut lease, may_close, .. } = self;
        drop(body);
        if let Some(connection) = lease.connection.as_mut().filter(|_| !may_close) {
            connection.finish();
        }
    }

    /// An answer held whole frees its connection at once, and can still become an error if it is cut off.
    pub async fn into_reply(
        mut self,
        head: response::Parts,
        hold: Hold,
        client_stall: Duration,
    ) -> Result<Reply, MaybeSent> {
        let declared = self.body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        let room = match (hold, declared) {
            (_, Some(0)) => Some(0),
            (Hold::IfDeclared(most) | Hold::UpTo(most), Some(length)) => (length <= most).then_some(most),
            (Hold::UpTo(most), None) => Some(most),
            _ => None,
        };
        let mut held = BytesMut::new();
        while room.is_some_and(|room| held.len() <= room) {
            let whole = match self.next().await? {
                None => held.freeze(),
                Some(chunk) if Some(chunk.len()) == declared => chunk,
                Some(chunk) => {
                    held.reserve(declared.unwrap_or(0).saturating_sub(held.len()));
                    held.extend_from_slice(&chunk);
                    continue;
                }
            };
            self.finish();
            return Ok((head, Body::Whole(whole)));
        }
        Ok((head, Body::Stream(self.stream(held.freeze(), client_stall))))
    }

    /// A task moves the chunks, so that a client that stops reading is timed even though nothing polls its body.
    fn stream(mut self, first: Bytes, client_stall: Duration) -> body::Stream {
        let (sender, mut receiver) = mpsc::channel::<Result<Option<Bytes>, MaybeSent>>(1);
        tokio::spawn(async move {
            let mut next = if first.is_empty() { None } else { Some(Ok(Some(first))) };
            while let Ok(Ok(room)) = timeout(client_stall, sender.reserve()).await {
                let chunk = match next.take() {
                    Some(chunk) => chunk,
                    None => tokio::select! {
                        biased;
                        chunk = self.next() => chunk,
                        () = sender.closed() => return,
                    },
                };
                // With a declared length, the client's side stops reading at the last byte.
                if matches!(chunk, Ok(None)) || chunk.is_ok() && self.body.is_end_stream() {
                    self.finish();
                    room.send(chunk);
                    let _ = timeout(client_stall, sender.send(Ok(None))).await;
                    return;
                }
                let failed = chunk.is_err();
                room.send(chunk);
                if failed {
                    return;
                }
            }
        });
        let frames = futures_util::stream::poll_fn(move |cx| {
            // Only an explicit end is an end: a body that was cut off must never look complete.
            let chunk = ready!(receiver.poll_recv(cx)).unwrap_or(Err(MaybeSent::TimedOut));
            Poll::Ready(chunk.map_err(|_| Cut::ByCluster).transpose().map(|chunk| chunk.map(Frame::data)))
        });
        StreamBody::new(futures_util::StreamExt::fuse(frames)).boxed_unsync()
    }
}
