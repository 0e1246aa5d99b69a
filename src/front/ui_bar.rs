//! Adds a bar to Flink's UI that says who is signed in, and what the gateway has refused them.

use arc_swap::ArcSwap;
use http::header::{CONTENT_ENCODING, IF_MODIFIED_SINCE};
use http::{Method, StatusCode};
use http_body::Body as _;

use super::stages::Located;
use super::state::Snapshot;
use crate::auth::sign_in::{Home, ui_bar};
use crate::clusters::router::{Prefix, opens_a_page};
use crate::flink::Operation;
use crate::service::body::{Body, Request, Response, buffered};
use crate::service::layer::{Middleware, Next};
use crate::service::rejection::Rejection;
use crate::upstream::Call;

/// Flink's is a tenth of this. A larger page is passed on as it is.
const LARGEST_PAGE: usize = 256 * 1024;

#[derive(Clone)]
pub(super) struct UiBar(pub &'static ArcSwap<Snapshot>);

impl Middleware for UiBar {
    type Needs = Located;
    type Gives = Located;
    type Error = Rejection;

    async fn handle(
        &self,
        request: &mut Request,
        located: &Located,
        next: &impl Next<Located>,
    ) -> Result<Response, Rejection> {
        let bar = bar_for(self.0, request, located);
        if bar.is_some() {
            request.headers_mut().remove(IF_MODIFIED_SINCE);
        }
        let response = next.run(request, located).await?;
        match bar {
            Some(bar) => Box::pin(append(bar, response, &located.call)).await,
            None => Ok(response),
        }
    }
}

fn bar_for(
    snapshot: &ArcSwap<Snapshot>,
    request: &Request,
    Located { caller, call }: &Located,
) -> Option<String> {
    let is_flinks_page = call.operation == Operation::UiFile
        && caller.identity.can_sign_in
        && request.method() == Method::GET
        && matches!(
            &request.uri().path()[call.prefix.length()..],
            "/" | "/index.html"
        )
        && opens_a_page(request.headers());
    if !is_flinks_page {
        return None;
    }
    let is_own_origin = call.prefix == Prefix::OwnOrigin;
    let home = Home::of(request, &snapshot.load().router, is_own_origin);
    Some(ui_bar(
        &caller.identity,
        if is_own_origin { "/" } else { "../../" },
        home.as_ref(),
    ))
}

async fn append(bar: String, response: Response, call: &Call) -> Result<Response, Rejection> {
    let is_small = response
        .body()
        .size_hint()
        .exact()
        .is_some_and(|size| size <= LARGEST_PAGE as u64);
    if response.status() != StatusCode::OK
        || !is_small
        || response.headers().contains_key(CONTENT_ENCODING)
    {
        return Ok(response);
    }
    let response = buffered(response, LARGEST_PAGE, &call.payer).await;
    let response = response.map_err(|failure| call.rejection(failure))?;
    Ok(response
        .map(|body| Body::stream(body.as_full().cloned().unwrap_or_default(), Body::full(bar))))
}
