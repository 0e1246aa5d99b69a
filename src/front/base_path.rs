//! Cuts the path of `public_url` off a request, if the proxy in front has left it on.

use std::sync::Arc;

use arc_swap::ArcSwap;
use http::StatusCode;
use http::uri::PathAndQuery;

use super::stages::Arrival;
use super::state::Snapshot;
use crate::auth::sign_in::redirect;
use crate::config::PublicUrl;
use crate::service::body::{Request, Response};
use crate::service::layer::{Middleware, Next};
use crate::service::rejection::Rejection;

#[derive(Clone)]
pub(super) struct BasePath(pub &'static ArcSwap<Snapshot>);

impl Middleware for BasePath {
    type Needs = Arc<Arrival>;
    type Gives = Arc<Arrival>;
    type Error = Rejection;

    async fn handle(
        &self,
        request: &mut Request,
        arrival: &Arc<Arrival>,
        next: &impl Next<Arc<Arrival>>,
    ) -> Result<Response, Rejection> {
        if let Some(response) = self
            .0
            .load()
            .router
            .public_url
            .as_ref()
            .and_then(|url| cut(url, request))
        {
            return Ok(response);
        }
        next.run(request, arrival).await
    }
}

/// Gives a redirect for the bare path, under which no relative link would work.
fn cut(url: &PublicUrl, request: &mut Request) -> Option<Response> {
    let base = Some(url.path()).filter(|base| !base.is_empty())?;
    let rest = request
        .uri()
        .path_and_query()?
        .as_str()
        .strip_prefix(base)?;
    if request.uri().path() == base {
        return redirect(StatusCode::FOUND, &format!("{base}/{rest}")).ok();
    }
    let rest = PathAndQuery::try_from(rest)
        .ok()
        .filter(|_| rest.starts_with('/'))?;
    let mut parts = request.uri().clone().into_parts();
    parts.path_and_query = Some(rest);
    *request.uri_mut() = parts.try_into().ok()?;
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::front::testing::{Fixture, request, through};

    #[tokio::test]
    async fn only_whole_segments_are_cut_off() {
        let fixture = Fixture::new(json!({"public_url": "https://tools.test/flink"}));
        for (asked, status, left) in [
            ("/flink/jobs?a", 200, "/jobs?a"),
            ("/flinky/jobs", 200, "/flinky/jobs"),
            ("/flink", 302, "/flink"),
        ] {
            let mut request = request(&format!("GET {asked}"), &[]);
            let response = through(BasePath(fixture.snapshot), &mut request, &fixture.arrival())
                .await
                .unwrap();
            assert_eq!(
                (response.status().as_u16(), request.uri().to_string()),
                (status, left.into())
            );
        }
    }
}
