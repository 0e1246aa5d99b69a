//! One HTTP/1 connection, from its first request to a close that loses no response.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use http::header::{CONNECTION, CONTENT_ENCODING, EXPECT};
use http::{HeaderValue, Method};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::client::Client;
use super::http1_io::{Exchange, Http1Io, Timeouts};
use super::rarely::rarely;
use super::request_body::RequestBody;
use super::service::{GRACE, LARGEST_HEAD, Server};
use crate::config::Scheme;
use crate::net::http1::lists;
use crate::service::body::{Body, Ending, Response};
use crate::service::failure::ClientError;

/// How long a refused upload is read and thrown away, so that the refusal is not lost to a reset.
const LINGER: Duration = Duration::from_secs(30);

pub(super) async fn serve(
    server: &Server,
    io: impl AsyncRead + AsyncWrite + Unpin,
    client: &Arc<Client>,
) {
    let exchange = Arc::new(Exchange::new(client.clone()));
    let (idle, stall) = (server.limits.idle_timeout.0, server.limits.stall_timeout.0);
    let io = Http1Io::new(
        io,
        &exchange,
        Timeouts {
            head: server.limits.head_timeout.0,
            idle,
            stall,
        },
    );
    let service = service_fn(|request| {
        // At once, since hyper reads on into the body before it polls the future.
        exchange.begin();
        respond(server, request, client, &exchange)
    });
    let mut connection = Builder::new()
        // `Socket::closed` notices a client's leaving, at less cost than hyper would.
        .half_close(true)
        // Bodies are written from where they are, which splicing relies on.
        .writev(true)
        .max_buf_size(2 * LARGEST_HEAD)
        .max_header_size(LARGEST_HEAD)
        .serve_connection(TokioIo::new(io), service);

    let (mut drain, mut closed) = (
        pin!(rarely(client.drain.notified())),
        pin!(rarely(abandoned(client))),
    );
    // However it ends, a response that was begun must not look complete.
    let reset = scopeguard::guard((), |()| {
        if exchange.is_open() {
            client.socket.abort();
        }
    });
    let mut is_draining = false;
    let outcome = loop {
        tokio::select! {
            biased;
            outcome = &mut connection => break outcome,
            () = &mut drain, if !is_draining => is_draining = true,
            () = &mut closed => return,
        }
        Pin::new(&mut connection).graceful_shutdown();
    };

    scopeguard::ScopeGuard::into_inner(reset);

    let (mut io, bad_head) = connection.into_parts().io.into_inner().finish();
    match (bad_head, outcome) {
        (Some(_), Err(error)) if error.is_parse_too_large() => {
            Box::pin(send_refusal(
                &mut io,
                server.refuse(ClientError::HeadTooLarge, client),
            ))
            .await
        }
        (Some(error), _) => Box::pin(send_refusal(&mut io, server.refuse(error, client))).await,
        (None, Err(_)) => client.socket.abort(),
        (None, Ok(()))
            if exchange.needs_lingering.load(Relaxed) || client.socket.has_unread_bytes() =>
        {
            let drained = async {
                if !is_draining {
                    drain.await;
                }
                sleep(GRACE).await;
            };
            Box::pin(async {
                tokio::select! { _ = timeout(LINGER, linger(&mut io)) => {}, () = drained => {} }
            })
            .await
        }
        (None, Ok(())) if client.scheme == Scheme::Https => {
            drop(Box::pin(timeout(GRACE, io.shutdown())).await)
        }
        (None, Ok(())) => {}
    }
}

/// A client that has closed may only have stopped sending, so a quick response still reaches it, as does any to a
/// mutating request that was sent.
async fn abandoned(client: &Client) {
    client.socket.closed().await;
    loop {
        sleep(GRACE).await;
        if !client.is_owed_a_response.load(Relaxed) {
            return;
        }
    }
}

async fn respond(
    server: &Server,
    request: http::Request<Incoming>,
    client: &Arc<Client>,
    exchange: &Arc<Exchange>,
) -> Result<http::Response<Body>, Infallible> {
    client.takes_bulk.store(false, Relaxed);
    let is_get = request.method() == Method::GET;
    let is_last = request
        .headers()
        .get(CONNECTION)
        .is_some_and(|value| lists(value.as_bytes(), "close"));
    if !is_last {
        // It will have to wait for its next request anyway.
        let _ = client.socket.register();
    }
    let is_withheld = !request.body().is_end_stream() && request.headers().contains_key(EXPECT);
    let responding = server.call(
        request.map(|body| request_body(server, body, is_withheld, exchange)),
        client,
    );
    let mut response = responding.await;

    let is_body_unread = exchange.is_body_unread.load(Relaxed);
    if is_body_unread {
        response
            .headers_mut()
            .insert(CONNECTION, HeaderValue::from_static("close"));
    }
    // The response to a mutating request is worth a careful close, even if only a stray line end could follow.
    exchange
        .needs_lingering
        .store(is_body_unread || is_last && !is_get, Relaxed);
    if response.body().as_full().is_none() {
        client
            .takes_bulk
            .store(!response.headers().contains_key(CONTENT_ENCODING), Relaxed);
        let exchange = exchange.clone();
        return Ok(response.map(|body| body.on_end(move |_| exchange.end())));
    }
    if is_last {
        client.socket.cork();
    }
    exchange.end();
    Ok(response)
}

/// Hyper has already passed on a body that came with its head. Polling one that is withheld would ask the client for it.
fn request_body(
    server: &Server,
    mut body: Incoming,
    is_withheld: bool,
    exchange: &Arc<Exchange>,
) -> Body {
    let first = (!is_withheld && body.size_hint().lower() > 0)
        .then(|| body.frame().now_or_never())
        .flatten()
        .flatten();
    let first = first
        .and_then(|frame| frame.ok()?.into_data().ok())
        .unwrap_or_default();
    exchange
        .is_body_unread
        .store(!body.is_end_stream(), Relaxed);
    if body.is_end_stream() {
        return Body::full(first);
    }
    let (exchange, body) = (
        exchange.clone(),
        Body::stream(first, RequestBody::new(body, server.limits.stall_timeout.0)),
    );
    body.on_end(move |ending| {
        exchange
            .is_body_unread
            .store(ending != Ending::Complete, Relaxed)
    })
}

/// Responds to a request that hyper never passed on, and closes.
pub(super) async fn send_refusal(
    io: &mut (impl AsyncRead + AsyncWrite + Unpin),
    response: Response,
) {
    let body = response.body().as_full().cloned().unwrap_or_default();
    let mut bytes = format!(
        "HTTP/1.1 {}\r\nconnection: close\r\ncontent-length: {}\r\n",
        response.status(),
        body.len()
    );
    for (name, value) in response.headers() {
        bytes += &format!("{name}: {}\r\n", value.to_str().unwrap_or_default());
    }
    let sending = async {
        io.write_all(&[bytes.as_bytes(), b"\r\n", &body].concat())
            .await?;
        linger(io).await
    };
    let _ = timeout(GRACE, sending).await;
}

/// Closing with unread data sends a reset, which can destroy a response that the client has not read yet.
async fn linger(io: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> std::io::Result<u64> {
    io.shutdown().await?;
    // By then most clients have closed, and their sockets need never join the event loop.
    sleep(Duration::from_millis(5)).await;
    if io.read(&mut [0]).await? == 0 {
        return Ok(0);
    }
    tokio::io::copy(io, &mut tokio::io::sink()).await
}
