//! The end of the front: hands the request to the upstream list, and gives a failure its status.

use std::sync::Arc;

use super::stages::Located;
use crate::flink::wire::error_text;
use crate::service::body::{Request, Response};
use crate::service::failure::Failure;
use crate::service::layer::Next;
use crate::service::rejection::{REASON, Rejection};
use crate::upstream::Call;

pub(super) struct Dispatch<U> {
    pub upstream: U,
}

impl<U: Next<Arc<Call>, Failure>> Next<Located> for Dispatch<U> {
    async fn run(&self, request: &mut Request, located: &Located) -> Result<Response, Rejection> {
        let call = &located.call;
        let spec = &call.cluster.spec;
        let outcome = self.upstream.run(request, call).await;
        let response = outcome.map_err(|failure| call.rejection(failure))?;
        if spec.is_at_a_site()
            && response.status().as_u16() >= 400
            && let Some(reason) = response.headers().get(REASON)
        {
            let site = spec.name.namespace().unwrap_or_default();
            let body = response.body().as_full();
            let text = body.and_then(|body| error_text(body)).unwrap_or_default();
            return Err(Rejection::of_site(site, response.status(), reason, &text));
        }
        Ok(response)
    }
}
