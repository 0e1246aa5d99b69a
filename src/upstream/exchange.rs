//! Sends one request on one connection, and waits for the head of its answer.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, StatusCode};
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::timeout;

use super::connection::Connection;
use super::failure::{BROKE, explain_io};
use super::{Call, Failure, MaybeSent, NotSent};
use crate::body::{Body, ClientFault, Cut};
use crate::http1::{AnswerHead, Malformed};

/// Most of Flink's answers come whole in a first read of this size.
const FIRST_READ: usize = 8 * 1024;

/// The head, and as much of the body as came with it.
pub(super) type Answer = (AnswerHead, Bytes);

/// A streaming body is used up.
pub(super) async fn start(connection: &mut Connection, call: &mut Call<'_>) -> Result<Answer, Failure> {
    connection.begin_call().map_err(|_| NotSent::Unreachable(BROKE))?;
    call.sent.store(true, Relaxed);
    let Body::Whole(body) = &call.body else {
        return Box::pin(upload(connection, call)).await;
    };
    let (limit, to_head) = (call.answer_timeout(), call.head.is_head);
    let request = call.head.for_host(&connection.replica.host_header, body);
    let is_plain = connection.plain_socket().is_some();
    let exchange = async {
        let transport = &mut connection.transport;
        let written = match transport.write(request).await {
            Ok(written) => written,
            // With TLS, an error may come after some of it has left.
            Err(error) if is_plain => return Err(NotSent::Unreachable(explain_io(&error)).into()),
            Err(error) => return Err(MaybeSent::from(error).into()),
        };
        transport.write_all(&request[written..]).await.map_err(MaybeSent::from)?;
        transport.flush().await.map_err(MaybeSent::from)?;
        Ok(read_head(transport, to_head, call.keeps).await?)
    };
    timeout(limit, exchange).await.map_err(MaybeSent::from)?
}

async fn read_head(
    transport: &mut (impl AsyncRead + Unpin),
    to_head: bool,
    keeps: fn(&HeaderName) -> bool,
) -> Result<Answer, MaybeSent> {
    let mut buffer = Vec::new();
    loop {
        // Through the stack, so that a call that waits holds no buffer, and then one of just the right size.
        let read = poll_fn(|cx| {
            let mut space = [MaybeUninit::uninit(); FIRST_READ];
            let mut space = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut *transport).poll_read(cx, &mut space))?;
            buffer.extend_from_slice(space.filled());
            Poll::Ready(io::Result::Ok(space.filled().len()))
        });
        if read.await? == 0 {
            return Err(MaybeSent::Broken(BROKE));
        }
        let mut bytes = Bytes::from(buffer);
        while let Some(head) = AnswerHead::take(&mut bytes, to_head, keeps)? {
            match head.status {
                StatusCode::SWITCHING_PROTOCOLS => return Err(Malformed.into()),
                interim if interim.is_informational() => {}
                _ => return Ok((head, bytes)),
            }
        }
        buffer = bytes.into();
    }
}

/// Listens while it sends, because Flink may refuse a body before it has read it.
async fn upload(connection: &mut Connection, call: &mut Call<'_>) -> Result<Answer, Failure> {
    const LAST_WORDS: Duration = Duration::from_secs(1);
    let (mut from, mut to) = tokio::io::split(&mut connection.transport);
    let (silence, limit, is_chunked) = (call.limits.read_timeout.0, call.answer_timeout(), call.head.is_chunked);
    let mut answer = pin!(read_head(&mut from, call.head.is_head, call.keeps));
    let sending = async {
        write(&mut to, call.head.for_host(&connection.replica.host_header, b""), silence).await?;
        while !call.body.is_end_stream()
            && let Some(frame) = call.body.frame().await
        {
            let data = match frame {
                Ok(frame) => frame.into_data().unwrap_or_default(),
                Err(Cut::ByClient(fault)) => return Err(fault.into()),
                Err(Cut::ByCluster) => return Err(ClientFault::Malformed.into()),
            };
            if is_chunked && !data.is_empty() {
                write(&mut to, &[format!("{:x}\r\n", data.len()).as_bytes(), &data, b"\r\n"].concat(), silence).await?;
            } else {
                write(&mut to, &data, silence).await?;
            }
        }
        Ok::<_, Failure>(write(&mut to, if is_chunked { b"0\r\n\r\n" } else { b"" }, silence).await?)
    };
    let sent = tokio::select! {
        biased;
        sent = sending => sent,
        early = &mut answer => {
            let (head, start) = early?;
            return Ok((AnswerHead { stays_open: false, ..head }, start));
        }
    };
    match sent {
        Ok(()) => Ok(timeout(limit, answer).await.map_err(MaybeSent::from)??),
        // It may have said why before it closed.
        Err(broken @ Failure::MaybeSent(MaybeSent::Broken(_))) => {
            let (head, start) = timeout(LAST_WORDS, answer).await.map_err(|_| broken)??;
            Ok((AnswerHead { stays_open: false, ..head }, start))
        }
        Err(failure) => Err(failure),
    }
}

async fn write(to: &mut (impl AsyncWrite + Unpin), mut bytes: &[u8], silence: Duration) -> Result<(), MaybeSent> {
    while !bytes.is_empty() {
        if timeout(silence, to.write_buf(&mut bytes)).await?? == 0 {
            return Err(MaybeSent::Broken(BROKE));
        }
    }
    Ok(timeout(silence, to.flush()).await??)
}
