//! Keeps one site's pages, and one cluster's, from using a visitor's access to another cluster.

use arc_swap::ArcSwap;
use http::header::{CONTENT_SECURITY_POLICY, X_FRAME_OPTIONS};
use http::{HeaderValue, Method, StatusCode};

use super::stages::Located;
use super::state::Snapshot;
use crate::auth::sign_in::{Home, login_url, redirect, untrusted_page};
use crate::clusters::forwarded::{PROXY_ADVICE, is_cross_origin, is_proxied, peer_of};
use crate::clusters::router::{Prefix, UNKNOWN_HOST, authority_of, is_browser, opens_a_page};
use crate::flink::{Class, Operation};
use crate::service::body::{Request, Response};
use crate::service::failure::ClientError;
use crate::service::layer::{Middleware, Next};
use crate::service::rejection::{Reason, Rejection};
use crate::upstream::Call;

const SERVICE_WORKER: Rejection = Rejection::fixed(
    403,
    Reason::UntrustedPage,
    "a cluster's page may not install a service worker",
);

#[derive(Clone)]
pub(super) struct BrowserGuard(pub &'static ArcSwap<Snapshot>);

impl Middleware for BrowserGuard {
    type Needs = Located;
    type Gives = Located;
    type Error = Rejection;

    async fn handle(
        &self,
        request: &mut Request,
        located: &Located,
        next: &impl Next<Located>,
    ) -> Result<Response, Rejection> {
        let isolation = {
            let snapshot = self.0.load();
            let isolation = Isolation::of(&snapshot, request, &located.call);
            if let Some(response) = intercept(&snapshot, request, located, isolation)? {
                return Ok(response);
            }
            isolation
        };
        Ok(isolation.apply(next.run(request, located).await?))
    }
}

fn intercept(
    snapshot: &Snapshot,
    request: &Request,
    located: &Located,
    isolation: Isolation,
) -> Result<Option<Response>, Rejection> {
    let Located { caller, call } = located;
    // One could answer in the gateway's place, at sign-in and sign-out.
    if request.headers().contains_key("service-worker") && is_guarded(snapshot, request, call) {
        return Err(SERVICE_WORKER);
    }
    if call.operation == Operation::UiFile && call.prefix != Prefix::OwnOrigin {
        return divert(snapshot, request, located, isolation);
    }
    if call.operation.class() == Class::Read {
        return Ok(None);
    }
    if is_cross_site(snapshot, request, call.operation) {
        let text = format!(
            "a page from another site may only read; make this request from the cluster's own page, \
             or with curl. {PROXY_ADVICE}"
        );
        return Err(Rejection::new(403, Reason::CrossSite, text));
    }
    // A page's author can point its own name at the gateway. That brings no login along, but
    // `anonymous` needs none.
    let is_known = || {
        snapshot
            .router
            .was_told_of(&snapshot.registry, authority_of(request))
    };
    if caller.identity.is_anonymous() && is_browser(request.headers()) && !is_known() {
        return Err(UNKNOWN_HOST);
    }
    Ok(None)
}

/// Whether the visitor has access that this cluster's tenant may lack: by a login, or because the
/// gateway runs on their own machine, with their rights, and has found the cluster by itself.
fn is_guarded(snapshot: &Snapshot, request: &Request, call: &Call) -> bool {
    snapshot.auth.has_logins
        || is_browser(request.headers())
            && !snapshot
                .router
                .listed_clusters
                .contains(&call.cluster.spec.name)
            && peer_of(request).is_loopback()
            && !is_proxied(request)
}

fn is_cross_site(snapshot: &Snapshot, request: &Request, operation: Operation) -> bool {
    let headers = request.headers();
    let is_a_get = matches!(*request.method(), Method::GET | Method::HEAD);
    // A link to a log: only the user sees what it shows.
    if is_a_get && operation.is_harmless() && opens_a_page(headers) {
        return false;
    }
    // An <img> can hide where it is, and some of Flink's GETs cancel jobs.
    let may_be_an_image = || !operation.is_harmless() && is_a_get && is_browser(headers);
    is_cross_origin(request, snapshot.router.public_url.as_ref()).unwrap_or_else(may_be_an_image)
}

/// Sends a request for the UI on the shared origin to where the UI can work, if that is not here.
fn divert(
    snapshot: &Snapshot,
    request: &Request,
    located: &Located,
    isolation: Isolation,
) -> Result<Option<Response>, Rejection> {
    let Located { caller, call } = located;
    let (route, path) = request.uri().path().split_at(call.prefix.length());
    let query = request
        .uri()
        .query()
        .map(|query| format!("?{query}"))
        .unwrap_or_default();
    let Snapshot {
        router, registry, ..
    } = snapshot;
    if opens_a_page(request.headers())
        && (router.template.is_some() || isolation == Isolation::Sandbox)
    {
        let home = Home::of(request, router, false).ok_or(ClientError::BadHost)?;
        if let Some(host) = router.host_for(registry, &call.cluster.spec, home.has_local_origins())
        {
            let root = home.root_at(&host);
            let rest = format!("{}{query}", path.trim_start_matches('/'));
            // If anonymous callers may look, nothing else would make that origin ask for the
            // session.
            let has_session = caller.has_session;
            let location = if has_session {
                login_url(&root, &format!("/{rest}"))
            } else {
                root + &rest
            };
            return redirect(StatusCode::FOUND, &location).map(Some);
        }
        if isolation == Isolation::Sandbox {
            return Ok(Some(untrusted_page(
                &caller.identity,
                request,
                router,
                &home,
            )));
        }
    }
    // The UI finds its files relative to the page.
    let name = route.rsplit('/').next().unwrap_or_default();
    path.is_empty()
        .then(|| redirect(StatusCode::FOUND, &format!("./{name}/{query}")))
        .transpose()
}

/// What a browser may do with a cluster's response.
#[derive(Clone, Copy, PartialEq)]
enum Isolation {
    None,
    /// Another cluster's page could frame this one, and trick a visitor into a click.
    NoFraming,
    /// Any response could be a page, so on the shared origin none may run scripts or load anything.
    Sandbox,
}

impl Isolation {
    fn of(snapshot: &Snapshot, request: &Request, call: &Call) -> Self {
        let is_guarded = || is_guarded(snapshot, request, call);
        let is_trusted = snapshot.auth.trusts_cluster_pages;
        match call.prefix {
            Prefix::SharedOrigin(_)
                if !is_trusted && (snapshot.router.template.is_some() || is_guarded()) =>
            {
                Self::Sandbox
            }
            _ if call.operation == Operation::UiFile && is_guarded() => Self::NoFraming,
            _ => Self::None,
        }
    }

    fn apply(self, mut response: Response) -> Response {
        let (name, value) = match self {
            Self::None => return response,
            Self::NoFraming => (
                X_FRAME_OPTIONS,
                const { HeaderValue::from_static("SAMEORIGIN") },
            ),
            Self::Sandbox => (
                CONTENT_SECURITY_POLICY,
                const { HeaderValue::from_static("sandbox; default-src 'none'") },
            ),
        };
        response.headers_mut().insert(name, value);
        response
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::front::testing::{Fixture, request, verdict};

    #[tokio::test]
    async fn another_sites_page_may_only_read() {
        let fixture = Fixture::new(json!({}));
        for (line, site, expected) in [
            ("GET /jobs", "cross-site", "passed"),
            ("POST /jobs", "same-site", "cross-site"),
            ("POST /jobs", "same-origin", "passed"),
        ] {
            let request = request(line, &[("sec-fetch-site", site)]);
            let located = fixture.located(&request);
            assert_eq!(
                verdict(BrowserGuard(fixture.snapshot), request, &located).await,
                expected,
                "{line} {site}"
            );
        }
    }
}
