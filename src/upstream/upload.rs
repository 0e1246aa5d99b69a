//! Sends a request whose body streams from its client.

use std::pin::pin;
use std::time::Duration;

use http::Method;
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};
use tracing::debug;

use super::call::Call;
use super::read_head::{Start, read_head};
use crate::clusters::pool::{Checkout, Lease};
use crate::service::body::{Body, Request};
use crate::service::failure::{ClientError, Failure, MaybeSent};

/// Flink's client sends chunks of 8 KiB, and a write for each would double the CPU.
const BATCH: usize = 128 * 1024;
/// How long bytes wait for their batch to fill.
const BATCH_DELAY: Duration = Duration::from_millis(2);
/// An upload is slow once it has taken this long, and a second more for each MiB that it has sent.
const HEAD_START: Duration = Duration::from_secs(2);
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// How long a cluster that has stopped reading has to say why.
const TIME_TO_EXPLAIN: Duration = Duration::from_secs(1);

/// Listens while it sends, because Flink may refuse a body before it has read it.
pub(super) async fn upload(
    request: &mut Request,
    call: &Call,
    checkout: &mut Checkout,
) -> Result<Start, Failure> {
    let head = call.encode(request, &checkout.connection.replica, b"");
    let (mut from, to) = tokio::io::split(&mut checkout.connection.transport);
    let mut response = pin!(read_head(&mut from, request.method() == Method::HEAD));
    let writer = Writer { to, call };
    let sending = send(writer, &head, request.body_mut(), &mut checkout.lease);

    let mut early = tokio::select! {
        biased;
        sent = sending => match sent {
            Ok(()) => {
                let outcome = timeout(call.response_timeout(), response).await;
                return outcome.map_err(|_| call.timed_out())?;
            }
            Err(broken @ Failure::MaybeSent(MaybeSent::Broken(_))) => {
                timeout(TIME_TO_EXPLAIN, response).await.map_err(|_| broken)??
            }
            Err(failure) => return Err(failure),
        },
        early = &mut response => early?,
    };
    // The rest of the body would be taken for the next request.
    early.head.is_keep_alive = false;
    Ok(early)
}

/// A slow upload gives way to a caller who holds fewer connections. Flink does nothing with part of
/// a body.
async fn send(
    mut writer: Writer<'_, impl AsyncWrite + Unpin>,
    head: &[u8],
    body: &mut Body,
    lease: &mut Lease,
) -> Result<(), Failure> {
    let is_chunked = body.size_hint().exact().is_none();
    writer.write(head).await?;
    let mut batch = Vec::new();
    let mut batch_due = pin!(sleep(BATCH_DELAY));
    let mut slow_from = Instant::now() + HEAD_START;
    let mut next_check = pin!(sleep(CHECK_EVERY));
    loop {
        let frame = tokio::select! {
            biased;
            frame = body.frame() => frame.transpose()?,
            () = &mut batch_due, if !batch.is_empty() => {
                // Taken, so that an upload that pauses holds no buffer.
                writer.write(&std::mem::take(&mut batch)).await?;
                continue;
            }
            () = &mut next_check => {
                let now = Instant::now();
                if now >= slow_from && lease.is_wanted() {
                    debug!(cluster = %writer.call.cluster.spec.name, "a slow upload gives way");
                    return Err(ClientError::SlowUpload.into());
                }
                slow_from = slow_from.max(now);
                next_check.as_mut().reset(now + CHECK_EVERY);
                continue;
            }
        };
        let Some(frame) = frame else { break };
        let data = frame.into_data().unwrap_or_default();
        slow_from += Duration::from_secs_f64(data.len() as f64 / f64::from(1 << 20));

        if body.size_hint().exact() == Some(0) && !is_chunked {
            batch.extend_from_slice(&data);
            break;
        }
        if !is_chunked && batch.is_empty() && data.len() >= BATCH / 4 {
            // It is large enough as it is, which saves a copy.
            writer.write(&data).await?;
            continue;
        }
        let is_new_batch = batch.is_empty();
        append(&mut batch, &data, is_chunked);
        if batch.len() >= BATCH {
            writer.write(&batch).await?;
            batch.clear();
        } else if is_new_batch {
            batch_due.as_mut().reset(Instant::now() + BATCH_DELAY);
        }
    }
    if is_chunked {
        batch.extend_from_slice(b"0\r\n\r\n");
    }
    // A job must not start for a client that gave up while its bytes sat in a buffer.
    if writer.call.has_client_left() {
        return Err(ClientError::Left.into());
    }
    writer.write(&batch).await
}

fn append(batch: &mut Vec<u8>, data: &[u8], is_chunked: bool) {
    // An empty chunk would end the body.
    if is_chunked && !data.is_empty() {
        batch.extend_from_slice(format!("{:x}\r\n", data.len()).as_bytes());
        batch.extend_from_slice(data);
        batch.extend_from_slice(b"\r\n");
    } else {
        batch.extend_from_slice(data);
    }
}

struct Writer<'a, W> {
    to: W,
    call: &'a Call,
}

impl<W: AsyncWrite + Unpin> Writer<'_, W> {
    /// Fails if the cluster takes nothing for its read timeout.
    async fn write(&mut self, mut bytes: &[u8]) -> Result<(), Failure> {
        let silence = self.call.limits().read_timeout.0;
        let timed_out = |_| self.call.timed_out();
        while !bytes.is_empty() {
            let written = timeout(silence, self.to.write_buf(&mut bytes)).await;
            if written.map_err(timed_out)?? == 0 {
                return Err(MaybeSent::CUT_OFF.into());
            }
        }
        let flushed = timeout(silence, self.to.flush()).await;
        Ok(flushed.map_err(timed_out)??)
    }
}
