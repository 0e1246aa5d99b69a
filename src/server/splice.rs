//! Moves a large response from the cluster's socket to the client's inside the kernel, at far less CPU than a copy.
//!
//! The body fills a pipe and yields a placeholder of the same length. Hyper frames that like any data, and
//! `SplicedSocket` recognises it by its address and empties the pipe in its place.

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Weak};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use super::socket::Socket;
use crate::service::budget::Charge;

/// Never read or written, so it takes no memory.
static PLACEHOLDERS: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; Pipe::SIZE]);

/// The pipe of the response that a connection is sending.
#[derive(Default)]
pub(super) struct Splicer(Mutex<Weak<Pipe>>);

impl Splicer {
    pub fn open(&self, descriptors: Charge) -> Option<Arc<Pipe>> {
        let (from, into) = system::pipe().ok()?;
        let pipe = Arc::new(Pipe {
            from,
            into,
            is_filled: false.into(),
            on_empty: AtomicWaker::new(),
            _descriptors: descriptors,
        });
        *self.0.lock() = Arc::downgrade(&pipe);
        Some(pipe)
    }
}

pub struct Pipe {
    from: OwnedFd,
    into: OwnedFd,
    is_filled: AtomicBool,
    on_empty: AtomicWaker,
    _descriptors: Charge,
}

impl Pipe {
    const SIZE: usize = 1024 * 1024;

    /// Ready once the client has taken what the pipe held.
    pub fn poll_empty(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.on_empty.register(cx.waker());
        if self.is_filled.load(Relaxed) {
            Poll::Pending
        } else {
            Poll::Ready(())
        }
    }

    /// Fills the empty pipe, and gives the placeholder for what it holds. That is empty at the socket's end.
    pub fn poll_fill(
        self: &Arc<Self>,
        cx: &mut Context<'_>,
        socket: &TcpStream,
        most: u64,
    ) -> Poll<io::Result<Bytes>> {
        loop {
            ready!(socket.poll_read_ready(cx))?;
            match socket.try_io(Interest::READABLE, || {
                system::splice(socket, &self.into, most.min(Pipe::SIZE as u64) as usize)
            }) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                filled => {
                    self.is_filled.store(true, Relaxed);
                    return Poll::Ready(
                        filled.map(|length| Bytes::from_owner(Placeholder(self.clone(), length))),
                    );
                }
            }
        }
    }
}

struct Placeholder(Arc<Pipe>, usize);

impl AsRef<[u8]> for Placeholder {
    fn as_ref(&self) -> &[u8] {
        &PLACEHOLDERS[..self.1]
    }
}

impl Drop for Placeholder {
    fn drop(&mut self) {
        self.0.is_filled.store(false, Relaxed);
        self.0.on_empty.wake();
    }
}

pub(super) struct SplicedSocket<'a>(pub &'a Socket, pub &'a Splicer);

impl AsyncRead for SplicedSocket<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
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
        match bufs
            .iter()
            .position(|buf| PLACEHOLDERS.as_ptr_range().contains(&buf.as_ptr()))
        {
            Some(0) => {
                let pipe = self.1.0.lock().upgrade().ok_or(ErrorKind::BrokenPipe)?;
                self.0.poll_send(cx, |socket| {
                    system::splice(&pipe.from, socket, bufs[0].len())
                })
            }
            first => {
                Pin::new(&mut self.0).poll_write_vectored(cx, &bufs[..first.unwrap_or(bufs.len())])
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

#[cfg(target_os = "linux")]
mod system {
    use nix::fcntl::{self, FcntlArg, OFlag, SpliceFFlags};

    use super::*;

    pub fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
        let (from, into) = nix::unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        // Beyond the user's quota for pipes, copying is faster than a small pipe.
        fcntl::fcntl(&into, FcntlArg::F_SETPIPE_SZ(Pipe::SIZE as i32))?;
        Ok((from, into))
    }

    pub fn splice(from: impl AsFd, into: impl AsFd, most: usize) -> io::Result<usize> {
        Ok(fcntl::splice(
            from,
            None,
            into,
            None,
            most,
            SpliceFFlags::SPLICE_F_NONBLOCK,
        )?)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use super::*;

    pub fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn splice(_: impl AsFd, _: impl AsFd, _: usize) -> io::Result<usize> {
        Err(ErrorKind::Unsupported.into())
    }
}
