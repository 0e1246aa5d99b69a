//! A response's body as it streams from the cluster. It holds its connection until it ends or is dropped.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, Bytes, BytesMut};
use http_body::{Frame, SizeHint};
use tokio_util::io::poll_read_buf;

use super::call::Call;
use crate::clusters::pool::Connection;
use crate::net::http1::{Framing, ResponseHead, Step};
use crate::net::timer::Timer;
use crate::server::Bulk;
use crate::service::failure::{Failure, MaybeSent};

/// A longer rest could grow the kernel's buffer beyond what a stream is charged.
const FITS_THE_CHARGE: u64 = 512 * 1024;
/// Large enough that a log costs few system calls, small enough to stay in the CPU's cache.
const LARGEST_READ: u64 = 128 * 1024;

/// A rest under this size is read, and so written, in one piece if it has arrived.
const READ_AT_ONCE: u64 = 384 * 1024;
const REVOKED: MaybeSent = MaybeSent::Broken(
    "its response was read too slowly, and another request needed the connection",
);

pub(super) struct Download {
    /// Its lease has the connection.
    call: Arc<Call>,
    framing: Framing,
    is_keep_alive: bool,
    buffer: BytesMut,
    bulk: Option<Bulk>,
    silence: Timer,
}

impl Download {
    pub fn new(call: Arc<Call>, head: &ResponseHead, start: &[u8]) -> Self {
        let (framing, is_keep_alive) = (head.framing, head.is_keep_alive);
        Self {
            call,
            framing,
            is_keep_alive,
            buffer: start.into(),
            bulk: None,
            silence: Timer::default(),
        }
    }

    fn poll_data(
        &mut self,
        connection: &mut Connection,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Bytes>, Failure>> {
        loop {
            match self.framing.step(&mut self.buffer)? {
                Step::Data(data) => return Poll::Ready(Ok(Some(data))),
                Step::End => return Poll::Ready(Ok(None)),
                Step::NeedsMore => {}
            }
            let mut most = u64::MAX;
            if let Framing::Length(left) = &mut self.framing {
                let socket = connection.plain_socket();
                if let (None, Some(client)) = (&self.bulk, self.call.client()) {
                    self.bulk = Bulk::begin(client, &self.call.payer, *left, socket.is_some());
                }
                most = self
                    .bulk
                    .as_mut()
                    .map_or(most, |bulk| bulk.next_piece(*left));
                if let (
                    Some(Bulk {
                        pipe: Some(pipe), ..
                    }),
                    Some(socket),
                ) = (&self.bulk, socket)
                {
                    let data = ready!(pipe.poll_fill(cx, socket, most))?;
                    *left -= data.len() as u64;
                    return Poll::Ready(if data.is_empty() {
                        Err(MaybeSent::CUT_OFF.into())
                    } else {
                        Ok(Some(data))
                    });
                }
            }
            if self.bulk.is_none() && !matches!(self.framing, Framing::Length(..FITS_THE_CHARGE)) {
                connection.cap_receive_buffer();
            }
            let wanted = match self.framing {
                // A read that leaves room shows that the socket is empty, which saves the pool asking.
                Framing::Length(left @ ..READ_AT_ONCE) => left + 1,
                Framing::Length(_) => LARGEST_READ,
                _ => LARGEST_READ / 4,
            };
            // A trickle fills what is left of the buffer before it gets another.
            if (self.buffer.capacity() - self.buffer.len()) < wanted.div_ceil(4) as usize {
                self.buffer.reserve(wanted as usize);
            }
            let mut room = (&mut self.buffer).limit(most.try_into().unwrap_or(usize::MAX));
            match ready!(poll_read_buf(
                Pin::new(&mut connection.transport),
                cx,
                &mut room
            ))? {
                0 if self.framing == Framing::UntilClose => self.framing = Framing::Length(0),
                0 => return Poll::Ready(Err(MaybeSent::CUT_OFF.into())),
                _ => self.silence.stop(),
            }
        }
    }
}

impl http_body::Body for Download {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let this = self.get_mut();
        if let Some(Bulk {
            pipe: Some(pipe), ..
        }) = &this.bulk
        {
            ready!(pipe.poll_empty(cx));
        }
        if this.is_end_stream() {
            return Poll::Ready(None);
        }
        let lease = this.call.lease().clone();
        let Poll::Ready(data) =
            lease.poll_stream(cx, |connection, cx| this.poll_data(connection, cx))
        else {
            ready!(
                this.silence
                    .poll_expired(cx, this.call.limits().read_timeout.0)
            );
            return Poll::Ready(Some(Err(MaybeSent::TimedOut.into())));
        };
        this.silence.stop();
        let mut data = data.ok_or(REVOKED)??;
        // The connection is free before the client has the last byte, unless there was more on it than the response.
        if this.is_end_stream() {
            lease.end_stream(this.is_keep_alive && this.buffer.is_empty());
            if let Some(bulk) = this.bulk.take() {
                data = data.map(|data| bulk.end_with(data));
            }
        }
        Poll::Ready(data.map(Frame::data).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.framing == Framing::Length(0)
    }

    fn size_hint(&self) -> SizeHint {
        if let Framing::Length(left) = self.framing {
            SizeHint::with_exact(left)
        } else {
            SizeHint::default()
        }
    }
}
