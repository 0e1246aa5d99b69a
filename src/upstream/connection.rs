//! One HTTP/1.1 connection to a cluster.
//!
//! It has no task of its own: whoever holds it drives it. That saves two task switches for each
//! request, and dropping it closes the socket at once, which makes the pool's cap exact.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::ThreadId;
use std::time::Instant;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::task::AtomicWaker;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::replicas::Replica;
use super::socket::{Meter, Socket, this_thread};
use crate::body::Body;

pub(super) type Transport = Either<Socket, Box<TlsStream<Socket>>>;

/// Large enough that a log costs few system calls, small enough to stay in the CPU's cache.
const READ_BUFFER: usize = 256 * 1024;

pub(super) struct Connection {
    sender: http1::SendRequest<Body>,
    /// `None` once the connection has ended.
    driver: Option<Driver>,
    signal: Arc<Signal>,
    waker: Waker,
    pub meter: Arc<Meter>,
    pub replica: Arc<Replica>,
    pub born: Instant,
    pub idle_since: Instant,
    pub home: ThreadId,
    /// It has carried a call before, so the cluster may have closed it since.
    pub reused: bool,
    /// A call was begun and its answer not read to the end.
    busy: bool,
}

/// Notes that the connection has work, and wakes its holder only if that is waiting.
#[derive(Default)]
struct Signal {
    raised: AtomicBool,
    holder: AtomicWaker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.raised.swap(true, SeqCst) {
            self.holder.wake();
        }
    }
}

type Driver = http1::Connection<TokioIo<Transport>, Body>;

/// HTTP/1.1 has no handshake on the wire, so this is ready at once.
async fn handshake(transport: Transport) -> hyper::Result<(http1::SendRequest<Body>, Driver)> {
    http1::Builder::new().max_buf_size(READ_BUFFER).writev(false).handshake(TokioIo::new(transport)).await
}

impl Connection {
    pub async fn over(transport: Transport, meter: Arc<Meter>, replica: Arc<Replica>) -> hyper::Result<Box<Self>> {
        let (sender, driver) = handshake(transport).await?;
        let signal = Arc::<Signal>::default();
        let now = Instant::now();
        Ok(Box::new(Self {
            sender,
            driver: Some(driver),
            waker: signal.clone().into(),
            signal,
            meter,
            replica,
            born: now,
            idle_since: now,
            home: this_thread(),
            reused: false,
            busy: false,
        }))
    }

    /// The future makes progress only inside `drive`.
    pub fn send(&mut self, request: Request<Body>) -> impl Future<Output = hyper::Result<Response<Incoming>>> + use<> {
        self.busy = true;
        self.home = this_thread();
        self.meter.written.store(0, Relaxed);
        self.sender.send_request(request)
    }

    /// Runs the connection until `wanted`, which reads from its answer, is ready.
    pub fn drive<T>(&mut self, cx: &mut Context<'_>, mut wanted: impl FnMut(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
        // `wanted` changes only when the connection runs, so it needs no waker.
        let mut silent = Context::from_waker(Waker::noop());
        for _ in 0..4 {
            self.run();
            if let Poll::Ready(value) = wanted(&mut silent) {
                return Poll::Ready(value);
            }
            self.signal.holder.register(cx.waker());
            if !self.signal.raised.load(SeqCst) {
                return Poll::Pending;
            }
            self.signal.holder.take();
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn run(&mut self) {
        self.signal.raised.store(false, SeqCst);
        let mut cx = Context::from_waker(&self.waker);
        // An error reaches the call in progress through its answer.
        if self.driver.as_mut().is_some_and(|driver| Pin::new(driver).poll(&mut cx).is_ready()) {
            self.driver = None;
        }
    }

    /// The answer was read to its end.
    pub fn finish(&mut self) {
        self.busy = false;
        self.reused = true;
        self.signal.holder.take();
        if self.was_disturbed() || !self.sender.is_ready() {
            self.run();
        }
    }

    pub fn can_detach(&self) -> bool {
        self.driver.is_some() && self.replica.origin.tls.is_none()
    }

    /// Takes the socket from hyper, with what hyper has read of it but not passed on.
    pub fn detach(&mut self) -> Option<(TcpStream, Bytes)> {
        let parts = self.driver.take()?.into_parts();
        let Either::Left(socket) = parts.io.into_inner() else { return None };
        Some((socket.into_stream()?, parts.read_buf))
    }

    /// Takes the socket back, once the answer has been read from it to its end.
    pub fn attach(&mut self, stream: TcpStream) {
        if let Some(Ok((sender, driver))) =
            handshake(Either::Left(Socket::new(stream, self.meter.clone()))).now_or_never()
        {
            (self.sender, self.driver) = (sender, Some(driver));
            self.finish();
        }
    }

    /// While no call is under way, this means that the cluster closed it or sent something unasked.
    pub fn was_disturbed(&self) -> bool {
        self.signal.raised.load(SeqCst)
    }

    pub fn is_reusable(&self) -> bool {
        !self.busy && self.driver.is_some() && !self.was_disturbed() && self.sender.is_ready()
    }
}
