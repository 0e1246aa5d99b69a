//! Lets only reads through to a History Server, which hangs or fails on anything else.

use http::header::CACHE_CONTROL;
use http::{HeaderValue, Method};

use super::stages::Located;
use crate::fleet::Fleet;
use crate::flink::Operation;
use crate::service::body::{Request, Response};
use crate::service::layer::{Middleware, Next};
use crate::service::rejection::{Reason, Rejection};

const READ_ONLY: Rejection = Rejection::fixed(
    403,
    Reason::HistoryServer,
    "this cluster is a History Server, which only serves reads with GET; send the request to \
     a JobManager",
);

#[derive(Clone)]
pub(super) struct GuardHistory(pub &'static Fleet);

impl Middleware for GuardHistory {
    type Needs = Located;
    type Gives = Located;
    type Error = Rejection;

    async fn handle(
        &self,
        request: &mut Request,
        located: &Located,
        next: &impl Next<Located>,
    ) -> Result<Response, Rejection> {
        let operation = located.call.operation;
        let is_history_server = self.0.is_history_server(&located.call.cluster.spec.name);
        if is_history_server && (!operation.is_harmless() || request.method() != Method::GET) {
            return Err(READ_ONLY);
        }
        let mut response = next.run(request, located).await?;
        // It lets a browser keep even its list of jobs for five minutes.
        if is_history_server && operation != Operation::UiFile {
            response
                .headers_mut()
                .insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        }
        Ok(response)
    }
}
