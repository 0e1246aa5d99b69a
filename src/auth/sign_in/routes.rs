//! The routes under `/auth/`, on the gateway's origin and on a cluster's.

use http::Method;
use http::header::REFERER;
use url::Url;

use super::context::Context;
use super::{login, logout, provider_pass, renew, ticket};
use crate::auth::session::Cookies;
use crate::clusters::forwarded::{PROXY_ADVICE, base_path, is_base_path, is_cross_origin};
use crate::clusters::router::Router;
use crate::service::body::{Request, Response};
use crate::service::rejection::{Reason, Rejection};

const WRONG_METHOD: Rejection = Rejection::fixed(
    405,
    Reason::BadRequest,
    "this route of the gateway does not take that method",
);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SignInRoute {
    Login,
    Callback,
    Logout,
    Renew,
    Session,
}

impl SignInRoute {
    pub fn of(path: &str) -> Option<Self> {
        match path.strip_prefix("/auth/")? {
            "login" => Some(Self::Login),
            "callback" => Some(Self::Callback),
            "logout" => Some(Self::Logout),
            "renew" => Some(Self::Renew),
            "session" => Some(Self::Session),
            _ => None,
        }
    }

    /// For the audit and access logs.
    pub fn operation(self) -> &'static str {
        match self {
            Self::Login | Self::Callback => "sign_in",
            Self::Logout => "sign_out",
            Self::Renew | Self::Session => "session",
        }
    }

    pub async fn respond(self, context: &mut Context<'_>) -> Result<Response, Rejection> {
        let is_post = match *context.request.method() {
            Method::GET | Method::HEAD => false,
            Method::POST => true,
            _ => return Err(WRONG_METHOD),
        };
        if is_post
            && is_cross_origin(context.request, context.router.public_url.as_ref()) == Some(true)
        {
            let text =
                format!("only the gateway's own page may sign someone in or out. {PROXY_ADVICE}");
            return Err(Rejection::new(403, Reason::CrossSite, text));
        }
        match context.cluster.clone() {
            None => self.on_the_gateway(is_post, context).await,
            Some(cluster) => self.on_a_cluster(is_post, &cluster, context).await,
        }
    }

    async fn on_the_gateway(
        self,
        is_post: bool,
        context: &mut Context<'_>,
    ) -> Result<Response, Rejection> {
        match (self, is_post) {
            (Self::Login, false) => login::open(context).await,
            (Self::Login, true) => login::submit(context).await,
            (Self::Callback, false) => provider_pass::finish(context).await,
            (Self::Logout, false) => logout::open(context).await,
            (Self::Logout, true) => logout::submit(context).await,
            (Self::Renew, _) => renew::renew(context).await,
            (Self::Session, false) => renew::status(context).await,
            (Self::Callback | Self::Session, true) => Err(WRONG_METHOD),
        }
    }

    async fn on_a_cluster(
        self,
        is_post: bool,
        cluster: &str,
        context: &mut Context<'_>,
    ) -> Result<Response, Rejection> {
        match (self, is_post) {
            (Self::Login, false) => ticket::ask(context),
            (Self::Callback, false) => ticket::redeem(context, cluster),
            (Self::Logout, false) => logout::end_on_cluster(context, cluster),
            (Self::Renew, true) => renew::ask(context),
            (Self::Renew, false) => renew::redeem(context, cluster),
            (Self::Session, false) => renew::status(context).await,
            (_, true) => Err(WRONG_METHOD),
        }
    }
}

/// The cookies of a request to these routes.
///
/// If a proxy cuts a path off and does not say so, the address of the sign-in form is the first
/// sign of it. The browser then remembers it, so that two gateways on one host keep their cookies
/// apart.
pub fn cookies_for(request: &Request, router: &Router) -> Cookies {
    let public_url = router.public_url.as_ref();
    let is_unknown = public_url.is_none() && base_path(request, None).is_empty();
    let is_our_form =
        request.method() == Method::POST && is_cross_origin(request, public_url) == Some(false);
    let Some(path) = path_of_form(request).filter(|_| is_unknown && is_our_form) else {
        return Cookies::of(request, router);
    };
    let mut cookies = Cookies::under(&path, request, router);
    cookies.remember_base_path(&path);
    cookies
}

fn path_of_form(request: &Request) -> Option<String> {
    let page = Url::parse(request.headers().get(REFERER)?.to_str().ok()?).ok()?;
    let path = page.path().strip_suffix("/auth/login")?;
    is_base_path(path).then(|| path.into())
}
