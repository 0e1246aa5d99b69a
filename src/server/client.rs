//! A client, and what handlers may know about it.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::stream::{Ahead, Stream};
use super::watchdog::Activity;
use crate::config::Scheme;
use crate::tls::Holder;

#[cfg(target_os = "linux")]
const SEND_FLAGS: [i32; 2] = [libc::MSG_NOSIGNAL, libc::MSG_NOSIGNAL | libc::MSG_MORE];
#[cfg(not(target_os = "linux"))]
const SEND_FLAGS: [i32; 2] = [0, 0];

pub struct Client {
    stream: Mutex<Stream>,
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
    read_put_off: AtomicBool,
}

impl Client {
    pub(super) fn new(socket: socket2::Socket, peer: SocketAddr, scheme: Scheme) -> Arc<Self> {
        Arc::new(Self {
            stream: Mutex::new(Stream::Unwatched(socket)),
            peer,
            scheme,
            certificate: OnceLock::new(),
            activity: Activity::default(),
            closing: false.into(),
            may_be_sending: false.into(),
            can_splice: false.into(),
            read_put_off: false.into(),
        })
    }

    /// Cheap, and may miss a close that has only just arrived.
    pub fn has_left(&self) -> bool {
        self.stream.lock().ahead() == Ahead::Close
    }

    /// The exact test, for a change. It also makes sure that the socket can be kept until the answer.
    pub fn can_be_answered(&self) -> bool {
        let mut stream = self.stream.lock();
        stream.watched().is_ok() && !stream.is_closed()
    }

    /// Whether bytes have arrived that nobody has read.
    pub(super) fn has_sent_more(&self) -> bool {
        self.stream.lock().ahead() == Ahead::Bytes
    }

    pub(super) fn poll_has_left(&self, cx: &mut Context<'_>) -> bool {
        let is_quiet = self.stream.lock().watched().is_ok_and(|stream| stream.poll_read_ready(cx).is_pending());
        !is_quiet && self.has_left()
    }

    /// Has the event loop watch it from now on. Gives whether a read was put off, which must be tried again.
    pub(super) fn watch(&self) -> bool {
        // After a failure the next read fails too.
        let _ = self.stream.lock().watched();
        self.read_put_off.swap(false, Relaxed)
    }

    /// Whether the answer to its current request may be `Body::Unread`.
    pub fn can_splice(&self) -> bool {
        self.can_splice.load(Relaxed)
    }

    pub(super) fn poll_send(
        &self,
        cx: &mut Context<'_>,
        send: impl Fn(&socket2::Socket) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        self.stream.lock().poll_send(cx, send)
    }

    pub(super) async fn first_byte(&self) -> Option<u8> {
        let mut byte = [0];
        let peeked = poll_fn(|cx| self.stream.lock().watched()?.poll_peek(cx, &mut ReadBuf::new(&mut byte))).await;
        matches!(peeked, Ok(1)).then_some(byte[0])
    }

    /// Makes the close a reset, which no client takes for the end of a body, and frees unsent data.
    pub(super) fn abort(&self) {
        let _ = self.stream.lock().socket().and_then(|socket| socket.set_linger(Some(Duration::ZERO)));
    }
}

pub(super) struct Socket(pub Arc<Client>);

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        match &mut *self.0.stream.lock() {
            // Hyper listens for a close during a request. The connection's supervisor decides when that is worth it.
            Stream::Unwatched(_) if self.0.activity.is_busy() => {
                self.0.read_put_off.store(true, Relaxed);
                Poll::Pending
            }
            stream => stream.poll_read(cx, buf),
        }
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
        self.0.poll_send(cx, |socket| socket.send_vectored_with_flags(bufs, flags))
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
            Pin::new(self.0.stream.lock().watched()?).poll_shutdown(cx)
        } else {
            Poll::Ready(Ok(()))
        }
    }
}
