//! Keeps one site's pages, and one cluster's, from using a visitor's access to another cluster.

use http::header::{ACCEPT, CONTENT_SECURITY_POLICY, LOCATION, ORIGIN, REFERER, USER_AGENT, X_FRAME_OPTIONS};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, Uri};

use super::{Asked, Live};
use crate::auth::Identity;
use crate::body::{self, Body, ClientFault};
use crate::config::Scheme;
use crate::flink::Operation;
use crate::registry::Cluster;
use crate::rejection::Rejection;
use crate::route::{Prefix, split_port};

pub(super) fn is_browser(headers: &HeaderMap) -> bool {
    headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"Mozilla/"))
}

/// Checks a call above the read class.
pub(super) fn guard(
    live: &Live,
    asked: &Asked<'_>,
    identity: &Identity,
    operation: Operation,
) -> Result<(), Rejection> {
    if is_cross_site(asked, operation) {
        return Err(Rejection::CrossSite);
    }
    // A page's author can point its own name at the gateway. That brings no login along, but `anonymous` needs none.
    if identity.is_anonymous() && is_browser(asked.headers) && !live.router.was_told_of(&live.registry, asked.authority)
    {
        return Err(Rejection::UnknownHost);
    }
    Ok(())
}

fn is_cross_site(asked: &Asked<'_>, operation: Operation) -> bool {
    let headers = asked.headers;
    // `same-site` is not enough: clusters on one `host_template` are the same site.
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    // Browsers send that header only to HTTPS and localhost.
    match headers.get(ORIGIN).or_else(|| headers.get(REFERER)) {
        Some(page) => {
            let page = Uri::try_from(page.as_bytes()).ok().filter(|page| page.scheme().is_some());
            !page.is_some_and(|page| {
                page.authority().is_some_and(|from| from.as_str().eq_ignore_ascii_case(asked.authority))
            })
        }
        // An <img> can hide where it is, and some of Flink's GETs cancel jobs.
        None => !operation.is_harmless() && matches!(*asked.method, Method::GET | Method::HEAD) && is_browser(headers),
    }
}

/// Sends a request for the UI to where the UI can work, if that is not here.
pub(super) fn divert(
    live: &Live,
    asked: &Asked<'_>,
    cluster: &Cluster,
    prefix: Prefix,
    operation: Operation,
) -> Result<Option<Response<Body>>, Rejection> {
    if operation != Operation::UiFile || prefix == Prefix::OwnOrigin {
        return Ok(None);
    }
    let (route, path) = asked.uri.path().split_at(prefix.length());
    let query = asked.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let opens_a_page = asked
        .headers
        .get(ACCEPT)
        .and_then(|accept| accept.to_str().ok())
        .is_some_and(|accept| accept.contains("text/html"));
    let location = match &live.router.template {
        Some(template) if opens_a_page => {
            let behind_tls = asked.headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
            let scheme = if behind_tls { Scheme::Https } else { asked.client.scheme };
            let (host, port) = (template.host_for(cluster.spec.name.as_str()), split_port(asked.authority).1);
            format!("{scheme}://{host}{port}/{}{query}", path.trim_start_matches('/'))
        }
        None if opens_a_page && Isolation::of(live, prefix, operation) == Isolation::Sandbox => {
            return Err(Rejection::UntrustedPage);
        }
        // The UI finds its files relative to the page.
        _ if path.is_empty() => format!("{route}/{query}"),
        _ => return Ok(None),
    };
    let mut response = body::response(StatusCode::FOUND, body::HTML, "");
    response
        .headers_mut()
        .insert(LOCATION, location.try_into().map_err(|_| Rejection::Client(ClientFault::Malformed))?);
    Ok(Some(response))
}

/// What a browser may do with a cluster's answer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Isolation {
    None,
    /// Another cluster's page could frame this one, and trick a visitor into a click.
    NoFraming,
    /// Any answer could be a page, so on the shared origin none may run scripts or load anything.
    Sandbox,
}

impl Isolation {
    pub fn of(live: &Live, prefix: Prefix, operation: Operation) -> Self {
        let guarded = (live.auth.has_logins || live.router.template.is_some()) && !live.auth.trusts_cluster_pages;
        match prefix {
            Prefix::SharedOrigin(_) if guarded => Self::Sandbox,
            _ if operation == Operation::UiFile && live.auth.has_logins => Self::NoFraming,
            _ => Self::None,
        }
    }

    pub fn apply(self, mut response: Response<Body>) -> Response<Body> {
        let (name, value) = match self {
            Self::None => return response,
            Self::NoFraming => (X_FRAME_OPTIONS, const { HeaderValue::from_static("SAMEORIGIN") }),
            Self::Sandbox => {
                (CONTENT_SECURITY_POLICY, const { HeaderValue::from_static("sandbox; default-src 'none'") })
            }
        };
        response.headers_mut().insert(name, value);
        response
    }
}
