//! Reads a small response whole. That frees its connection at once, and one that is cut off can
//! still become an error.

use http_body::Body as _;
use serde::de::IgnoredAny;

use super::call::Call;
use crate::net::http1::Framing;
use crate::service::body::{Response, buffered};
use crate::service::failure::{Failure, MaybeSent};

pub(super) const SMALL_RESPONSE: usize = 256 * 1024;
/// A response that is cut off would make Flink's client repeat a mutating request.
const RESPONSE_TO_A_MUTATION: usize = 8 * 1024 * 1024;

/// The extension of a response that declares no length and is not chunked.
#[derive(Clone)]
pub(super) struct EndsWithConnection;

/// Whether it is the response to a read, and one that `buffer` leaves as a stream.
pub(super) fn goes_at_the_clients_pace(call: &Call, framing: Framing) -> bool {
    let length = match framing {
        Framing::Length(length) => Some(length),
        _ => None,
    };
    limit_for(call, length).is_none()
}

/// How much of it is read into memory, if any.
fn limit_for(call: &Call, length: Option<u64>) -> Option<usize> {
    if !call.operation.is_harmless() {
        return Some(RESPONSE_TO_A_MUTATION);
    }
    let is_small = length.is_some_and(|length| length <= SMALL_RESPONSE as u64);
    (is_small && !call.operation.is_long()).then_some(SMALL_RESPONSE)
}

pub(super) async fn buffer(mut response: Response, call: &Call) -> Result<Response, Failure> {
    if response.body().as_full().is_none()
        && let Some(limit) = limit_for(call, response.body().size_hint().exact())
    {
        // Boxed, since most responses come whole with their head.
        response = Box::pin(buffered(response, limit, &call.payer)).await?;
        check_is_complete(&response)?;
    }
    Ok(response)
}

/// An end that only the close marks may be a cut, and Flink's client takes an empty body for
/// success.
fn check_is_complete(response: &Response) -> Result<(), MaybeSent> {
    if let Some(EndsWithConnection) = response.extensions().get()
        && let Some(body) = response.body().as_full()
    {
        serde_json::from_slice::<IgnoredAny>(body).map_err(|_| MaybeSent::CUT_OFF)?;
    }
    Ok(())
}
