//! A socket to a cluster that any thread can take over, and that knows whether it was written to.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Context, Poll};
use std::thread::{self, ThreadId};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

pub(super) fn this_thread() -> ThreadId {
    thread_local!(static ID: ThreadId = thread::current().id());
    ID.with(|id| *id)
}

/// What the socket's owner can see of it from outside hyper.
#[derive(Default)]
pub(super) struct Meter {
    pub written: AtomicU64,
    /// The cluster is not taking what is written.
    pub blocked: AtomicBool,
}

pub(super) struct Socket {
    stream: Option<TcpStream>,
    home: ThreadId,
    meter: Arc<Meter>,
}

impl Socket {
    pub fn new(stream: TcpStream, meter: Arc<Meter>) -> Self {
        Self { stream: Some(stream), home: this_thread(), meter }
    }

    pub fn into_stream(self) -> Option<TcpStream> {
        self.stream
    }

    /// Moves the socket to this thread's event loop, so that no thread waits on another's.
    fn here(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        if self.home != this_thread() {
            self.home = this_thread();
            let moved = self.stream.take().map(|stream| TcpStream::from_std(stream.into_std()?));
            self.stream = moved.transpose()?;
        }
        self.stream.as_mut().map(Pin::new).ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    fn metered(&self, wrote: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.meter.blocked.store(wrote.is_pending(), Relaxed);
        if let Poll::Ready(Ok(count)) = wrote {
            self.meter.written.store(self.meter.written.load(Relaxed) + count as u64, Relaxed);
        }
        wrote
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.here()?.poll_read(cx, buf)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let wrote = self.here()?.poll_write(cx, buf);
        self.metered(wrote)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// The close that follows says the same with one system call fewer.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
