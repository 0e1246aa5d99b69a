//! Says what a browser or a shared cache may keep.
//!
//! With logins, every response depends on who asks, redirects included. One that was kept would
//! show through Back after signing out, or to the next person at that browser.

use arc_swap::ArcSwap;
use http::HeaderValue;
use http::header::{CACHE_CONTROL, SET_COOKIE};
use tower_http::set_header::{MakeHeaderValue, SetResponseHeaderLayer};

use super::state::Snapshot;
use crate::service::body::Response;

/// An extension of a response whose address names its content, as a hash in a file's name does.
#[derive(Clone)]
pub(super) struct Immutable;

#[derive(Clone)]
pub(super) struct CachePolicy(&'static ArcSwap<Snapshot>);

pub(super) fn layer(snapshot: &'static ArcSwap<Snapshot>) -> SetResponseHeaderLayer<CachePolicy> {
    SetResponseHeaderLayer::overriding(CACHE_CONTROL, CachePolicy(snapshot))
}

impl MakeHeaderValue<Response> for CachePolicy {
    /// `None` leaves the cluster's own header.
    fn make_header_value(&mut self, response: &Response) -> Option<HeaderValue> {
        let is_immutable = response.extensions().get::<Immutable>().is_some();
        if is_immutable && !response.headers().contains_key(SET_COOKIE) {
            return Some(
                const { HeaderValue::from_static("private, max-age=31536000, immutable") },
            );
        }
        let has_logins = self.0.load().auth.has_logins;
        has_logins.then_some(const { HeaderValue::from_static("no-store") })
    }
}
