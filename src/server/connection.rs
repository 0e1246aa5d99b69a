//! One client connection, from the handshake to the close.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, ready};
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use super::accept::Admission;
use super::client::Socket;
use super::direct::{self, BRIEFLY, linger, turn_away};
use super::respond::{Handover, respond};
use super::watchdog::{InFlight, Waiting, Watchdog, Watched};
use super::{Client, Handler, Server};
use crate::body::ClientFault;
use crate::config::Scheme;
use crate::telemetry::Occasional;
use crate::tls::{self, Holder};

const LARGEST_HEAD: usize = 64 * 1024;
/// How long a refused upload is read and thrown away, so that the refusal is not lost to a reset.
const LINGER: Duration = Duration::from_secs(30);

pub(super) async fn serve<S: Handler>(admission: Admission<S>, client: Arc<Client>) {
    let server = &admission.server;
    // The rare paths are boxed, to keep every connection's task small.
    match (client.scheme, admission.over_limit) {
        (Scheme::Http, false) => serve_http1(server, Socket(client.clone()), client).await,
        (Scheme::Http, true) => {
            Box::pin(turn_away(server, Socket(client.clone()), &client, ClientFault::OneTooMany)).await
        }
        (Scheme::Https, over_limit) => Box::pin(serve_tls(server, client, over_limit)).await,
    }
}

async fn serve_tls<S: Handler>(server: &Arc<Server<S>>, client: Arc<Client>, over_limit: bool) {
    const TLS_HANDSHAKE: u8 = 0x16;
    static WARNING: Occasional = Occasional::new();
    let handshake = async {
        if client.first_byte().await? != TLS_HANDSHAKE {
            turn_away(server, Socket(client.clone()), &client, ClientFault::PlainOnTlsPort).await;
            return None;
        }
        let accepted = TlsAcceptor::from(server.tls.load_full()?).accept(Socket(client.clone())).await;
        let cause = accepted.as_ref().err().and_then(tls::explain_client_failure);
        if let Some(cause) = cause.filter(|_| WARNING.is_due()) {
            warn!(peer = %client.peer, "a client's TLS handshake failed: {cause}");
        }
        accepted.ok()
    };
    let limit = if over_limit { BRIEFLY } else { server.limits.head_timeout.0 };
    let stream = tokio::select! {
        Ok(Some(stream)) = Box::pin(timeout(limit, handshake)) => stream,
        else => return,
    };
    let session = stream.get_ref().1;
    if let Some([certificate, ..]) = session.peer_certificates() {
        client.certificate.get_or_init(|| Holder::of(certificate));
    }
    match (session.alpn_protocol() == Some(b"h2"), over_limit) {
        (false, false) => serve_http1(server, Box::new(stream), client).await,
        (false, true) => turn_away(server, stream, &client, ClientFault::OneTooMany).await,
        (true, false) => Box::pin(serve_http2(server, stream, client)).await,
        (true, true) => {}
    }
}

