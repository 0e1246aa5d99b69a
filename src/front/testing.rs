//! Tests one layer of the front alone.

use std::sync::Arc;

use arc_swap::ArcSwap;
use http::StatusCode;
use serde_json::Value;
use tokio::runtime::Handle;

use super::stages::{Arrival, Authenticated, Charged, Located};
use super::state::{Gateway, Snapshot};
use super::target::{Route, Target};
use crate::auth::{Auth, Reviewer};
use crate::clusters::registry::{Registry, test_cluster_with};
use crate::clusters::router::{Prefix, Router};
use crate::config::{Access, Config};
use crate::flink::classify;
use crate::server::test_client;
use crate::service::body::{self, Body, Request, Response};
use crate::service::budget::{Budget, Plan, Priority};
use crate::service::layer::{Middleware, NextFn, leak};
use crate::service::rejection::Rejection;
use crate::telemetry::Metrics;
use crate::upstream::{Call, Caller};

/// Makes what the layers above would have learned about an anonymous caller's request on the
/// origin of the cluster `a`.
pub(super) struct Fixture {
    pub snapshot: &'static ArcSwap<Snapshot>,
    budget: &'static Budget,
    config: Config,
}

impl Fixture {
    /// `file` is the configuration.
    pub fn new(file: Value) -> Self {
        let config: Config = serde_json::from_value(file).unwrap();
        let access = Access::of(&config);
        let auth = Auth::load(
            &access,
            &mut Default::default(),
            &mut Default::default(),
            None,
        );
        let snapshot = Snapshot {
            registry: Arc::new(Registry::of_one(test_cluster_with(&config))),
            router: Router::new(&config).into(),
            auth: auth.into(),
            log: config.log,
        };
        Self {
            snapshot: leak(ArcSwap::from_pointee(snapshot)),
            budget: leak(Budget::new(Plan::new(1 << 30, 1024, 100))),
            config,
        }
    }

    pub fn gateway(&self) -> &'static Gateway {
        leak(Gateway {
            snapshot: self.snapshot.load_full().into(),
            fleet: Arc::default(),
            budget: self.budget,
            guesses: Default::default(),
            reviewer: Reviewer::new(Handle::current()),
            metrics: Arc::new(Metrics::new().unwrap()),
            spans: None,
        })
    }

    pub fn arrival(&self) -> Arc<Arrival> {
        let client = test_client(1);
        Arc::new(Arrival {
            address: client.peer.ip(),
            client,
            log: self.config.log,
            is_timed: false,
            record: Default::default(),
        })
    }

    pub fn authenticated(&self, request: &Request) -> Arc<Authenticated> {
        let route = Route {
            target: Target::Cluster(test_cluster_with(&self.config)),
            prefix: Prefix::OwnOrigin,
            classification: classify(request.method(), request.uri().path()),
        };
        Arc::new(Authenticated {
            arrival: self.arrival(),
            route: Arc::new(route),
            identity: self.snapshot.load().auth.anonymous.clone(),
            has_session: false,
        })
    }

    pub fn charged(&self, request: &Request) -> Charged {
        Charged {
            caller: self.authenticated(request),
            payer: self.budget.own_work(Arc::default(), Priority::Ordinary),
        }
    }

    pub fn located(&self, request: &Request) -> Located {
        let Charged { caller, payer } = self.charged(request);
        let client = Caller::Client {
            name: caller.identity.name.clone(),
            connection: caller.arrival.client.clone(),
        };
        let cluster = test_cluster_with(&self.config);
        let call = Call::new(
            cluster,
            &caller.route.classification,
            caller.route.prefix,
            client,
            payer,
        );
        Located {
            caller,
            call: Arc::new(call),
        }
    }
}

/// `line` is a method and a path.
pub(super) fn request(line: &str, headers: &[(&str, &str)]) -> Request {
    let (method, target) = line.split_once(' ').unwrap();
    let mut request = http::Request::builder()
        .method(method)
        .uri(target)
        .extension(test_client(1));
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    request.body(Body::default()).unwrap()
}

/// The rest of the list responds with 200 and 2 KiB of JSON.
pub(super) async fn through<M: Middleware<Error = Rejection>>(
    layer: M,
    request: &mut Request,
    known: &M::Needs,
) -> Result<Response, Rejection> {
    let respond = |_: &mut Request, _: &M::Gives| {
        std::future::ready(Ok(body::response(
            StatusCode::OK,
            body::JSON,
            vec![b' '; 2048],
        )))
    };
    layer.handle(request, known, &NextFn(respond)).await
}

/// The reason for which the layer refuses the request, or "passed".
pub(super) async fn verdict<M: Middleware<Error = Rejection>>(
    layer: M,
    mut request: Request,
    known: &M::Needs,
) -> &'static str {
    match through(layer, &mut request, known).await {
        Ok(_) => "passed",
        Err(rejection) => rejection.reason.as_str(),
    }
}
