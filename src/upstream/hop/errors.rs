//! Tells Flink's errors from those of a proxy before it, by their bodies.

use bytes::Bytes;
use http::StatusCode;

use crate::flink::wire::error_text;
use crate::service::body::{Response, buffered};
use crate::service::failure::Failure;
use crate::upstream::buffer_response::SMALL_RESPONSE;
use crate::upstream::call::Call;

pub(super) enum Reply {
    Flinks(Response),
    /// An error that Flink would not have written.
    HopError {
        status: StatusCode,
        body: Bytes,
    },
}

impl Reply {
    pub async fn of(response: Response, call: &Call) -> Result<Self, Failure> {
        let status = response.status();
        if status.as_u16() < 400 {
            return Ok(Self::Flinks(response));
        }
        let response = buffered(response, SMALL_RESPONSE, &call.payer).await?;
        let Some(body) = response.body().as_full().cloned() else {
            return Ok(Self::Flinks(response));
        };
        // That is the one error of Flink's that has no body.
        let is_too_large = status == StatusCode::PAYLOAD_TOO_LARGE && body.is_empty();
        if is_too_large || error_text(&body).is_some() {
            Ok(Self::Flinks(response))
        } else {
            Ok(Self::HopError { status, body })
        }
    }
}