async fn serve_http1<S: Handler>(
    server: &Arc<Server<S>>,
    mut io: impl AsyncRead + AsyncWrite + Unpin,
    client: Arc<Client>,
) {
    let handover = Handover::default();
    let (end, muted) = loop {
        let watched = TokioIo::new(Watched { io, client: client.clone(), http1: true, muted: false });
        let service =
            service_fn(|request| respond(&**server, request, InFlight::begin(client.clone()), Some(&handover)));
        let mut connection = http1::Builder::new()
            .max_buf_size(2 * LARGEST_HEAD)
            .max_header_size(LARGEST_HEAD)
            .serve_connection(watched, service);
        // Hyper must first have written all of the answers before.
        let handed_over = || client.can_splice() && handover.lock().is_some() && !client.activity.write_blocked();
        let end =
            supervise(server, &client, Pin::new(&mut connection), http1::Connection::graceful_shutdown, handed_over)
                .await;

        let http1::Parts { io: watched, read_buf, .. } = connection.into_parts();
        let watched = watched.into_inner();
        io = watched.io;
        let Some(answer) = handover.lock().take().filter(|_| matches!(end, End::HandedOver)) else {
            break (end, watched.muted);
        };
        // A new hyper connection would not know of a request that the old one has begun to read.
        let pipelined = !read_buf.is_empty();
        match Box::pin(direct::splice(&client, answer, pipelined, server.limits.stall_timeout.0)).await {
            Ok(true) => {}
            Ok(false) => break (End::Closed(Ok(())), false),
            Err(_) => return client.abort(),
        }
    };
    let fault = match end {
        End::Closed(Ok(())) => None,
        End::Closed(Err(error)) if muted && error.is_parse_too_large() => Some(ClientFault::HeadTooLarge),
        End::Closed(Err(_)) if muted => Some(ClientFault::Malformed),
        End::TooSlow(Waiting::ForHead) if client.activity.head_begun() => Some(ClientFault::TooSlow),
        End::TooSlow(Waiting::ForHead | Waiting::ForNextRequest) => None,
        _ => return client.abort(),
    };
    if client.has_sent_more() {
        client.may_be_sending.store(true, Relaxed);
    }
    if let Some(fault) = fault {
        Box::pin(turn_away(server, io, &client, fault)).await;
    } else if client.may_be_sending.load(Relaxed) {
        let _ = Box::pin(timeout(LINGER, linger(server, &mut io))).await;
    } else if client.scheme == Scheme::Https {
        let _ = Box::pin(timeout(BRIEFLY, io.shutdown())).await;
    }
}

async fn serve_http2<S: Handler>(
    server: &Arc<Server<S>>,
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    client: Arc<Client>,
) {
    let io = TokioIo::new(Watched { io, client: client.clone(), http1: false, muted: false });
    let service = service_fn(|request| {
        let (server, in_flight) = (server.clone(), InFlight::begin(client.clone()));
        async move { respond(&server, request, in_flight, None).await }
    });
    let mut builder = http2::Builder::new(TokioExecutor::new());
    let connection =
        builder.max_concurrent_streams(100).max_header_list_size(LARGEST_HEAD as u32).serve_connection(io, service);
    supervise(server, &client, pin!(connection), http2::Connection::graceful_shutdown, || false).await;
}

enum End<T> {
    /// With hyper's result.
    Closed(T),
    TooSlow(Waiting),
    /// The handler has an answer to be spliced.
    HandedOver,
}

async fn supervise<S, C: Future>(
    server: &Server<S>,
    client: &Client,
    mut connection: Pin<&mut C>,
    wind_down: fn(Pin<&mut C>),
    handed_over: impl Fn() -> bool,
) -> End<C::Output> {
    let timer = pin!(sleep(server.limits.head_timeout.0));
    let mut watchdog = Watchdog::new(timer, &server.limits);
    let mut drain = pin!(server.drain.begun());
    let (mut listening, mut draining) = (false, false);
    poll_fn(|cx| {
        loop {
            if let Poll::Ready(end) = connection.as_mut().poll(cx) {
                return Poll::Ready(End::Closed(end));
            }
            if handed_over() {
                return Poll::Ready(End::HandedOver);
            }
            // Asking once is enough to be woken; after that the flag is cheaper than the lock.
            let begun = if std::mem::replace(&mut listening, true) {
                server.drain.has_begun()
            } else {
                drain.as_mut().poll(cx).is_ready()
            };
            if begun && !std::mem::replace(&mut draining, true) {
                wind_down(connection.as_mut());
            } else if client.activity.is_briefly_busy() || !client.watch() {
                match ready!(watchdog.poll(cx, &client.activity)) {
                    Waiting::Unwatched => client.activity.brief.store(false, Relaxed),
                    waiting => return Poll::Ready(End::TooSlow(waiting)),
                }
            }
        }
    })
    .await
}
