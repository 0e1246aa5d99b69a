//! A client's socket, which joins the event loop only when there is something to wait for.
//!
//! Flink's client connects for each request, and joining and leaving would be two of that request's eight system calls.

use std::io::{self, ErrorKind, IoSlice, Read};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::sleep;

use super::platform;

pub(super) struct Socket {
    unregistered: Mutex<Option<socket2::Socket>>,
    /// `None` if the event loop would not take it.
    registered: OnceLock<Option<TcpStream>>,
    is_corked: AtomicBool,
}

impl Socket {
    pub fn new(socket: socket2::Socket) -> Self {
        Self {
            unregistered: Some(socket).into(),
            registered: OnceLock::new(),
            is_corked: false.into(),
        }
    }

    pub fn register(&self) -> io::Result<&TcpStream> {
        let register = || TcpStream::from_std(self.unregistered.lock().take()?.into()).ok();
        self.registered
            .get_or_init(register)
            .as_ref()
            .ok_or_else(|| ErrorKind::NotConnected.into())
    }

    pub fn is_registered(&self) -> bool {
        self.registered.get().is_some()
    }

    fn with<T>(&self, call: impl FnOnce(&socket2::Socket) -> io::Result<T>) -> io::Result<T> {
        match &*self.unregistered.lock() {
            Some(socket) => call(socket),
            None => call(&SockRef::from(self.register()?)),
        }
    }

    /// The outcome of a system call on a socket that is not registered, unless it would block.
    fn try_unregistered<T>(
        &self,
        call: impl FnOnce(&socket2::Socket) -> io::Result<T>,
    ) -> Option<io::Result<T>> {
        (!self.is_registered())
            .then(|| self.with(call))
            .filter(|outcome| !would_block(outcome))
    }

    pub fn poll_send(
        &self,
        cx: &mut Context<'_>,
        send: impl Fn(&socket2::Socket) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        if let Some(sent) = self.try_unregistered(&send) {
            return Poll::Ready(sent);
        }
        let stream = self.register()?;
        loop {
            ready!(stream.poll_write_ready(cx))?;
            let sent = stream.try_io(Interest::WRITABLE, || send(&SockRef::from(stream)));
            if !would_block(&sent) {
                return Poll::Ready(sent);
            }
        }
    }

    /// What is written from now on is followed by the close, so both can leave in one packet.
    pub fn cork(&self) {
        self.is_corked.store(true, Relaxed);
    }

    /// How much the kernel takes from us beyond what the client has room for.
    pub fn cap_unsent(&self, bytes: usize) {
        let _ = self.with(|socket| platform::cap_unsent(socket, bytes));
    }

    /// Since the client last took any of what the kernel holds for it.
    pub fn since_delivery(&self) -> Option<Duration> {
        self.with(platform::since_delivery).ok()
    }

    /// Makes the close a reset, which no client takes for the end of a body, and frees unsent data.
    pub fn abort(&self) {
        let _ = self.with(|socket| socket.set_linger(Some(Duration::ZERO)));
    }

    pub fn has_unread_bytes(&self) -> bool {
        matches!(
            self.with(|socket| socket.peek(&mut [std::mem::MaybeUninit::uninit()])),
            Ok(1)
        )
    }

    /// Asks the kernel, which knows of a close before the event loop does, and sees it behind unread bytes.
    pub fn is_closed(&self) -> bool {
        let events = PollFlags::from_bits_retain(platform::POLLRDHUP);
        !matches!(
            self.with(|socket| Ok(poll(
                &mut [PollFd::new(socket.as_fd(), events)],
                PollTimeout::ZERO
            ))),
            Ok(Ok(0) | Err(_))
        )
    }

    pub fn seems_closed(&self) -> bool {
        match self.registered.get() {
            Some(Some(stream)) => {
                matches!(stream.ready(Interest::READABLE).now_or_never(), Some(Ok(ready)) if ready.is_read_closed())
            }
            _ => self.is_closed(),
        }
    }

    /// Ends when the client closes. One that is done within 50 ms is never registered for this.
    pub async fn closed(&self) {
        const PAUSE: Duration = Duration::from_millis(50);
        if !self.is_registered() {
            sleep(PAUSE).await;
        }
        let Ok(stream) = self.register() else { return };
        while stream
            .ready(platform::CLOSE_INTEREST)
            .await
            .is_ok_and(|ready| !ready.is_read_closed())
        {
            sleep(PAUSE).await;
        }
    }
}

fn would_block<T>(outcome: &io::Result<T>) -> bool {
    matches!(outcome, Err(error) if error.kind() == ErrorKind::WouldBlock)
}

impl AsyncRead for &Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buf.remaining();
        // Little of the buffer is zeroed, since a first read is mostly a small head.
        if let Some(read) = self
            .try_unregistered(|mut socket| socket.read(buf.initialize_unfilled_to(room.min(2048))))
        {
            if matches!(read, Ok(2048)) {
                self.register()?;
            }
            return Poll::Ready(read.map(|count| buf.advance(count)));
        }
        let stream = self.register()?;
        loop {
            ready!(stream.poll_read_ready(cx))?;
            let read = stream.try_read_buf(buf);
            if matches!(read, Ok(count) if count < room) {
                // The socket is empty, which saves the read that would say so.
                let _ = stream.try_io(Interest::READABLE, || {
                    io::Result::<()>::Err(ErrorKind::WouldBlock.into())
                });
            }
            if !would_block(&read) {
                return Poll::Ready(read.map(drop));
            }
        }
    }
}

impl AsyncWrite for &Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let flags = if self.is_corked.load(Relaxed) {
            platform::MSG_MORE
        } else {
            0
        };
        self.poll_send(cx, |socket| socket.send_vectored_with_flags(bufs, flags))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.with(|socket| socket.shutdown(std::net::Shutdown::Write)))
    }
}
