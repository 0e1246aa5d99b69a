//! The stream as hyper's HTTP/1 server sees it, with what hyper has no setting for:
//!
//! - an account of its buffers;
//! - separate timeouts for an idle connection, a head and a blocked write;
//! - no error response of hyper's own, whose empty body Flink's client takes for success;
//! - a target with a raw `<`, `>` or `"`, which Flink's client sends and hyper refuses.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::client::Client;
use super::listen::UNSENT_IN_KERNEL;
use crate::net::timer::Timer;
use crate::service::failure::ClientError;

/// Hyper's read buffer starts at this size. It grows for a large head or body, and then stays.
const FIRST_BUFFER: usize = 8 * 1024;

/// Where a connection is in its current request. Only its own task touches this.
pub(super) struct Exchange {
    client: Arc<Client>,
    /// From a request's head until its response is all written.
    is_open: AtomicBool,
    /// Until hyper has taken the last of the response.
    is_responding: AtomicBool,
    pub is_body_unread: AtomicBool,
    pub needs_lingering: AtomicBool,
}

impl Exchange {
    pub fn new(client: Arc<Client>) -> Self {
        let [is_open, is_responding, is_body_unread, needs_lingering] = Default::default();
        Self {
            client,
            is_open,
            is_responding,
            is_body_unread,
            needs_lingering,
        }
    }

    pub fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    pub fn begin(&self) {
        self.client.set_busy(true);
        self.client.is_owed_a_response.store(false, Relaxed);
        self.is_open.store(true, Relaxed);
        self.is_responding.store(true, Relaxed);
    }

    pub fn end(&self) {
        self.is_responding.store(false, Relaxed);
        self.note_progress();
    }

