//! Signing in and out, in a browser. docs/sign-in.md gives the reasons for each step.
//!
//! Credentials are typed, and the provider is visited, only from the gateway's own origin. A cluster's origin gets its
//! session from there.

mod cluster_origins;
mod destination;
mod home;
mod login;
mod logout;
mod pages;

use std::net::IpAddr;
use std::sync::Arc;

use http::header::LOCATION;
use http::{Method, StatusCode};
use serde::de::DeserializeOwned;

pub use destination::login_url;
pub use home::Home;
pub use pages::{refusal_page, ui_bar, untrusted_page};

use crate::auth::{Auth, Cookies, Guesses, Reviewer};
use crate::clusters::forwarded::is_cross_origin;
use crate::clusters::registry::Registry;
use crate::clusters::router::Router;
use crate::service::body::{self, Request, Response};
use crate::service::budget::Payer;
use crate::service::failure::ClientError;
use crate::service::rejection::{Reason, Rejection};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SignInRoute {
    Login,
    Callback,
    Logout,
}

/// An extension of the response that has signed this subject in or out, or refused to. It is audited.
#[derive(Clone)]
pub struct Signed(pub Arc<str>);

/// One request to these routes, and all that they need for it.
pub struct Visit<'a> {
    pub request: &'a mut Request,
    /// The cluster whose origin this is. `None` on the gateway's own.
    pub cluster: Option<Box<str>>,
    pub address: IpAddr,
    pub payer: Arc<Payer>,
    pub cookies: Cookies,
    pub auth: Arc<Auth>,
    pub router: Arc<Router>,
    pub registry: Arc<Registry>,
    pub reviewer: &'static Reviewer,
    pub guesses: &'static Guesses,
}

impl SignInRoute {
    pub fn of(path: &str) -> Option<Self> {
        match path {
            "/auth/login" => Some(Self::Login),
            "/auth/callback" => Some(Self::Callback),
            "/auth/logout" => Some(Self::Logout),
            _ => None,
        }
    }

    /// For the audit and access logs.
    pub fn operation(self) -> &'static str {
        match self {
            Self::Login | Self::Callback => "sign_in",
            Self::Logout => "sign_out",
        }
    }

    pub async fn respond(self, visit: &mut Visit<'_>) -> Result<Response, Rejection> {
        let is_post = match *visit.request.method() {
            Method::GET | Method::HEAD => false,
            Method::POST
                if visit.cluster.is_none() && matches!(self, Self::Login | Self::Logout) =>
            {
                true
            }
            _ => {
                return Err(Rejection::fixed(
                    405,
                    Reason::BadRequest,
                    "this route of the gateway does not take that method",
                ));
            }
        };
        if is_post && is_cross_origin(visit.request, visit.router.public_url.as_ref()) == Some(true)
        {
            return Err(Rejection::fixed(
                403,
                Reason::CrossSite,
                "only the gateway's own page may sign someone in or out",
            ));
        }
        match (self, visit.cluster.is_some()) {
            (Self::Login, false) if is_post => login::submit(visit).await,
            (Self::Login, false) => login::open(visit).await,
            (Self::Callback, false) => login::callback(visit).await,
            (Self::Logout, false) if is_post => logout::submit(visit).await,
            (Self::Logout, false) => logout::open(visit).await,
            (Self::Login, true) => cluster_origins::ask_for_ticket(visit),
            (Self::Callback, true) => cluster_origins::redeem_ticket(visit),
            (Self::Logout, true) => cluster_origins::end_session(visit),
        }
    }
}

impl Visit<'_> {
    fn query<T: DeserializeOwned>(&self) -> Result<T, Rejection> {
        serde_urlencoded::from_str(self.request.uri().query().unwrap_or_default())
            .map_err(|_| ClientError::Malformed.into())
    }

    fn home(&self) -> Result<Home, Rejection> {
        Home::of(self.request, &self.router, self.cluster.is_some()).ok_or(Rejection::fixed(
            403,
            Reason::NoPublicUrl,
            "signing in here needs the address of the gateway's own pages; whoever runs it must set public_url",
        ))
    }
}

pub fn redirect(status: StatusCode, location: &str) -> Result<Response, Rejection> {
    let mut response = body::response(status, body::HTML, "");
    response.headers_mut().insert(
        LOCATION,
        location.try_into().map_err(|_| ClientError::Malformed)?,
    );
    Ok(response)
}

fn see_other(location: &str) -> Result<Response, Rejection> {
    redirect(StatusCode::SEE_OTHER, location)
}
