//! Times slow and idle clients, with one timer for each connection and none for each request.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep};

use super::Client;
use crate::config::Clients;

/// How long a client's leaving may go unnoticed.
const BRIEF: Duration = Duration::from_millis(50);

/// What a connection is doing. Only its own thread touches this.
#[derive(Default)]
pub(super) struct Activity {
    in_flight: AtomicUsize,
    /// Requests begun and writes made.
    progress: AtomicU64,
    head_begun: AtomicBool,
    write_blocked: AtomicBool,
    /// A handler's answer is not yet all written.
    answering: AtomicBool,
    /// Its last request is a GET that has come whole, so its socket need not be watched for a moment.
    pub brief: AtomicBool,
}

impl Activity {
    fn advance(&self) {
        self.progress.store(self.progress.load(Relaxed) + 1, Relaxed);
    }

    pub fn is_busy(&self) -> bool {
        self.in_flight.load(Relaxed) > 0
    }

    pub fn is_briefly_busy(&self) -> bool {
        self.is_busy() && self.brief.load(Relaxed)
    }

    pub fn write_blocked(&self) -> bool {
        self.write_blocked.load(Relaxed)
    }

    pub fn head_begun(&self) -> bool {
        self.head_begun.load(Relaxed)
    }
}

/// Counts a request as in flight.
pub(super) struct InFlight(pub Arc<Client>);

impl InFlight {
    pub fn begin(client: Arc<Client>) -> Self {
        let activity = &client.activity;
        activity.in_flight.fetch_add(1, Relaxed);
        activity.head_begun.store(false, Relaxed);
        activity.answering.store(true, Relaxed);
        activity.advance();
        Self(client)
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.activity.in_flight.fetch_sub(1, Relaxed);
    }
}

/// The stream as hyper sees it, above TLS.
pub(super) struct Watched<I> {
    pub io: I,
    pub client: Arc<Client>,
    pub http1: bool,
    /// Hyper tried to answer a malformed request by itself.
    pub muted: bool,
}

impl<I: AsyncRead + Unpin> AsyncRead for Watched<I> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(cx, buf))?;
        let activity = &self.client.activity;
        // A stray line end after a request does not begin the next.
        if self.http1 && !activity.is_busy() && !buf.filled()[before..].iter().all(u8::is_ascii_whitespace) {
            activity.head_begun.store(true, Relaxed);
        }
        Poll::Ready(Ok(()))
    }
}

impl<I: AsyncWrite + Unpin> AsyncWrite for Watched<I> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // Hyper's own errors have an empty body, which Flink's client takes for success.
        if self.http1 && !self.client.activity.answering.load(Relaxed) {
            self.muted = true;
            return Poll::Ready(Ok(bufs.iter().map(|buf| buf.len()).sum()));
        }
        let wrote = Pin::new(&mut self.io).poll_write_vectored(cx, bufs);
        self.client.activity.write_blocked.store(wrote.is_pending(), Relaxed);
        if wrote.is_ready() {
            self.client.activity.advance();
        }
        wrote
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.io).poll_flush(cx);
        let activity = &self.client.activity;
        activity.write_blocked.store(flushed.is_pending(), Relaxed);
        if flushed.is_ready() && !activity.is_busy() {
            activity.answering.store(false, Relaxed);
        }
        flushed
    }

    /// An HTTP/1 connection may have more to say after hyper is done with it.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.http1 { Poll::Ready(Ok(())) } else { Pin::new(&mut self.io).poll_shutdown(cx) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Waiting {
    ForHead,
    ForNextRequest,
    ToWrite,
    /// The handler has timeouts of its own.
    ForHandler,
    /// For the handler, with nobody listening to the client.
    Unwatched,
}

pub(super) struct Watchdog<'a> {
    timer: Pin<&'a mut Sleep>,
    limits: &'a Clients,
    seen: (Waiting, u64),
    deadline: Option<Instant>,
    /// The timer knows whom to wake, and need not be polled until it fires.
    armed: bool,
}

impl<'a> Watchdog<'a> {
    /// The timer is already set for the first head.
    pub fn new(timer: Pin<&'a mut Sleep>, limits: &'a Clients) -> Self {
        Self { deadline: Some(timer.deadline()), timer, limits, seen: (Waiting::ForHead, 0), armed: false }
    }

    /// Call after each poll of the connection. Ready when the client has been too slow.
    pub fn poll(&mut self, cx: &mut Context<'_>, activity: &Activity) -> Poll<Waiting> {
        let progress = activity.progress.load(Relaxed);
        let (waiting, limit) = if activity.write_blocked.load(Relaxed) {
            (Waiting::ToWrite, Some(self.limits.stall_timeout.0))
        } else if activity.is_briefly_busy() {
            (Waiting::Unwatched, Some(BRIEF))
        } else if activity.is_busy() {
            (Waiting::ForHandler, None)
        } else if progress == 0 || activity.head_begun() {
            (Waiting::ForHead, Some(self.limits.head_timeout.0))
        } else {
            (Waiting::ForNextRequest, Some(self.limits.idle_timeout.0))
        };
        if self.seen != (waiting, progress) {
            self.seen = (waiting, progress);
            self.deadline = limit.map(|limit| Instant::now() + limit);
            // A later deadline is dealt with when the timer fires.
            if let Some(deadline) = self.deadline.filter(|deadline| *deadline < self.timer.deadline()) {
                self.timer.as_mut().reset(deadline);
                self.armed = false;
            }
        }
        if std::mem::replace(&mut self.armed, true) && !self.timer.is_elapsed() {
            return Poll::Pending;
        }
        loop {
            ready!(self.timer.as_mut().poll(cx));
            let now = Instant::now();
            match self.deadline {
                Some(deadline) if deadline <= now => return Poll::Ready(waiting),
                later => self.timer.as_mut().reset(later.unwrap_or(now + self.limits.idle_timeout.0)),
            }
        }
    }
}
