//! The pages for signing in and out, and for refusals. Names are other people's text; the templates
//! escape them.

use std::sync::{Arc, LazyLock};

use askama::Template;
use http::HeaderValue;
use http::header::REFERRER_POLICY;

use super::context::Context;
use super::destination::Destination;
use super::home::{Home, root_from};
use super::prompt;
use crate::auth::authenticator::Auth;
use crate::auth::identity::{Identity, Visitor};
use crate::auth::session::Cookies;
use crate::clusters::forwarded::base_path;
use crate::clusters::router::Router;
use crate::service::body::{Request, Response};
use crate::service::html;
use crate::service::rejection::{Reason, Rejection};

const STYLE: &str = concat!(
    include_str!("../../../templates/page.css"),
    include_str!("../../../templates/sign_in.css")
);
const SCRIPT: &str = include_str!("../../../templates/sign_in.js");
const BAR_SCRIPT: &str = include_str!("../../../templates/ui_bar.js");

/// Why the sign-in page is shown.
pub(super) enum Notice {
    None,
    SignedOut,
    Ended,
    /// Whose session could not be checked, and why.
    Unchecked(Arc<str>, Rejection),
    WrongToken,
    /// The user has to act on it.
    Failed(Rejection),
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage<'a> {
    visitor: Visitor,
    auth: &'a Auth,
    /// Leads from the page to `/auth/`.
    folder: &'a str,
    destination: &'a Destination,
    notice: &'a Notice,
    goes_on_by_itself: bool,
}

#[derive(Template)]
#[template(path = "sign_out.html")]
struct SignOutPage<'a> {
    visitor: Visitor,
    name: Arc<str>,
    identity: Option<&'a Identity>,
}

#[derive(Template)]
#[template(path = "next_step.html")]
struct NextStepPage<'a> {
    visitor: Visitor,
    url: &'a str,
}

#[derive(Template)]
#[template(path = "refusal.html")]
struct RefusalPage<'a> {
    visitor: Visitor,
    rejection: &'a Rejection,
    /// The gateway's root, if it is known.
    root: Option<String>,
    has_any_role: bool,
}

#[derive(Template)]
#[template(path = "untrusted.html")]
struct UntrustedPage {
    visitor: Visitor,
    root: String,
    has_logins: bool,
}

#[derive(Template)]
#[template(path = "ui_bar.html")]
struct Bar {
    visitor: Visitor,
    /// The gateway's root, if it is known.
    root: Option<String>,
}

pub(super) fn sign_in(
    context: &Context<'_>,
    destination: &Destination,
    notice: Notice,
) -> Response {
    let response = sign_in_page(&context.auth, &context.cookies, "", destination, &notice);
    match &notice {
        Notice::Failed(rejection) => rejection.label(response),
        _ => response,
    }
}

/// The sign-in page in place of a redirect to it. Behind a proxy that cuts a path off unannounced,
/// only the page's script can tell `/flink` from `/flink/`.
pub fn sign_in_at_root(auth: &Auth, cookies: &Cookies, to: &str) -> Response {
    let destination = Destination {
        to: to.into(),
        ..Destination::default()
    };
    sign_in_page(auth, cookies, "auth/", &destination, &Notice::None)
}

fn sign_in_page(
    auth: &Auth,
    cookies: &Cookies,
    folder: &str,
    destination: &Destination,
    notice: &Notice,
) -> Response {
    // Whoever opens this page by its own address gets the choice.
    let goes_on_by_itself = auth.oidc.is_some()
        && matches!(notice, Notice::None | Notice::Ended)
        && !destination.to.is_empty()
        && !destination.choose
        && !prompt::is_required(cookies);
    page(&SignInPage {
        visitor: Visitor::default(),
        auth,
        folder,
        destination,
        notice,
        goes_on_by_itself,
    })
}

pub(super) fn sign_out(name: Arc<str>, identity: Option<&Identity>) -> Response {
    page(&SignOutPage {
        visitor: Visitor::default(),
        name,
        identity,
    })
}

pub(super) fn next_step(url: &str) -> Response {
    page(&NextStepPage {
        visitor: Visitor::default(),
        url,
    })
}

pub fn refusal_page(
    rejection: &Rejection,
    identity: &Identity,
    request: &Request,
    router: &Router,
    is_on_a_cluster: bool,
) -> Response {
    let root = Home::of(request, router, is_on_a_cluster).map(|home| home.link());
    let visitor = root
        .as_ref()
        .map(|root| visitor_at(root, identity, request, router, is_on_a_cluster));
    rejection.label(page(&RefusalPage {
        visitor: visitor.unwrap_or_default(),
        rejection,
        root,
        // Otherwise the fleet's page would be this same refusal.
        has_any_role: identity.has_a_role() || rejection.reason != Reason::Forbidden,
    }))
}

/// Explains why a cluster's UI does not open on the shared origin.
pub fn untrusted_page(
    identity: &Identity,
    request: &Request,
    router: &Router,
    home: &Home,
) -> Response {
    let root = home.link();
    let page = page(&UntrustedPage {
        visitor: visitor_at(&root, identity, request, router, false),
        has_logins: identity.can_sign_in || !identity.is_anonymous(),
        root,
    });
    Rejection::fixed(403, Reason::UntrustedPage, "").label(page)
}

/// HTML to go after Flink's own page. `root` leads from there to the sign-in routes.
pub fn ui_bar(identity: &Identity, root: &str, home: Option<&Home>) -> String {
    html::render(&Bar {
        visitor: identity.as_visitor(root),
        root: home.map(Home::link),
    })
}

/// Its link leads to the gateway's `root`, while its script stays on the page's own origin.
fn visitor_at(
    root: &str,
    identity: &Identity,
    request: &Request,
    router: &Router,
    is_on_a_cluster: bool,
) -> Visitor {
    let path = if is_on_a_cluster {
        String::new()
    } else {
        base_path(request, router.public_url.as_ref())
    };
    Visitor {
        root: root_from(request, &path),
        ..identity.as_visitor(root)
    }
}

impl SignInPage<'_> {
    fn title(&self) -> &'static str {
        match self.notice {
            Notice::Failed(_) => "Signing in failed",
            _ => "Sign in to Flink",
        }
    }

    /// A click starts the count anew.
    fn round(&self) -> u8 {
        if self.goes_on_by_itself {
            self.destination.round
        } else {
            0
        }
    }

    fn is_silent(&self) -> bool {
        self.goes_on_by_itself && matches!(self.notice, Notice::Ended)
    }
}

impl RefusalPage<'_> {
    fn title(&self) -> &'static str {
        match (self.rejection.reason, self.rejection.status) {
            (Reason::SignInFailed, _) => "Signing in failed",
            (Reason::Frozen, _) => "This cluster is frozen",
            (_, 401) => "You are not signed in",
            (_, 403) => "This is not allowed",
            (_, 404) => "This was not found",
            (_, 500..) => "This is not available now",
            _ => "This cannot be served",
        }
    }
}

fn page(template: &impl Template) -> Response {
    // No `form-action`, which would also stop the redirects after a form: to the provider, or to
    // a cluster.
    static POLICY: LazyLock<HeaderValue> =
        LazyLock::new(|| html::policy(SCRIPT, STYLE, "connect-src 'self'; "));
    let mut response = html::page(html::render(template), &POLICY);
    let headers = response.headers_mut();
    headers.insert(REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    // A cluster's page that opened this window loses its hold on it.
    headers.insert(
        "cross-origin-opener-policy",
        HeaderValue::from_static("same-origin"),
    );
    response
}
