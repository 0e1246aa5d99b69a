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

/// Of 1xx responses. Flink sends one at most, and without a limit they could keep a thread busy.
const MOST_INTERIMS: usize = 8;

pub(super) struct Start {
    pub head: ResponseHead,
    /// As much as came with the head.
    pub body: Bytes,
}

pub(super) async fn read_head(
    transport: &mut (impl AsyncRead + Unpin),
    is_head: bool,
) -> Result<Start, Failure> {
    let mut buffer = Vec::new();
    let mut interims = 0;
    loop {
        // Through the stack, so that a request holds no buffer while it waits, and then one of just
        // the right size.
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
            if !head.status.is_informational() {
                return Ok(Start { head, body: bytes });
            }
            if head.status == StatusCode::SWITCHING_PROTOCOLS || interims == MOST_INTERIMS {
                return Err(Malformed.into());
            }
            interims += 1;
        }
        buffer = bytes.into();
    }
}
