//! What the gateway's own pages have in common.

use askama::Template;
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY};
use http::{HeaderValue, StatusCode};

use crate::service::body::{self, Response};

/// In every page that says who is signed in.
pub const SESSION_SCRIPT: &str = include_str!("../../templates/session.js");

pub fn render(template: &impl Template) -> String {
    template
        .render()
        .expect("rendering into a string cannot fail")
}

/// Allows the session's script, one more inline script, one inline style, and whatever `more` says.
pub fn policy(script: &str, style: &str, more: &str) -> HeaderValue {
    let hash = |source: &str| BASE64_STANDARD.encode(digest(&SHA256, source.as_bytes()));
    let policy = format!(
        "default-src 'none'; script-src 'sha256-{}' 'sha256-{}'; style-src 'sha256-{}'; \
         img-src data:; {more}base-uri 'none'; frame-ancestors 'none'",
        hash(SESSION_SCRIPT),
        hash(script),
        hash(style),
    );
    policy.try_into().expect("a valid header")
}

pub fn page(html: impl Into<Bytes>, policy: &HeaderValue) -> Response {
    let mut response = body::response(StatusCode::OK, body::HTML, html);
    response
        .headers_mut()
        .insert(CONTENT_SECURITY_POLICY, policy.clone());
    response
        .headers_mut()
        .insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
