//! Tells a plain savepoint from one that also cancels its job.

use std::time::Duration;

use serde::Deserialize;
use tokio::time::timeout;

use crate::service::body::Request;
use crate::service::budget::Payer;
use crate::service::failure::ClientError;

const LARGEST_BODY: usize = 64 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// Any body that Flink might read otherwise counts as a cancel.
pub(super) async fn leaves_the_job_running(
    request: &mut Request,
    payer: &Payer,
) -> Result<bool, ClientError> {
    #[derive(Deserialize)]
    struct Savepoint {
        #[serde(rename = "cancel-job")]
        cancels: Option<bool>,
    }
    if request.body().as_full().is_none() {
        // A payer of its own, since the request's may not hold a charge before it has its cluster.
        let payer = payer.unbound();
        let body = std::mem::take(request.body_mut());
        let body = Box::pin(timeout(BODY_TIMEOUT, body.buffer(LARGEST_BODY, &payer))).await;
        *request.body_mut() = body.ok().and_then(Result::ok).ok_or(ClientError::TooSlow)?;
    }
    let is_plain = |json: &[u8]| {
        serde_json::from_slice(json).is_ok_and(|body: Savepoint| body.cancels != Some(true))
    };
    Ok(request
        .body()
        .as_full()
        .is_some_and(|json| json.is_empty() || is_plain(json)))
}
