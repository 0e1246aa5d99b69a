//! One connection to a cluster.
//!
//! It has no task and no buffer of its own, so an idle one costs little more than its socket, and
//! dropping it closes the socket at once, which makes the pool's cap exact.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::thread::{self, ThreadId};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::replicas::Replica;
use crate::net::proxy::Stream;
use crate::service::budget::IdleSocket;

/// Plain, with TLS, or to the API server. That last kind stays on the control thread's event loop.
pub type Transport = Either<MovableSocket, Either<Box<TlsStream<MovableSocket>>, Box<dyn Stream>>>;

pub(super) fn this_thread() -> ThreadId {
    thread_local!(static ID: ThreadId = thread::current().id());
    ID.with(|id| *id)
}

pub struct Connection {
    pub transport: Transport,
    pub replica: Arc<Replica>,
    pub born: Instant,
    pub idle_since: Instant,
    /// The thread whose event loop watches the socket.
    pub home: ThreadId,
    /// Without one it is closed after its request.
    pub idle_permit: Option<IdleSocket>,
    is_capped: bool,
}

impl Connection {
    pub fn over(transport: Transport, replica: Arc<Replica>) -> Box<Self> {
        let now = Instant::now();
        Box::new(Self {
            transport,
            replica,
            born: now,
            idle_since: now,
            home: this_thread(),
            idle_permit: None,
            is_capped: false,
        })
    }

    /// Moves the socket to this thread's event loop, so that no thread waits on another's.
    pub(super) fn move_here(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.home, this_thread()) == this_thread() {
            return Ok(());
        }
        if let Some(socket) = self.socket()
            && let Some(stream) = socket.0.take()
        {
            socket.0 = Some(TcpStream::from_std(stream.into_std()?)?);
        }
        Ok(())
    }

    fn socket(&mut self) -> Option<&mut MovableSocket> {
        match &mut self.transport {
            Either::Left(socket) => Some(socket),
            Either::Right(Either::Left(tls)) => Some(tls.get_mut().0),
            Either::Right(Either::Right(_)) => None,
        }
    }

    /// The kernel's buffer counts against the memory limit, and would grow to megabytes behind a
    /// client that stalls.
    pub fn cap_receive_buffer(&mut self) {
        if !std::mem::replace(&mut self.is_capped, true)
            && let Some(MovableSocket(Some(socket))) = self.socket()
        {
            let _ = socket2::SockRef::from(&*socket).set_recv_buffer_size(256 * 1024);
        }
    }

    /// False once the cluster has closed it or sent something unasked. The event loop usually knows
    /// without a system call.
    pub fn is_quiet(&mut self) -> bool {
        Pin::new(&mut self.transport)
            .poll_read(
                &mut Context::from_waker(Waker::noop()),
                &mut ReadBuf::new(&mut [0]),
            )
            .is_pending()
    }

    /// The socket, unless there is TLS on it.
    pub fn plain_socket(&self) -> Option<&TcpStream> {
        match &self.transport {
            Either::Left(socket) => socket.0.as_ref(),
            Either::Right(_) => None,
        }
    }
}

/// A socket that can be taken out from under TLS to change threads.
pub struct MovableSocket(pub(super) Option<TcpStream>);

impl MovableSocket {
    fn stream(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        self.0
            .as_mut()
            .map(Pin::new)
            .ok_or_else(|| io::ErrorKind::NotConnected.into())
    }
}

impl AsyncRead for MovableSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.stream()?.poll_read(cx, buf)
    }
}

impl AsyncWrite for MovableSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream()?.poll_write(cx, buf)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream()?.poll_shutdown(cx)
    }
}
