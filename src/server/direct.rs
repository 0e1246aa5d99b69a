//! Answers that are written past hyper: refusals that it would word wrongly, and bodies that it would copy.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use http::header::{CONNECTION, CONTENT_LENGTH};
use http::response;
use http_body_util::BodyExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, Interest};
use tokio::time::{sleep, timeout};

use super::client::Socket;
use super::respond::CLOSE;
use super::{Client, Server};
use crate::body::{ClientFault, Unread};

/// Clients beyond the limit, and farewells, get this long.
pub(super) const BRIEFLY: Duration = Duration::from_secs(1);

/// The status line and headers, and then `body`.
fn encode(head: &response::Parts, body: &[u8]) -> Vec<u8> {
    let status =
        format!("HTTP/1.1 {} {}\r\n", head.status.as_u16(), head.status.canonical_reason().unwrap_or_default());
    let fields =
        head.headers.iter().flat_map(|(name, value)| [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"]);
    [status.as_bytes()].into_iter().chain(fields).chain([b"\r\n", body]).collect::<Vec<_>>().concat()
}

/// Gives whether the connection stays open. `stall` is how long the client may take nothing.
pub(super) async fn splice(
    client: &Arc<Client>,
    answer: Box<(response::Parts, Unread)>,
    pipelined: bool,
    stall: Duration,
) -> io::Result<bool> {
    let (mut head, mut body) = *answer;
    if pipelined {
        head.headers.insert(CONNECTION, CLOSE);
        client.may_be_sending.store(true, Relaxed);
    }
    timeout(stall, Socket(client.clone()).write_all(&encode(&head, &body.start))).await??;
    while body.left > 0 {
        let filled = body
            .socket
            .async_io(Interest::READABLE, || body.pipe.fill(&body.socket, body.left.try_into().unwrap_or(usize::MAX)));
        let gone = poll_fn(|cx| if client.poll_has_left(cx) { Poll::Ready(()) } else { Poll::Pending });
        let mut in_pipe = tokio::select! {
            biased;
            filled = timeout(body.silence, filled) => filled??,
            () = gone => 0,
        };
        if in_pipe == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        body.left -= in_pipe as u64;
        while in_pipe > 0 {
            in_pipe -=
                timeout(stall, poll_fn(|cx| client.poll_send(cx, |socket| body.pipe.drain(socket, in_pipe)))).await??;
        }
    }
    (body.give_back)(body.socket);
    Ok(!head.headers.contains_key(CONNECTION))
}

pub(super) async fn turn_away<S>(
    server: &Server<S>,
    mut io: impl AsyncRead + AsyncWrite + Unpin,
    client: &Client,
    fault: ClientFault,
) {
    let (mut head, body) = (server.refuse)(fault).into_parts();
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    head.headers.extend([(CONNECTION, CLOSE), (CONTENT_LENGTH, body.len().into())]);
    client.may_be_sending.store(true, Relaxed);
    let farewell = async {
        io.write_all(&encode(&head, &body)).await?;
        linger(server, &mut io).await
    };
    let _ = timeout(BRIEFLY, farewell).await;
}

/// Closing with unread data sends a reset, which can destroy an answer that the client has not read yet.
pub(super) async fn linger<S>(server: &Server<S>, io: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<()> {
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
