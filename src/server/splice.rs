//! Moves a large response from the cluster's socket to the client's inside the kernel, at far less
//! CPU than a copy.
//!
//! Hyper must count a body's bytes to know where it ends, so the body and the socket take turns:
//! 1. The body waits until hyper has flushed all that came before.
//! 2. It fills a pipe, and gives hyper as many bytes of filler.
//! 3. Those are all that hyper has to write, and the socket sends the pipe's bytes in their place.
//!
//! The filler is made below the last layer, so no layer ever sees it.

use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::platform;
use super::socket::Socket;
use crate::service::body::Body;
use crate::service::budget::{Charge, Payer, Resource};
use crate::service::failure::Failure;

const PIPE_SIZE: usize = 1024 * 1024;

/// Never read or written, so it takes no memory.
static FILLER: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; PIPE_SIZE]);

pub(super) struct Pipe {
    from: OwnedFd,
    into: OwnedFd,
    _descriptors: Charge,
}

impl Pipe {
    /// `None` if descriptors are scarce, or the system has no such pipe to give.
    pub fn open(payer: &Arc<Payer>) -> Option<Arc<Self>> {
        let descriptors = payer.charge_if_plenty(Resource::Sockets, 2)?;
        let (from, into) = platform::pipe(PIPE_SIZE).ok()?;
        Some(Arc::new(Self {
            from,
            into,
            _descriptors: descriptors,
        }))
    }
}

/// Where one connection's body and socket are in their turns.
#[derive(Default)]
pub(super) struct Splicer(Mutex<State>);

#[derive(Default)]
struct State {
    /// The body, while it waits for a flush.
    waiting: Option<Waker>,
    is_flushed: bool,
    filled: Option<Filled>,
}

struct Filled {
    pipe: Arc<Pipe>,
    left: usize,
}

impl Splicer {
    /// Moves up to `most` bytes of the body into the pipe, and gives the filler for them.
    pub fn poll_fill(
        &self,
        cx: &mut Context<'_>,
        pipe: &Arc<Pipe>,
        body: &mut Body,
        most: u64,
    ) -> Poll<Result<Bytes, Failure>> {
        let mut state = self.0.lock();
        if !state.is_flushed {
            state.waiting = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let most = most.min(PIPE_SIZE as u64) as usize;
        let left =
            ready!(body.poll_take(cx, &|socket| platform::splice(socket, &pipe.into, most)))?;
        state.is_flushed = false;
        state.filled = Some(Filled {
            pipe: pipe.clone(),
            left,
        });
        Poll::Ready(Ok(Bytes::from_static(&FILLER[..left])))
    }
}

pub(super) struct SplicedSocket<'a> {
    socket: &'a Socket,
    splicer: &'a Splicer,
}

impl<'a> SplicedSocket<'a> {
    pub fn new(socket: &'a Socket, splicer: &'a Splicer) -> Self {
        Self { socket, splicer }
    }
}

impl AsyncRead for SplicedSocket<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buf)
    }
}

impl AsyncWrite for SplicedSocket<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut state = self.splicer.0.lock();
        let Some(Filled { pipe, left }) = &mut state.filled else {
            return Pin::new(&mut self.socket).poll_write_vectored(cx, bufs);
        };
        let splice = |socket: &socket2::Socket| platform::splice(&pipe.from, socket, *left);
        let sent = ready!(self.socket.poll_send(cx, splice))?;
        *left -= sent;
        if *left == 0 {
            state.filled = None;
        }
        Poll::Ready(Ok(sent))
    }

    /// Hyper flushes only once it has written all that it holds.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.splicer.0.lock();
        if let Some(body) = state.waiting.take() {
            state.is_flushed = true;
            body.wake();
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
