//! The end of the front: hands the request to the upstream list, and gives a failure its status.

use tower::ServiceExt;

use super::stages::Located;
use crate::flink::wire::error_text;
use crate::service::body::{Request, Response};
use crate::service::failure::Failure;
use crate::service::layer::{HttpService, Next};
use crate::service::rejection::{REASON, Rejection};

pub(super) struct Dispatch<U> {
    pub upstream: U,
}

impl<U: HttpService<Failure>> Next<Located> for Dispatch<U> {
    /// It takes the request, so no layer may read that on the way back.
    async fn run(&self, request: &mut Request, located: &Located) -> Result<Response, Rejection> {
        let call = &located.call;
        let spec = &call.cluster.spec;
        request.extensions_mut().insert(call.clone());
        let outcome = self.upstream.clone().oneshot(std::mem::take(request)).await;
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
