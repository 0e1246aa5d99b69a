//! Reads a small response whole. That frees its connection at once, and one that is cut off can still become an error.

use http_body::Body as _;
use serde::de::IgnoredAny;

use super::call::Call;
use super::client::EndsWithConnection;
use crate::service::body::{Request, Response, buffered};
use crate::service::failure::{Failure, MaybeSent};
use crate::service::untyped::{Middleware, Next};

pub(super) const SMALL_RESPONSE: usize = 256 * 1024;
/// A response that is cut off would make Flink's client repeat a mutating request.
const RESPONSE_TO_A_MUTATION: usize = 8 * 1024 * 1024;

#[derive(Clone)]
pub(super) struct BufferResponse;

impl Middleware for BufferResponse {
    type Error = Failure;

    async fn handle(
        &self,
        request: &mut Request,
        next: &impl Next<Failure>,
    ) -> Result<Response, Failure> {
        let response = next.run(request).await?;
        if response.body().as_full().is_some() {
            Ok(response)
        } else {
            Box::pin(buffer_for(Call::of(request), response)).await
        }
    }
}

async fn buffer_for(call: &Call, response: Response) -> Result<Response, Failure> {
    if call.operation.is_harmless() {
        let is_declared =
            !call.operation.is_long() && response.body().size_hint().exact().is_some();
        return if is_declared {
            buffered(response, SMALL_RESPONSE, &call.payer).await
        } else {
            Ok(response)
        };
    }
    let response = buffered(response, RESPONSE_TO_A_MUTATION, &call.payer).await?;
    // An end that only the close marks may be a cut, and Flink's client takes an empty body for success.
    if let (Some(EndsWithConnection), Some(body)) =
        (response.extensions().get(), response.body().as_full())
    {
        serde_json::from_slice::<IgnoredAny>(body).map_err(|_| MaybeSent::CUT_OFF)?;
    }
    Ok(response)
}
