//! Sends no request that must be audited while the log cannot be written.

use super::record::Record;
use crate::flink::Class;
use crate::service::body::{Request, Response};
use crate::service::rejection::{Reason, Rejection};
use crate::service::untyped::{Middleware, Next};
use crate::telemetry;

const NO_AUDIT: Rejection = Rejection::fixed(
    503,
    Reason::AuditUnavailable,
    "this request must be audited, and the gateway's log cannot be written, so nothing was sent; check what reads its standard error",
);

#[derive(Clone)]
pub(super) struct RequireAudit;

impl Middleware for RequireAudit {
    type Error = Rejection;

    async fn handle(&self, request: &mut Request, next: &impl Next) -> Result<Response, Rejection> {
        let record = Record::of(request);
        let is_above_read = record
            .call
            .as_ref()
            .is_some_and(|call| call.operation.class() > Class::Read);
        if is_above_read && record.log.audit && !telemetry::log_is_flowing().await {
            return Err(NO_AUDIT);
        }
        next.run(request).await
    }
}
