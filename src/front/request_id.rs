//! Gives a request an `x-request-id`, which the cluster, the client and the log all see.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};

use super::stages::Arrival;
use crate::service::body::{Request, Response};
use crate::service::layer::{Middleware, Next};
use crate::service::rejection::Rejection;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

#[derive(Clone)]
pub(super) struct RequestId;

impl Middleware for RequestId {
    type Needs = Arc<Arrival>;
    type Gives = Arc<Arrival>;
    type Error = Rejection;

    async fn handle(
        &self,
        request: &mut Request,
        arrival: &Arc<Arrival>,
        next: &impl Next<Arc<Arrival>>,
    ) -> Result<Response, Rejection> {
        let is_on = arrival.log.request_ids.unwrap_or(arrival.log.access);
        let id = is_on.then(|| given_id(request).unwrap_or_else(new_id));
        if let Some(id) = &id {
            request.headers_mut().insert(REQUEST_ID, id.clone());
            arrival.record.lock().request_id = Some(id.clone());
        }
        let mut response = next.run(request, arrival).await?;
        if let Some(id) = id {
            response.headers_mut().insert(REQUEST_ID, id);
        }
        Ok(response)
    }
}

fn given_id(request: &Request) -> Option<HeaderValue> {
    request
        .headers()
        .get(REQUEST_ID)
        .filter(|id| is_fit_for_logs(id))
        .cloned()
}

fn new_id() -> HeaderValue {
    let digits = format!("{:032x}", fastrand::u128(..));
    digits.try_into().expect("hex digits are a valid header")
}

fn is_fit_for_logs(id: &HeaderValue) -> bool {
    (1..=128).contains(&id.len())
        && id
            .as_bytes()
            .iter()
            .all(|b| b.is_ascii_alphanumeric() || b"-_.:".contains(b))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::front::testing::{Fixture, request, through};

    #[tokio::test]
    async fn a_plain_id_is_kept_and_any_other_replaced() {
        let fixture = Fixture::new(json!({"log": {"request_ids": true}}));
        for (given, is_kept) in [("req-7", true), ("a b", false), ("", false)] {
            let mut request = request("GET /overview", &[("x-request-id", given)]);
            let response = through(RequestId, &mut request, &fixture.arrival())
                .await
                .unwrap();
            let id = &response.headers()[REQUEST_ID];
            assert_eq!(id == given, is_kept);
            assert!(is_fit_for_logs(id));
            assert_eq!(request.headers()[REQUEST_ID], id);
        }
    }
}
