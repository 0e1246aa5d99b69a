//! One request to the routes under `/auth/`, and all that they need for it.

use std::net::IpAddr;
use std::sync::Arc;

use http::StatusCode;
use http::header::LOCATION;
use serde::de::DeserializeOwned;

use super::home::Home;
use crate::auth::authenticator::Auth;
use crate::auth::guesses::Guesses;
use crate::auth::review::Reviewer;
use crate::auth::session::{Cookies, Session};
use crate::clusters::registry::Registry;
use crate::clusters::router::{LOCAL, Router};
use crate::config::HostName;
use crate::net::tls::ClientCertificate;
use crate::service::body::{self, Request, Response};
use crate::service::budget::Payer;
use crate::service::failure::ClientError;
use crate::service::rejection::{Reason, Rejection};

pub(super) const OFF: Rejection = Rejection::fixed(
    503,
    Reason::SignInUnavailable,
    "signing in is off, as the gateway cannot use its auth.session or auth.oidc section; \
     its log says why",
);

/// An extension of the response that has signed this subject in or out, or refused to. It is
/// audited.
#[derive(Clone)]
pub struct Signed(pub Arc<str>);

pub struct Context<'a> {
    pub request: &'a mut Request,
    /// The cluster whose origin this is. `None` on the gateway's own.
    pub cluster: Option<Box<str>>,
    pub address: IpAddr,
    pub certificate: Option<&'a ClientCertificate>,
    pub payer: Arc<Payer>,
    pub cookies: Cookies,
    pub auth: Arc<Auth>,
    pub router: Arc<Router>,
    pub registry: Arc<Registry>,
    pub reviewer: &'static Reviewer,
    pub guesses: &'static Guesses,
}

impl Context<'_> {
    pub(super) fn query<T: DeserializeOwned>(&self) -> Result<T, Rejection> {
        let query = self.request.uri().query().unwrap_or_default();
        serde_urlencoded::from_str(query).map_err(|_| ClientError::Malformed.into())
    }

    pub(super) fn home(&self) -> Result<Home, Rejection> {
        Home::of(self.request, &self.router, self.cluster.is_some()).ok_or(Rejection::fixed(
            403,
            Reason::NoPublicUrl,
            "signing in here needs the address of the gateway's own pages; \
             whoever runs it must set public_url",
        ))
    }

    /// This origin's session, whatever its credential is now worth.
    pub(super) fn session(&self) -> Option<Session> {
        self.auth
            .sessions
            .read(&self.cookies, self.cluster.as_deref())
    }

    pub(super) fn session_id(&self) -> Option<String> {
        self.auth.sessions.id_in(&self.cookies)
    }

    /// The cluster whose origin has this host, which anyone may have written into a link.
    pub(super) fn cluster_at(&self, host: &str, home: &Home) -> Option<String> {
        let is_as_we_write_it = host
            .parse::<HostName>()
            .is_ok_and(|name| name.as_str() == host);
        let is_in_reach = home.is_local() || !host.ends_with(LOCAL);
        let cluster = self.router.cluster_at(&self.registry, host)?;
        (is_as_we_write_it && is_in_reach).then(|| cluster.into())
    }
}

pub fn redirect(status: StatusCode, location: &str) -> Result<Response, Rejection> {
    let location = location.try_into().map_err(|_| ClientError::Malformed)?;
    let mut response = body::response(status, body::HTML, "");
    response.headers_mut().insert(LOCATION, location);
    Ok(response)
}

pub(super) fn see_other(location: &str) -> Result<Response, Rejection> {
    redirect(StatusCode::SEE_OTHER, location)
}
