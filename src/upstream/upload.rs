//! Sends a request whose body streams from its client.

use std::pin::pin;
use std::time::Duration;

use http::Method;
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout};

use super::call::Call;
use super::read_head::{Start, read_head};
use crate::clusters::pool::Connection;
use crate::net::http1::ResponseHead;
use crate::net::timer::Timer;
use crate::service::body::Request;
use crate::service::failure::{ClientError, Failure, MaybeSent};

/// Flink's client sends chunks of 8 KiB, and a write for each would double the CPU.
const GATHERED: usize = 128 * 1024;
const GATHERED_FOR: Duration = Duration::from_millis(2);

/// When an upload counts as slow: after 2 s, and a second more for each MiB that it has sent.
struct Schedule {
    due: Instant,
    check: Timer,
}

impl Schedule {
    fn new() -> Self {
        Self {
            due: Instant::now() + Duration::from_secs(2),
            check: Timer::default(),
        }
    }

    fn earn(&mut self, bytes: usize) {
        self.due += Duration::from_secs_f64(bytes as f64 / f64::from(1 << 20));
    }

    /// Ends once a second for as long as the upload is slow.
    async fn fall_behind(&mut self) {
        loop {
            self.check.expired(Duration::from_secs(1)).await;
            if Instant::now() >= self.due {
                return self.due = Instant::now();
            }
        }
    }
}

/// Listens while it sends, because Flink may refuse a body before it has read it.
/// A slow upload gives way to a caller who holds fewer connections; Flink does nothing with part of a body.
pub(super) async fn upload(
    connection: &mut Connection,
    request: &mut Request,
) -> Result<Start, Failure> {
    const LAST_WORDS: Duration = Duration::from_secs(1);
    let call = Call::of(request).clone();
    let (mut from, mut to) = tokio::io::split(&mut connection.transport);
    let is_chunked = request.body().size_hint().exact().is_none();
    let mut response = pin!(read_head(&mut from, request.method() == Method::HEAD));
    let sending = async {
        write(
            &mut to,
            &call.encode(request, &connection.replica, b""),
            &call,
        )
        .await?;
        let (mut schedule, mut gathered, mut gathering) =
            (Schedule::new(), Vec::new(), Timer::default());
        loop {
            let frame = tokio::select! {
                biased;
                frame = request.body_mut().frame() => frame.transpose()?,
                () = gathering.expired(GATHERED_FOR), if !gathered.is_empty() => {
                    write(&mut to, &std::mem::take(&mut gathered), &call).await?;
                    continue;
                }
                () = schedule.fall_behind() => if call.lease().is_wanted() { return Err(ClientError::SlowUpload.into()) } else { continue },
            };
            let Some(frame) = frame else { break };
            let data = frame.into_data().unwrap_or_default();
            schedule.earn(data.len());
            let is_last = !is_chunked && request.body().size_hint().exact() == Some(0);
            if is_chunked && !data.is_empty() {
                [format!("{:x}\r\n", data.len()).as_bytes(), &data, b"\r\n"]
                    .iter()
                    .for_each(|part| gathered.extend_from_slice(part));
            } else if gathered.is_empty() && data.len() >= GATHERED / 4 {
                write(&mut to, &data, &call).await?;
            } else {
                gathered.extend_from_slice(&data);
            }
            if is_last {
                return write(&mut to, &gathered, &call).await;
            }
            if gathered.len() >= GATHERED {
                write(&mut to, &gathered, &call).await?;
                gathered.clear();
                gathering.stop();
            }
        }
        gathered.extend_from_slice(b"0\r\n\r\n");
        write(&mut to, &gathered, &call).await
    };
    let early = tokio::select! {
        biased;
        sent = sending => match sent {
            Ok(()) => return timeout(call.response_timeout(), response).await?,
            // It may have said why before it closed.
            Err(broken @ Failure::MaybeSent(MaybeSent::Broken(_))) => timeout(LAST_WORDS, response).await.map_err(|_| broken)?,
            Err(failure) => Err(failure),
        },
        early = &mut response => early,
    };
    early.map(|(head, start)| {
        (
            ResponseHead {
                is_keep_alive: false,
                ..head
            },
            start,
        )
    })
}

async fn write(
    to: &mut (impl AsyncWrite + Unpin),
    mut bytes: &[u8],
    call: &Call,
) -> Result<(), Failure> {
    // A job must not start for a client that gave up while its bytes sat in a buffer.
    if !bytes.is_empty() && call.client().is_some_and(|client| client.seems_gone()) {
        return Err(ClientError::Left.into());
    }
    let silence = call.limits().read_timeout.0;
    while !bytes.is_empty() {
        if timeout(silence, to.write_buf(&mut bytes)).await?? == 0 {
            return Err(MaybeSent::CUT_OFF.into());
        }
    }
    Ok(timeout(silence, to.flush()).await??)
}
