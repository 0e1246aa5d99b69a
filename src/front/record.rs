//! What the layers have learned about a request.

use std::net::IpAddr;
use std::sync::Arc;

use http::HeaderValue;

use crate::api::OwnRoute;
use crate::auth::sign_in::SignInRoute;
use crate::auth::{Cookies, Identity};
use crate::clusters::registry::Cluster;
use crate::clusters::router::Prefix;
use crate::config::{Log, Role};
use crate::flink::{Classification, Subject};
use crate::service::body::Request;
use crate::service::budget::Payer;
use crate::service::untyped::extension;
use crate::upstream::Call;

/// Each field is set by one layer.
#[derive(Clone)]
pub struct Record {
    /// The caller's, also behind a trusted proxy.
    pub address: IpAddr,
    /// As it was set when the request came.
    pub log: Log,
    /// Whether a log line or a span will say where its time went.
    pub is_timed: bool,
    pub request_id: Option<HeaderValue>,
    pub route: Option<Route>,
    pub identity: Option<Arc<Identity>>,
    pub has_session: bool,
    /// With changes for the response to make.
    pub cookies: Option<Arc<Cookies>>,
    pub payer: Option<Arc<Payer>>,
    /// The cluster that has the id in the path.
    pub located: Option<Arc<Cluster>>,
    pub call: Option<Arc<Call>>,
}

#[derive(Clone)]
pub struct Route {
    pub target: Target,
    pub prefix: Prefix,
    pub classification: Classification,
}

#[derive(Clone)]
pub enum Target {
    Cluster(Arc<Cluster>),
    /// The name is as the request gave it.
    UnknownCluster(Box<str>),
    Own(OwnRoute),
    /// With the cluster whose origin it is, if it is not the gateway's own.
    SignIn(SignInRoute, Option<Box<str>>),
    ById(Subject),
    NoClusterNamed,
    UnknownHost,
}

impl Record {
    pub fn new(address: IpAddr, log: Log, is_timed: bool) -> Self {
        let (request_id, route, identity, has_session, cookies, payer, located, call) =
            Default::default();
        Self {
            address,
            log,
            is_timed,
            request_id,
            route,
            identity,
            has_session,
            cookies,
            payer,
            located,
            call,
        }
    }

    pub fn keep(&mut self, cookies: Cookies) {
        if cookies.has_changes() {
            self.cookies = Some(cookies.into());
        }
    }

    pub fn of(request: &Request) -> &Self {
        extension(request)
    }

    pub fn of_mut(request: &mut Request) -> &mut Self {
        request
            .extensions_mut()
            .get_mut()
            .expect("`observe` comes first in the list")
    }

    pub fn route(&self) -> &Route {
        self.route
            .as_ref()
            .expect("`route` comes earlier in the list")
    }

    pub fn identity(&self) -> &Arc<Identity> {
        self.identity
            .as_ref()
            .expect("`authenticate` comes earlier in the list")
    }

    pub fn payer(&self) -> &Arc<Payer> {
        self.payer
            .as_ref()
            .expect("`charge` comes earlier in the list")
    }

    pub fn is_for_the_fleet(&self) -> bool {
        self.route
            .as_ref()
            .is_some_and(|route| matches!(route.target, Target::Own(_)))
    }

    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        match &self.route.as_ref()?.target {
            Target::Cluster(cluster) => Some(cluster),
            _ => self.located.as_ref(),
        }
    }
}

impl Route {
    pub fn needed_role(&self) -> Role {
        match self.target {
            Target::Own(_) | Target::SignIn(..) => Role::Viewer,
            _ => Role::least_for(self.classification.operation.class()),
        }
    }

    /// The cluster that the Host names. An unknown Host must look like a hidden cluster's, so it names the empty one.
    pub fn origin(&self) -> Option<&str> {
        match &self.target {
            Target::Cluster(cluster) if self.prefix == Prefix::OwnOrigin => {
                Some(cluster.spec.name.as_str())
            }
            Target::UnknownCluster(name) if self.prefix == Prefix::OwnOrigin => Some(name),
            Target::SignIn(_, cluster) => cluster.as_deref(),
            Target::UnknownHost => Some(""),
            _ => None,
        }
    }
}