    /// A client may be evicted by how long it has taken nothing, but not before it has a mutating request's response.
    fn note_progress(&self) {
        if !self.is_responding.load(Relaxed) && !self.client.is_owed_a_response.load(Relaxed) {
            self.client.set_busy(false);
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Timeouts {
    pub head: Duration,
    pub idle: Duration,
    pub stall: Duration,
}

/// How much of the next request's head has come.
#[derive(Clone, Copy, PartialEq)]
enum Head {
    FirstToCome,
    NextToCome,
    InLine,
    InHeaders,
}

pub(super) struct Http1Io<'a, I> {
    io: I,
    exchange: &'a Exchange,
    timeouts: Timeouts,
    timer: Timer,
    head: Head,
    head_length: usize,
    /// What the connection holds apart from hyper's read buffer.
    base_memory: usize,
    /// What escaping has pushed out of hyper's buffer.
    overflow: Bytes,
    bad_head: Option<ClientError>,
}

impl<'a, I> Http1Io<'a, I> {
    pub fn new(io: I, exchange: &'a Exchange, timeouts: Timeouts) -> Self {
        let (timer, overflow) = Default::default();
        Self {
            io,
            exchange,
            timeouts,
            timer,
            head: Head::FirstToCome,
            head_length: 0,
            base_memory: exchange.client.memory() - FIRST_BUFFER,
            overflow,
            bad_head: None,
        }
    }

    /// The stream, and the error to tell the client if hyper gave up on a head.
    pub fn finish(self) -> (I, Option<ClientError>) {
        (self.io, self.bad_head)
    }

    /// Follows the bytes of a head, and gives them back escaped if its request line needs that.
    ///
    /// Hyper may hold the start of a pipelined head, so what looks like a request line may be its rest. Only a read's
    /// first line is ever changed: that cannot be a body, whose length would then be wrong.
    fn follow_head(&mut self, bytes: &[u8]) -> Option<Vec<u8>> {
        self.head_length += bytes.len();
        // A stray line end after a request does not begin the next.
        if self.head == Head::InHeaders
            || self.head != Head::InLine && bytes.trim_ascii_start().is_empty()
        {
            return None;
        }
        if self.head == Head::NextToCome {
            self.timer.stop();
        }
        let (line, rest) = bytes.split_at(memchr::memchr(b'\n', bytes).unwrap_or(bytes.len()));
        let has_method = || {
            line.iter()
                .take_while(|byte| **byte != b' ')
                .all(u8::is_ascii_uppercase)
        };
        let is_request_line = self.head == Head::InLine || has_method();
        self.head = if is_request_line && rest.is_empty() {
            Head::InLine
        } else {
            Head::InHeaders
        };
        let is_refused = |byte: &u8| matches!(byte, b'<' | b'>' | b'"' | b'`');
        let escape = |byte: &u8| {
            if is_refused(byte) {
                format!("%{byte:02X}").into_bytes()
            } else {
                vec![*byte]
            }
        };
        // No early exit, so that the compiler can vectorise the loop.
        let needs_escaping = line
            .iter()
            .fold(false, |found, byte| found | is_refused(byte));
        (is_request_line && needs_escaping).then(|| {
            line.iter()
                .flat_map(escape)
                .chain(rest.iter().copied())
                .collect()
        })
    }

    fn time_write<T>(
        &mut self,
        cx: &mut Context<'_>,
        written: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let (stall, mut left) = (self.timeouts.stall, self.timeouts.stall);
        while written.is_pending() {
            ready!(self.timer.poll_expired(cx, left));
            self.timer.stop();
            left = stall - self.exchange.client.stalled_for(stall);
            if left.is_zero() {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
        }
        self.timer.stop();
        written
    }
}

impl<I: AsyncRead + Unpin> AsyncRead for Http1Io<'_, I> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (this, start) = (self.get_mut(), buf.filled().len());
        let (client, memory) = (
            &this.exchange.client,
            this.base_memory + this.head_length + buf.capacity(),
        );
        if memory > client.memory() && !client.set_memory(memory) && !this.exchange.is_open() {
            this.bad_head = (this.head_length > 0).then_some(ClientError::NoMemoryForHead);
            return Poll::Ready(Ok(()));
        }
        if this.overflow.is_empty() {
            let read = Pin::new(&mut this.io).poll_read(cx, buf)?;
            if this.exchange.is_open() {
                return read.map(Ok);
            }
            if read.is_pending() {
                let limit = if this.head == Head::NextToCome {
                    this.timeouts.idle
                } else {
                    this.timeouts.head
                };
                ready!(this.timer.poll_expired(cx, limit));
                this.bad_head = matches!(this.head, Head::InLine | Head::InHeaders)
                    .then_some(ClientError::TooSlow);
                // To hyper, the end of the stream.
                return Poll::Ready(Ok(()));
            }
            let Some(escaped) = this.follow_head(&buf.filled()[start..]) else {
                return Poll::Ready(Ok(()));
            };
            this.overflow = escaped.into();
            buf.set_filled(start);
        }
        buf.put_slice(
            &this
                .overflow
                .split_to(this.overflow.len().min(buf.remaining())),
        );
        Poll::Ready(Ok(()))
    }
}

impl<I: AsyncWrite + Unpin> AsyncWrite for Http1Io<'_, I> {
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
        if !self.exchange.is_open() {
            self.bad_head.get_or_insert(ClientError::Malformed);
            return Poll::Ready(Ok(bufs.iter().map(|buf| buf.len()).sum()));
        }
        if std::mem::replace(&mut self.head, Head::NextToCome) != Head::NextToCome {
            self.timer.stop();
            self.head_length = 0;
        }
        let written = Pin::new(&mut self.io).poll_write_vectored(cx, bufs);
        // The kernel goes on holding part of a large response for a client that does not read it.
        if let Poll::Ready(Ok(count @ FIRST_BUFFER..)) = written {
            let client = &self.exchange.client;
            client.set_memory(
                client
                    .memory()
                    .max(self.base_memory + count.min(UNSENT_IN_KERNEL)),
            );
            self.exchange.note_progress();
        }
        self.time_write(cx, written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.exchange.is_open() {
            let flushed = Pin::new(&mut self.io).poll_flush(cx);
            ready!(self.time_write(cx, flushed))?;
            let Exchange {
                client,
                is_open,
                is_responding,
                ..
            } = self.exchange;
            is_open.store(is_responding.load(Relaxed), Relaxed);
            if !is_open.load(Relaxed) && client.is_owed_a_response.load(Relaxed) {
                client.set_busy(false);
            }
        }
        Poll::Ready(Ok(()))
    }

