//! Turns a `Rejection` into its response, so that the layers before this one always have a response
//! to work on. A program gets JSON. A browser gets a page, or is sent to sign in.

use std::sync::Arc;

use arc_swap::ArcSwap;
use http::header::{ACCEPT_LANGUAGE, SET_COOKIE, WWW_AUTHENTICATE};
use http::{HeaderValue, Method, StatusCode};

use super::record::Record;
use super::stages::Arrival;
use super::state::Snapshot;
use crate::auth::Cookies;
use crate::auth::sign_in::{Home, login_url, redirect, refusal_page, sign_in_at_root};
use crate::clusters::forwarded::{base_path, is_proxied};
use crate::clusters::router::{is_browser, opens_a_page};
use crate::service::body::{Request, Response, head_of};
use crate::service::layer::{Middleware, Next};
use crate::service::rejection::{Reason, Rejection};

/// Also writes `Record::cookies`, which must reach the browser whatever the outcome.
#[derive(Clone)]
pub(super) struct RenderErrors(pub &'static ArcSwap<Snapshot>);

impl Middleware for RenderErrors {
    type Needs = Arc<Arrival>;
    type Gives = Arc<Arrival>;
    type Error = Rejection;

    async fn handle(
        &self,
        request: &mut Request,
        arrival: &Arc<Arrival>,
        next: &impl Next<Arc<Arrival>>,
    ) -> Result<Response, Rejection> {
        let is_browser = is_browser(request.headers());
        // PowerShell calls itself Mozilla too, and waits for a `Basic` challenge.
        let has_a_password_box = is_browser && request.headers().contains_key(ACCEPT_LANGUAGE);
        // The later layers rewrite the request for its cluster.
        let page =
            (is_browser && opens_a_page(request.headers())).then(|| Box::new(head_of(request)));
        let outcome = next.run(request, arrival).await;
        let mut record = arrival.record.lock();
        let mut response = outcome.unwrap_or_else(|rejection| match page {
            Some(asked) => for_a_person(&self.0.load(), &asked, &record, rejection),
            None => rejection.into_response(),
        });
        for cookie in record.cookies.drain(..) {
            response.headers_mut().append(SET_COOKIE, cookie);
        }
        // `Basic` would open the browser's own password box, from which nobody can sign out.
        if has_a_password_box && response.status() == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        Ok(response)
    }
}

fn for_a_person(
    snapshot: &Snapshot,
    request: &Request,
    record: &Record,
    rejection: Rejection,
) -> Response {
    let Snapshot { auth, router, .. } = snapshot;
    let cluster = record.route.as_ref().and_then(|route| route.origin());
    if let Some(response) = way_to_sign_in(snapshot, request, cluster.is_some(), rejection.reason) {
        return response;
    }
    // With a session that cannot be checked, or on the way in, the page still says whose it is and
    // how to end it.
    let owner = auth
        .owner_of_session(&Cookies::of(request, router), cluster)
        .filter(|_| rejection.status != 401);
    let identity = record
        .identity
        .as_ref()
        .filter(|identity| !identity.is_anonymous());
    let identity = identity.or(owner.as_ref()).unwrap_or(&auth.anonymous);
    refusal_page(&rejection, identity, request, router, cluster.is_some())
}

/// `None` if signing in would not help.
fn way_to_sign_in(
    snapshot: &Snapshot,
    request: &Request,
    is_on_a_cluster: bool,
    reason: Reason,
) -> Option<Response> {
    let Snapshot { auth, router, .. } = snapshot;
    let lacks_a_session = matches!(
        reason,
        Reason::LoginRequired | Reason::SessionEnded | Reason::RenewalDue
    );
    if !lacks_a_session || !auth.anonymous.can_sign_in || request.method() != Method::GET {
        return None;
    }
    let to = request
        .uri()
        .path_and_query()
        .map_or("/", |target| target.as_str());
    let may_lack_its_slash = request.uri().path() == "/"
        && is_proxied(request)
        && router.public_url.is_none()
        && base_path(request, None).is_empty();
    let mut response = if is_on_a_cluster {
        redirect(StatusCode::FOUND, &login_url("/", to)).ok()?
    } else if may_lack_its_slash && reason == Reason::LoginRequired {
        sign_in_at_root(auth, &Cookies::of(request, router), to)
    } else {
        let root = Home::of(request, router, false)?.link();
        redirect(StatusCode::FOUND, &login_url(&root, to)).ok()?
    };
    // A renewal is routine, and no refusal to be counted or audited.
    if reason != Reason::RenewalDue {
        response.extensions_mut().insert(reason);
    }
    Some(response)
}
