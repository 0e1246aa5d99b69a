//! The pages for signing in and out, and for refusals. Names are other people's text; the templates escape them.

use std::sync::LazyLock;

use askama::Template;
use http::HeaderValue;
use http::header::REFERRER_POLICY;

use super::destination::ReturnTo;
use super::logout::SIGNED_OUT;
use super::{Home, Visit};
use crate::auth::{Identity, Session, Visitor};
use crate::service::body::Response;
use crate::service::html;
use crate::service::rejection::{Reason, Rejection};

const STYLE: &str = concat!(
    include_str!("../../../templates/page.css"),
    include_str!("../../../templates/sign_in.css")
);
const SCRIPT: &str = include_str!("../../../templates/sign_in.js");

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage<'a> {
    visitor: Visitor,
    destination: &'a ReturnTo,
    provider: Option<&'a str>,
    goes_on_by_itself: bool,
    takes_tokens: bool,
    is_signed_out: bool,
    has_ended: bool,
    has_a_shared_key: bool,
    admits_anonymous: bool,
    complaint: Option<&'a str>,
}

#[derive(Template)]
#[template(path = "sign_out.html")]
struct SignOutPage<'a> {
    visitor: Visitor,
    name: &'a str,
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
    root: Option<String>,
}

#[derive(Template)]
#[template(path = "untrusted.html")]
struct UntrustedPage {
    visitor: Visitor,
    root: String,
}

#[derive(Template)]
#[template(path = "ui_bar.html")]
struct BarTemplate {
    visitor: Visitor,
    root: String,
}

pub(super) fn sign_in(
    visit: &Visit<'_>,
    destination: &ReturnTo,
    complaint: Option<&str>,
) -> Response {
    let is_signed_out = visit.cookies.get(SIGNED_OUT).is_some();
    page(&SignInPage {
        visitor: Visitor::default(),
        provider: visit.auth.oidc.as_ref().map(|oidc| oidc.host()),
        // Whoever opens this page by its own address gets the choice.
        goes_on_by_itself: !destination.to.is_empty() && !is_signed_out && complaint.is_none(),
        takes_tokens: visit.auth.takes_tokens,
        admits_anonymous: visit.auth.anonymous.best_role().is_some(),
        has_ended: Session::id_in(&visit.cookies).is_some(),
        has_a_shared_key: visit.auth.has_a_shared_key,
        destination,
        is_signed_out,
        complaint,
    })
}

pub(super) fn sign_out(name: &str, identity: Option<&Identity>) -> Response {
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

pub fn refusal_page(rejection: &Rejection, identity: &Identity, home: Option<&Home>) -> Response {
    let root = home.map(|home| home.link().to_owned());
    let visitor = root
        .as_ref()
        .map(|root| identity.as_visitor(root))
        .unwrap_or_default();
    rejection.label(page(&RefusalPage {
        visitor,
        rejection,
        root,
    }))
}

/// Explains why a cluster's UI does not open on the shared origin.
pub fn untrusted_page(identity: &Identity, home: &Home) -> Response {
    let page = page(&UntrustedPage {
        visitor: identity.as_visitor(home.link()),
        root: home.link().into(),
    });
    Rejection::fixed(403, Reason::UntrustedPage, "").label(page)
}

/// HTML to go after Flink's own page. `root` leads from there to the sign-in routes.
pub fn ui_bar(identity: &Identity, root: &str, home: Option<&Home>) -> String {
    let bar = BarTemplate {
        visitor: identity.as_visitor(root),
        root: home.map(Home::link).unwrap_or_default().into(),
    };
    html::render(&bar)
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
    // No `form-action`, which would also stop the redirects after a form: to the provider, or to a cluster.
    static POLICY: LazyLock<HeaderValue> = LazyLock::new(|| html::policy(SCRIPT, STYLE, ""));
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
