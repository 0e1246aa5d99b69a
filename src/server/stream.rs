//! A client's socket, which joins the event loop only when there is something to wait for.
//!
//! Flink's client connects for each call, and joining and leaving would be two of that call's eight system calls.

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use socket2::{SockRef, Socket};
use tokio::io::{AsyncRead, Interest, ReadBuf};
use tokio::net::TcpStream;
use tracing::warn;

use crate::telemetry::Occasional;

pub(super) enum Stream {
    Unwatched(Socket),
    Watched(TcpStream),
    /// The event loop would not take it.
    Lost,
}

/// What a read would find.
#[derive(PartialEq)]
pub(super) enum Ahead {
    Nothing,
    Bytes,
    Close,
}

impl Stream {
    pub fn watched(&mut self) -> io::Result<&mut TcpStream> {
        if let Self::Unwatched(_) = self
            && let Self::Unwatched(socket) = std::mem::replace(self, Self::Lost)
        {
            static WARNING: Occasional = Occasional::new();
            *self = Self::Watched(TcpStream::from_std(socket.into()).inspect_err(|error| {
                if WARNING.is_due() {
                    warn!(%error, "cannot watch a client's socket; raise fs.epoll.max_user_watches");
                }
            })?);
        }
        match self {
            Self::Watched(stream) => Ok(stream),
            _ => Err(ErrorKind::NotConnected.into()),
        }
    }

    pub fn socket(&self) -> io::Result<SockRef<'_>> {
        match self {
            Self::Unwatched(socket) => Ok(socket.into()),
            Self::Watched(stream) => Ok(stream.into()),
            Self::Lost => Err(ErrorKind::NotConnected.into()),
        }
    }

    pub fn ahead(&self) -> Ahead {
        match self {
            Self::Unwatched(socket) => match socket.peek(&mut [MaybeUninit::uninit()]) {
                Ok(1) => Ahead::Bytes,
                Err(error) if error.kind() == ErrorKind::WouldBlock => Ahead::Nothing,
                _ => Ahead::Close,
            },
            // The event loop knows of a close even behind bytes that have not been read.
            Self::Watched(stream) => {
                match pin!(stream.ready(Interest::READABLE)).poll(&mut Context::from_waker(Waker::noop())) {
                    Poll::Pending => Ahead::Nothing,
                    Poll::Ready(Ok(ready)) if !ready.is_read_closed() => Ahead::Bytes,
                    Poll::Ready(_) => Ahead::Close,
                }
            }
            Self::Lost => Ahead::Close,
        }
    }

    /// Asks the kernel, which knows of a close before the event loop does, and sees it behind unread bytes.
    #[cfg(target_os = "linux")]
    pub fn is_closed(&self) -> bool {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        let Ok(socket) = self.socket() else { return true };
        poll(&mut [PollFd::new(&*socket, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1)
    }

    #[cfg(not(target_os = "linux"))]
    pub fn is_closed(&self) -> bool {
        self.ahead() == Ahead::Close
    }

    pub fn poll_read(&mut self, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if let Self::Unwatched(socket) = self {
            let mut space = [MaybeUninit::uninit(); 2048];
            let room = space.len().min(buf.remaining());
            match recv(&*socket, &mut space[..room], RecvFlags::empty()) {
                Ok(((bytes, _), _)) => {
                    buf.put_slice(bytes);
                    return Poll::Ready(Ok(()));
                }
                Err(Errno::WOULDBLOCK) => {}
                Err(error) => return Poll::Ready(Err(error.into())),
            }
        }
        Pin::new(self.watched()?).poll_read(cx, buf)
    }

    pub fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        send: impl Fn(&Socket) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            let sent = match self {
                Self::Unwatched(socket) => send(socket),
                _ => {
                    let stream = &*self.watched()?;
                    ready!(stream.poll_write_ready(cx))?;
                    stream.try_io(Interest::WRITABLE, || send(&SockRef::from(stream)))
                }
            };
            match sent {
                Err(error) if error.kind() == ErrorKind::WouldBlock => _ = self.watched()?,
                sent => return Poll::Ready(sent),
            }
        }
    }
}
