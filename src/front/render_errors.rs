//! Turns a `Rejection` into its response, so that the layers before this one always have a response to work on.
//! A program gets JSON. A browser gets a page, or is sent to sign in.

use std::sync::Arc;

use arc_swap::ArcSwap;
use http::header::{ACCEPT_LANGUAGE, SET_COOKIE, WWW_AUTHENTICATE};
use http::{HeaderValue, Method, StatusCode};

use super::record::Record;
use super::stages::Arrival;
use super::state::Snapshot;
use crate::auth::Cookies;
use crate::auth::sign_in::{Home, login_url, redirect, refusal_page};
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
    Snapshot { auth, router, .. }: &Snapshot,
    request: &Request,
    record: &Record,
    rejection: Rejection,
) -> Response {
    let is_on_a_cluster = record
        .route
        .as_ref()
        .and_then(|route| route.origin())
        .is_some();
    let home = Home::of(request, router, is_on_a_cluster);
    let signing_in_helps = matches!(
        rejection.reason,
        Reason::LoginRequired | Reason::SessionEnded
    ) && auth.anonymous.can_sign_in;
    if signing_in_helps && request.method() == Method::GET {
        let root = home
            .as_ref()
            .filter(|_| !is_on_a_cluster)
            .map_or("/", Home::link);
        let to = request
            .uri()
            .path_and_query()
            .map_or("/", |target| target.as_str());
        if let Ok(mut response) = redirect(StatusCode::FOUND, &login_url(root, to)) {
            response.extensions_mut().insert(rejection.reason);
            return response;
        }
    }
    // With a session that cannot be checked, or on the way in, the page still says whose it is and how to end it.
    let session = auth.open_session(
        &Cookies::of(request, router),
        record.route.as_ref().and_then(|route| route.origin()),
    );
    let unchecked = session
        .filter(|_| rejection.status != 401)
        .map(|session| auth.named(&session));
    let identity = record
        .identity
        .as_ref()
        .filter(|identity| !identity.is_anonymous())
        .or(unchecked.as_ref());
    refusal_page(
        &rejection,
        identity.unwrap_or(&auth.anonymous),
        home.as_ref(),
    )
}
