//! An answer's body: held whole, streamed, or left in its socket to be spliced.

use std::task::{Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use http::header::CONTENT_LENGTH;
use http::{Response, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use serde::de::IgnoredAny;
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::exchange::Answer;
use super::failure::BROKE;
use super::pool::Lease;
use super::{Call, MaybeSent};
use crate::body::{self, Body, Cut, Unread};
use crate::http1::{Framing, Step};
use crate::splice::Pipe;

/// Below this, setting up a pipe costs more than copying.
const WORTH_SPLICING: u64 = 512 * 1024;
/// Large enough that a log costs few system calls, small enough to stay in the CPU's cache.
const LARGEST_READ: u64 = 128 * 1024;

/// How much of an answer is read before any of it is passed on.
#[derive(Clone, Copy)]
pub(super) enum Hold {
    Nothing,
    /// All of it, if it says that it is no longer than this.
    IfDeclared(usize),
    UpTo(usize),
}

/// An answer held whole frees its connection at once, and can still become an error if it is cut off.
/// Any other holds its connection until it ends or is dropped.
pub(super) async fn receive(
    (head, start): Answer,
    mut lease: Lease,
    hold: Hold,
    call: &mut Call<'_>,
) -> Result<Response<Body>, MaybeSent> {
    let mut response = Response::new(Body::Whole(Bytes::new()));
    (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
    if head.framing == Framing::Length(start.len() as u64) {
        lease.end_call(head.stays_open);
        *response.body_mut() = Body::Whole(start);
        return Ok(response);
    }

    let download = Download {
        framing: head.framing,
        buffer: start[..].into(),
        lease,
        stays_open: head.stays_open,
        silence: call.limits.read_timeout.0,
    };
    let may_splice = call.may_splice && call.operation.is_harmless() && head.status == StatusCode::OK;
    *response.body_mut() = Box::pin(download.into_body(hold, may_splice, call.client_stall)).await?;
    // An end that only the close marks may be a cut, and Flink's client takes an empty body for success.
    if let (Framing::UntilClose, false, Body::Whole(body)) =
        (head.framing, call.operation.is_harmless(), response.body())
    {
        serde_json::from_slice::<IgnoredAny>(body).map_err(|_| MaybeSent::Broken(BROKE))?;
    }
    if let (Framing::Length(length), Body::Stream(_) | Body::Unread(_)) = (head.framing, response.body()) {
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
    Ok(response)
}

struct Download {
    framing: Framing,
    buffer: BytesMut,
    lease: Lease,
    stays_open: bool,
    silence: Duration,
}

impl Download {
    async fn into_body(mut self, hold: Hold, may_splice: bool, client_stall: Duration) -> Result<Body, MaybeSent> {
        let room = match (hold, self.framing) {
            (Hold::IfDeclared(most) | Hold::UpTo(most), Framing::Length(length)) => {
                (length <= most as u64).then_some(most)
            }
            (Hold::UpTo(most), _) => Some(most),
            _ => None,
        };
        if let (None, true, Framing::Length(length @ WORTH_SPLICING..)) = (room, may_splice, self.framing)
            && (self.buffer.len() as u64) < length
            && let Some(socket) = self.lease.connection.as_mut().and_then(|connection| connection.plain_socket())
            && let Some(pipe) = Pipe::new()
            && let Some(socket) = socket.0.take()
        {
            let (start, silence) = (self.buffer.split().freeze(), self.silence);
            let give_back = Box::new(move |socket| {
                if let Some(place) = self.lease.connection.as_mut().and_then(|connection| connection.plain_socket()) {
                    place.0 = Some(socket);
                }
                self.finish();
            });
            let left = length - start.len() as u64;
            return Ok(Body::Unread(Box::new(Unread { start, left, socket, pipe, silence, give_back })));
        }
        let mut held = BytesMut::new();
        while room.is_some_and(|room| held.len() <= room) {
            let Some(data) = self.next().await? else {
                self.finish();
                return Ok(Body::Whole(held.freeze()));
            };
            held.extend_from_slice(&data);
        }
        Ok(Body::Stream(self.stream(held.freeze(), client_stall)))
    }

    async fn next(&mut self) -> Result<Option<Bytes>, MaybeSent> {
        loop {
            match self.framing.step(&mut self.buffer)? {
                Step::Data(data) => return Ok(Some(data)),
                Step::End => return Ok(None),
                Step::NeedsMore => {}
            }
            let wanted =
                if let Framing::Length(left) = self.framing { left.min(LARGEST_READ) } else { LARGEST_READ / 4 };
            // A trickle fills what is left of the buffer before it gets another.
            if (self.buffer.capacity() - self.buffer.len()) < wanted.div_ceil(4) as usize {
                self.buffer.reserve(wanted as usize);
            }
            let connection = self.lease.connection.as_mut().ok_or(MaybeSent::Broken(BROKE))?;
            if timeout(self.silence, connection.transport.read_buf(&mut self.buffer)).await?? == 0 {
                return if self.framing == Framing::UntilClose { Ok(None) } else { Err(MaybeSent::Broken(BROKE)) };
            }
        }
    }

    /// Lets the connection go back to the pool, unless there was more on it than the answer.
    fn finish(mut self) {
        self.lease.end_call(self.stays_open && self.buffer.is_empty());
    }

    /// A task moves the data, so that a client that stops reading is timed even though nothing polls its body.
    fn stream(mut self, held: Bytes, client_stall: Duration) -> body::Stream {
        let (sender, mut receiver) = mpsc::channel::<Option<Bytes>>(1);
        tokio::spawn(async move {
            let pass_on = async |data| matches!(timeout(client_stall, sender.send(data)).await, Ok(Ok(())));
            let mut data = Some(held);
            // With a declared length the client's side stops at the last byte, so that one is passed on after `finish`.
            while data.is_some() && self.framing != Framing::Length(0) {
                if data.as_ref().is_some_and(|data| !data.is_empty()) && !pass_on(data).await {
                    return;
                }
                data = tokio::select! {
                    biased;
                    next = self.next() => match next {
                        Ok(next) => next,
                        Err(_) => return,
                    },
                    () = sender.closed() => return,
                };
            }
            self.finish();
            if data.is_none() || pass_on(data).await {
                pass_on(None).await;
            }
        });
        let frames = futures_util::stream::poll_fn(move |cx| {
            // Only an explicit end is an end: a body that was cut off must never look complete.
            Poll::Ready(
                ready!(receiver.poll_recv(cx)).ok_or(Cut::ByCluster).transpose().map(|data| data.map(Frame::data)),
            )
        });
        StreamBody::new(frames.fuse()).boxed_unsync()
    }
}
