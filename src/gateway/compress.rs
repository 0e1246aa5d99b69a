//! Compresses pages for clients that ask.
//!
//! The layer is applied to single answers, not around the whole service: it would turn the answer
//! to a call that Flink has already carried out into a 406 if it disliked `accept-encoding`.

use std::convert::Infallible;
use std::future::ready;

use http::header::ACCEPT_ENCODING;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use http_body_util::BodyExt;
use tower::{ServiceBuilder, ServiceExt};
use tower_http::CompressionLevel;
use tower_http::compression::CompressionLayer;

use crate::body::{Body, Cut};

pub(super) fn wish(headers: &HeaderMap) -> Option<HeaderValue> {
    headers.get(ACCEPT_ENCODING).cloned()
}

pub(super) async fn grant(wish: HeaderValue, response: Response<Body>) -> Response<Body> {
    if response.status() != StatusCode::OK {
        return response;
    }
    let mut request = Request::new(());
    request.headers_mut().insert(ACCEPT_ENCODING, wish);
    let mut response = Some(response);
    // The fastest level: this runs on a thread that other clients share.
    let compressing = ServiceBuilder::new()
        .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
        .service_fn(move |_| ready(Ok::<_, Infallible>(response.take().expect("called once"))));
    let Ok(mut response) = compressing.oneshot(request).await;
    *response.status_mut() = StatusCode::OK;
    response.map(|body| Body::Stream(body.map_err(|_| Cut::ByCluster).boxed_unsync()))
}
