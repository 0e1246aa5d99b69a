//! Gives a request an `x-request-id`, which the cluster, the client and the log all see.

use http::{HeaderName, HeaderValue};

use super::record::Record;
use crate::service::body::{Request, Response};
use crate::service::rejection::Rejection;
use crate::service::untyped::{Middleware, Next};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

#[derive(Clone)]
pub(super) struct RequestId;

impl Middleware for RequestId {
    type Error = Rejection;

    async fn handle(&self, request: &mut Request, next: &impl Next) -> Result<Response, Rejection> {
        let log = Record::of(request).log;
        let id = log.request_ids.unwrap_or(log.access).then(|| {
            let made = || {
                format!("{:032x}", fastrand::u128(..))
                    .try_into()
                    .expect("hex digits are a valid header")
            };
            let id = request
                .headers()
                .get(REQUEST_ID)
                .filter(|id| is_plain(id))
                .cloned()
                .unwrap_or_else(made);
            request.headers_mut().insert(REQUEST_ID, id.clone());
            Record::of_mut(request).request_id.insert(id).clone()
        });
        let mut response = next.run(request).await?;
        if let Some(id) = id {
            response.headers_mut().insert(REQUEST_ID, id);
        }
        Ok(response)
    }
}

fn is_plain(id: &HeaderValue) -> bool {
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
    use crate::front::testing::{Setting, through};

    #[tokio::test]
    async fn a_plain_id_is_kept_and_any_other_replaced() {
        let setting = Setting::new(json!({"log": {"request_ids": true}}));
        for (given, is_kept) in [("req-7", true), ("a b", false), ("", false)] {
            let mut request = setting.request("GET /overview", &[("x-request-id", given)]);
            let response = through(RequestId, &mut request).await.unwrap();
            let id = &response.headers()[REQUEST_ID];
            assert_eq!(
                (id == given, is_plain(id), &request.headers()[REQUEST_ID]),
                (is_kept, true, id)
            );
        }
    }
}