    /// The connection may have more to say after hyper is done with it.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
    use tokio::time::{Instant, sleep};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn connect(exchange: &Exchange) -> (DuplexStream, Http1Io<'_, DuplexStream>) {
        let (client, server) = duplex(64);
        (
            client,
            Http1Io::new(
                server,
                exchange,
                Timeouts {
                    head: 10 * SECOND,
                    idle: 75 * SECOND,
                    stall: 60 * SECOND,
                },
            ),
        )
    }

    async fn respond(io: &mut Http1Io<'_, DuplexStream>) {
        io.exchange.begin();
        io.exchange.end();
        io.write_all(b"response").await.unwrap();
        io.flush().await.unwrap();
    }

    /// How long it takes until the stream ends, and the error for the client.
    async fn ending(mut io: Http1Io<'_, DuplexStream>) -> (u64, Option<ClientError>) {
        let began = Instant::now();
        io.read_to_end(&mut Vec::new()).await.unwrap();
        (began.elapsed().as_secs(), io.finish().1)
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_client_gets_the_head_timeout_and_an_idle_one_the_idle_timeout() {
        let exchange = Exchange::new(crate::server::test_client(1));
        let (_client, io) = connect(&exchange);
        assert_eq!(ending(io).await, (10, None));

        let (mut client, mut io) = connect(&exchange);
        respond(&mut io).await;
        client.write_all(b"\r\n").await.unwrap();
        assert_eq!(ending(io).await, (75, None));
    }

    #[tokio::test(start_paused = true)]
    async fn a_head_is_timed_from_its_first_byte_however_it_trickles() {
        let exchange = Exchange::new(crate::server::test_client(1));
        let (mut client, mut io) = connect(&exchange);
        respond(&mut io).await;
        tokio::spawn(async move {
            sleep(30 * SECOND).await;
            while client.write_all(b"x").await.is_ok() {
                sleep(3 * SECOND).await;
            }
        });
        assert_eq!(ending(io).await, (40, Some(ClientError::TooSlow)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_fails_only_after_a_whole_stall_timeout_without_progress() {
        let exchange = Exchange::new(crate::server::test_client(1));
        let ((mut client, mut io), began) = (connect(&exchange), Instant::now());
        exchange.begin();
        let reading = async {
            sleep(50 * SECOND).await;
            client.read_exact(&mut [0; 64]).await
        };
        let (written, _) = tokio::join!(io.write_all(&[0; 1000]), reading);
        assert_eq!(
            (written.unwrap_err().kind(), began.elapsed().as_secs()),
            (io::ErrorKind::TimedOut, 110)
        );
    }

    #[tokio::test]
    async fn a_client_is_not_evicted_until_it_has_been_sent_a_mutating_requests_response() {
        let exchange = Exchange::new(crate::server::test_client(1));
        let (_client, mut io) = connect(&exchange);
        exchange.begin();
        exchange.client.owe_a_response();
        exchange.end();
        assert_eq!(exchange.client.idle_since(), None);
        io.flush().await.unwrap();
        assert!(exchange.client.idle_since().is_some());
    }

    #[tokio::test]
    async fn the_rest_of_a_pipelined_request_is_not_escaped() {
        for rest in ["\r\nGET /\"", "\n{\"a\": 1}", "if-match: \"a\"\r\n\r\n"] {
            let exchange = Exchange::new(crate::server::test_client(1));
            let ((mut client, mut io), mut read) = (connect(&exchange), [0; 64]);
            respond(&mut io).await;
            client.write_all(rest.as_bytes()).await.unwrap();
            let count = io.read(&mut read).await.unwrap();
            assert_eq!(&read[..count], rest.as_bytes());
        }
    }

    #[tokio::test]
    async fn only_the_request_line_is_escaped_wherever_the_reads_are_cut() {
        for size in 1..40 {
            let exchange = Exchange::new(crate::server::test_client(1));
            let (mut client, mut io) = connect(&exchange);
            client
                .write_all(b"GET /?a->\"b\" HTTP/1.1\r\nx: <\r\n\r\n\"<\"")
                .await
                .unwrap();
            drop(client);
            let (mut read, mut piece) = (Vec::new(), vec![0; size]);
            while let count @ 1.. = io.read(&mut piece).await.unwrap() {
                read.extend_from_slice(&piece[..count]);
            }
            assert_eq!(read, b"GET /?a-%3E%22b%22 HTTP/1.1\r\nx: <\r\n\r\n\"<\"");
        }
    }
}
