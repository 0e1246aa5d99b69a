//! One client connection, from the handshake to the close.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use super::accept::Admission;
use super::client::Socket;
use super::watchdog::{InFlight, Waiting, Watchdog, Watched};
use super::{Arrival, Client, Handler, Server, payload};
use crate::body::{self, Body, ClientFault};
use crate::config::Scheme;
use crate::telemetry::Occasional;
use crate::tls::{self, Holder};

const LARGEST_HEAD: usize = 64 * 1024;
/// How long a refused upload is read and thrown away, so that the refusal is not lost to a reset.
const LINGER: Duration = Duration::from_secs(30);
/// Clients beyond the limit, and farewells, get this long.
const BRIEFLY: Duration = Duration::from_secs(1);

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
    io: impl AsyncRead + AsyncWrite + Unpin,
    client: Arc<Client>,
) {
    let io = TokioIo::new(Watched { io, client: client.clone(), http1: true, muted: false });
    let service = service_fn(|request| respond(&**server, request, InFlight::begin(client.clone())));
    let mut connection = http1::Builder::new()
        .max_buf_size(2 * LARGEST_HEAD)
        .max_header_size(LARGEST_HEAD)
        .serve_connection(io, service);
    let end = supervise(server, &client, Pin::new(&mut connection), http1::Connection::graceful_shutdown).await;

    let Watched { mut io, muted, .. } = connection.into_parts().io.into_inner();
    let fault = match end {
        Ok(Ok(())) => None,
        Ok(Err(error)) if muted && error.is_parse_too_large() => Some(ClientFault::HeadTooLarge),
        Ok(Err(_)) if muted => Some(ClientFault::Malformed),
        Err(Waiting::ForHead) if client.activity.head_begun() => Some(ClientFault::TooSlow),
        Err(Waiting::ForHead | Waiting::ForNextRequest) => None,
        Ok(Err(_)) | Err(_) => return client.abort(),
    };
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
        async move { respond(&server, request, in_flight).await }
    });
    let mut builder = http2::Builder::new(TokioExecutor::new());
    let connection =
        builder.max_concurrent_streams(100).max_header_list_size(LARGEST_HEAD as u32).serve_connection(io, service);
    let _ = supervise(server, &client, pin!(connection), http2::Connection::graceful_shutdown).await;
}

/// Runs a connection to its end, or until the client has been too slow.
async fn supervise<S, C: Future>(
    server: &Server<S>,
    client: &Client,
    mut connection: Pin<&mut C>,
    wind_down: fn(Pin<&mut C>),
) -> Result<C::Output, Waiting> {
    let timer = pin!(sleep(server.limits.head_timeout.0));
    let mut watchdog = Watchdog::new(timer, &server.limits);
    let mut drain = pin!(server.drain.begun());
    let (mut listening, mut draining) = (false, false);
    poll_fn(|cx| {
        loop {
            if let Poll::Ready(end) = connection.as_mut().poll(cx) {
                return Poll::Ready(Ok(end));
            }
            // Asking once is enough to be woken; after that the flag is cheaper than the lock.
            let begun = if std::mem::replace(&mut listening, true) {
                server.drain.has_begun()
            } else {
                drain.as_mut().poll(cx).is_ready()
            };
            if !begun || std::mem::replace(&mut draining, true) {
                return watchdog.poll(cx, &client.activity).map(Err);
            }
            wind_down(connection.as_mut());
        }
    })
    .await
}

async fn respond<S: Handler>(
    server: &Server<S>,
    request: Request<Incoming>,
    in_flight: InFlight,
) -> Result<Response<Body>, Infallible> {
    let client = &in_flight.0;
    let (head, body) = request.into_parts();
    let http1 = head.version < Version::HTTP_2;
    let last =
        http1 && head.headers.get(CONNECTION).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"close"));

    let payload = payload::receive(body, client, server.limits.stall_timeout.0).await;
    let read_whole = matches!(payload, Ok(Body::Whole(_)));
    let mut response = match payload {
        Ok(payload) => {
            server
                .handler
                .clone()
                .call(Arrival { request: Request::from_parts(head, payload), client: client.clone() })
                .await?
        }
        Err(fault) => (server.refuse)(fault),
    };

    client.may_be_sending.store(http1 && !read_whole, Relaxed);
    if http1 && !read_whole && !response.status().is_success() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response.map(|body| match body {
        Body::Stream(stream) => body::guarded(stream, in_flight),
        whole => {
            in_flight.0.closing.store(last, Relaxed);
            whole
        }
    }))
}

/// Answers outside hyper, which either never saw the request or has given up on it.
async fn turn_away<S>(
    server: &Server<S>,
    mut io: impl AsyncRead + AsyncWrite + Unpin,
    client: &Client,
    fault: ClientFault,
) {
    let (head, body) = (server.refuse)(fault).into_parts();
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let mut text = format!("HTTP/1.1 {}\r\nconnection: close\r\ncontent-length: {}\r\n", head.status, body.len());
    for (name, value) in &head.headers {
        text += &format!("{name}: {}\r\n", value.to_str().unwrap_or_default());
    }
    client.may_be_sending.store(true, Relaxed);
    let farewell = async {
        io.write_all(&[text.as_bytes(), b"\r\n", &body].concat()).await?;
        linger(server, &mut io).await
    };
    let _ = timeout(BRIEFLY, farewell).await;
}

/// Closing with unread data sends a reset, which can destroy an answer that the client has not read yet.
async fn linger<S>(server: &Server<S>, io: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> std::io::Result<()> {
    io.shutdown().await?;
    let mut nowhere = tokio::io::sink();
    let draining = async {
        server.drain.begun().await;
        sleep(BRIEFLY).await;
    };
    tokio::select! {
        copied = tokio::io::copy(io, &mut nowhere) => copied.map(drop),
        () = draining => Ok(()),
    }
}
