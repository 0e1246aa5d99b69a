//! An answer's body: held whole, streamed, or left in its socket to be spliced.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::header::CONNECTION;
use http::{Response, StatusCode, Version, response};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use tokio::sync::mpsc;
use tokio::time::{Sleep, timeout};

use super::exchange::expired;
use super::failure::explain_exchange;
use super::pool::Lease;
use super::{MaybeSent, Reply};
use crate::body::{self, Body, Cut, Unread};
use crate::splice::Pipe;

/// Below this, setting up a pipe costs more than copying. It is also more than hyper ever buffers.
const WORTH_SPLICING: usize = 1024 * 1024;

/// How much of an answer is read before any of it is passed on.
#[derive(Clone, Copy)]
pub(super) enum Hold {
    Nothing,
    /// All of it, if it says that it is no longer than this.
    IfDeclared(usize),
    UpTo(usize),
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

    /// What hyper has passed on already.
    fn arrived(&mut self) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.body).poll_frame(&mut Context::from_waker(Waker::noop()))
    }

    async fn next(&mut self) -> Result<Option<Bytes>, MaybeSent> {
        let mut timer = pin!(None::<Sleep>);
        poll_fn(|cx| {
            let mut frame = self.arrived();
            if let (Poll::Pending, Some(connection)) = (&frame, &mut self.lease.connection) {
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
        may_splice: bool,
        client_stall: Duration,
    ) -> Result<Reply, MaybeSent> {
        let declared = self.body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        if let Some(length @ WORTH_SPLICING..) = declared
            && may_splice
            && head.status == StatusCode::OK
            && self.lease.connection.as_ref().is_some_and(|connection| connection.can_detach())
            && let Some(pipe) = Pipe::new()
        {
            let stays_open = head.version == Version::HTTP_11
                && head.headers.get(CONNECTION).is_none_or(|value| value == "keep-alive");
            let unread = self
                .leave_unread(length, pipe, stays_open)
                .ok_or(MaybeSent::Broken("the connection broke during its answer"))?;
            return Ok((head, Body::Unread(Box::new(unread))));
        }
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

    fn leave_unread(mut self, length: usize, pipe: Pipe, stays_open: bool) -> Option<Unread> {
        let mut start = BytesMut::new();
        while let Poll::Ready(Some(frame)) = self.arrived() {
            start.extend_from_slice(frame.ok()?.data_ref()?);
        }
        let mut lease = self.lease;
        let (socket, buffered) = lease.connection.as_mut()?.detach()?;
        start.extend_from_slice(&buffered);
        let give_back = Box::new(move |socket| {
            match lease.connection.as_mut().filter(|_| stays_open) {
                Some(connection) => connection.attach(socket),
                None => drop(socket),
            }
            drop(lease);
        });
        Some(Unread {
            left: length.checked_sub(start.len())?,
            start: start.freeze(),
            socket,
            pipe,
            silence: self.silence,
            give_back,
        })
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
