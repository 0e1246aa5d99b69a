//! Lets only reads through to a History Server, which hangs or fails on anything else.

use http::header::CACHE_CONTROL;
use http::{HeaderValue, Method};

use super::record::Record;
use crate::fleet::Fleet;
use crate::flink::Operation;
use crate::service::body::{Request, Response};
use crate::service::rejection::{Reason, Rejection};
use crate::service::untyped::{Middleware, Next};

const READ_ONLY: Rejection = Rejection::fixed(
    403,
    Reason::HistoryServer,
    "this cluster is a History Server, which only serves reads with GET; send the request to a JobManager",
);

#[derive(Clone)]
pub(super) struct GuardHistory(pub &'static Fleet);

impl Middleware for GuardHistory {
    type Error = Rejection;

    async fn handle(&self, request: &mut Request, next: &impl Next) -> Result<Response, Rejection> {
        let call = Record::of(request)
            .call
            .as_ref()
            .filter(|call| self.0.is_history_server(&call.cluster.spec.name));
        let operation = call.map(|call| call.operation);
        if operation
            .is_some_and(|operation| !operation.is_harmless() || request.method() != Method::GET)
        {
            return Err(READ_ONLY);
        }
        let mut response = next.run(request).await?;
        // It lets a browser keep even its list of jobs for five minutes.
        if operation.is_some_and(|operation| operation != Operation::UiFile) {
            response
                .headers_mut()
                .insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        }
        Ok(response)
    }
}
