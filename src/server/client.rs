//! A client's socket, and what handlers may know about it.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use super::watchdog::Activity;
use crate::config::Scheme;
use crate::tls::Holder;

#[cfg(target_os = "linux")]
const SEND_FLAGS: [i32; 2] = [libc::MSG_NOSIGNAL, libc::MSG_NOSIGNAL | libc::MSG_MORE];
#[cfg(not(target_os = "linux"))]
const SEND_FLAGS: [i32; 2] = [0, 0];

pub struct Client {
    stream: Mutex<TcpStream>,
    pub peer: SocketAddr,
    pub scheme: Scheme,
    /// Set if it showed a certificate that the gateway trusts.
    pub certificate: OnceLock<Holder>,
    pub(super) activity: Activity,
    /// What is written now is followed by the close, so both can leave in one packet.
    pub(super) closing: AtomicBool,
    /// It may still be sending a body that nobody will read.
    pub(super) may_be_sending: AtomicBool,
    pub(super) can_splice: AtomicBool,
}

impl Client {
    pub(super) fn new(stream: TcpStream, peer: SocketAddr, scheme: Scheme) -> Arc<Self> {
        Arc::new(Self {
            stream: Mutex::new(stream),
            peer,
            scheme,
            certificate: OnceLock::new(),
            activity: Activity::default(),
            closing: false.into(),
            may_be_sending: false.into(),
            can_splice: false.into(),
        })
    }

    /// True once its close has arrived, even behind a body that has not been read yet.
    pub fn has_left(&self) -> bool {
        let stream = self.stream.lock();
        let ready = pin!(stream.ready(Interest::READABLE)).poll(&mut Context::from_waker(Waker::noop()));
        matches!(ready, Poll::Ready(Ok(ready)) if ready.is_read_closed())
    }

    /// Whether bytes have arrived that nobody has read.
    pub(super) fn has_sent_more(&self) -> bool {
        self.stream.lock().poll_read_ready(&mut Context::from_waker(Waker::noop())).is_ready() && !self.has_left()
    }

    pub(super) fn poll_has_left(&self, cx: &mut Context<'_>) -> bool {
        let is_readable = self.stream.lock().poll_read_ready(cx).is_ready();
        is_readable && self.has_left()
    }

    /// Whether the answer to its current request may be `Body::Unread`.
    pub fn can_splice(&self) -> bool {
        self.can_splice.load(Relaxed)
    }

    pub(super) fn poll_send(
        &self,
        cx: &mut Context<'_>,
        send: impl Fn(&TcpStream) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let stream = self.stream.lock();
        loop {
            ready!(stream.poll_write_ready(cx))?;
            match stream.try_io(Interest::WRITABLE, || send(&stream)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                sent => return Poll::Ready(sent),
            }
        }
    }

    pub(super) async fn first_byte(&self) -> Option<u8> {
        let mut byte = [0];
        let peeked = std::future::poll_fn(|cx| self.stream.lock().poll_peek(cx, &mut ReadBuf::new(&mut byte))).await;
        matches!(peeked, Ok(1)).then_some(byte[0])
    }

    /// Makes the close a reset, which no client takes for the end of a body, and frees unsent data.
    pub(super) fn abort(&self) {
        let _ = SockRef::from(&*self.stream.lock()).set_linger(Some(Duration::ZERO));
    }
}

pub(super) struct Socket(pub Arc<Client>);

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.stream.lock()).poll_read(cx, buf)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let flags = SEND_FLAGS[usize::from(self.0.closing.load(Relaxed))];
        self.0.poll_send(cx, |socket| SockRef::from(socket).send_vectored_with_flags(bufs, flags))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Otherwise the close that follows says the same with one system call fewer.
        if self.0.may_be_sending.load(Relaxed) {
            Pin::new(&mut *self.0.stream.lock()).poll_shutdown(cx)
        } else {
            Poll::Ready(Ok(()))
        }
    }
}
