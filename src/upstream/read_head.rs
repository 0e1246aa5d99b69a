//! Reads the head of a cluster's response.

use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Poll, ready};

use bytes::Bytes;
use http::StatusCode;
use tokio::io::{AsyncRead, ReadBuf};

use super::headers::goes_to_client;
use crate::net::http1::{Malformed, ResponseHead};
use crate::service::failure::{Failure, MaybeSent};

/// Most of Flink's responses come whole in a first read of this size.
const FIRST_READ: usize = 8 * 1024;

/// Flink sends one at most. Without a limit they could keep a thread busy.
const MOST_INTERIMS: usize = 8;

/// The head, and as much of the body as came with it.
pub(super) type Start = (ResponseHead, Bytes);

pub(super) async fn read_head(
    transport: &mut (impl AsyncRead + Unpin),
    is_head: bool,
) -> Result<Start, Failure> {
    let (mut buffer, mut interims) = (Vec::new(), 0);
    loop {
        // Through the stack, so that a request that waits holds no buffer, and then one of just the right size.
        let read = poll_fn(|cx| {
            let mut space = [MaybeUninit::uninit(); FIRST_READ];
            let mut space = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut *transport).poll_read(cx, &mut space))?;
            buffer.extend_from_slice(space.filled());
            Poll::Ready(std::io::Result::Ok(space.filled().len()))
        });
        if read.await? == 0 {
            return Err(MaybeSent::CUT_OFF.into());
        }
        let mut bytes = Bytes::from(buffer);
        while let Some(head) = ResponseHead::take(&mut bytes, is_head, goes_to_client)? {
            match head.status {
                status if !status.is_informational() => return Ok((head, bytes)),
                status
                    if status == StatusCode::SWITCHING_PROTOCOLS || interims == MOST_INTERIMS =>
                {
                    return Err(Malformed.into());
                }
                _ => interims += 1,
            }
        }
        buffer = bytes.into();
    }
}
