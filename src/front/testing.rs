//! Tests one layer of the front alone.

use std::sync::Arc;

use arc_swap::ArcSwap;
use serde_json::Value;

use super::record::{Record, Route, Target};
use super::state::Snapshot;
use crate::auth::Auth;
use crate::clusters::registry::test_cluster_with;
use crate::clusters::router::{Prefix, Router};
use crate::config::{Access, Config};
use crate::flink::classify;
use crate::server::test_client;
use crate::service::body::{self, Body, Request, Response};
use crate::service::budget::{Budget, Plan, Priority};
use crate::service::rejection::Rejection;
use crate::service::untyped::{Middleware, NextFn, leak};
use crate::upstream::{Call, Caller};

pub(super) struct Setting {
    pub snapshot: &'static ArcSwap<Snapshot>,
    config: Config,
}

impl Setting {
    /// `file` is the configuration.
    pub fn new(file: Value) -> Self {
        let config: Config = serde_json::from_value(file).unwrap();
        let auth = Auth::load(
            &Access::of(&config),
            &mut Default::default(),
            &mut Default::default(),
            None,
        )
        .into();
        let snapshot = Snapshot {
            registry: Arc::default(),
            router: Router::new(&config).into(),
            auth,
            log: config.log,
        };
        Self {
            snapshot: leak(ArcSwap::from_pointee(snapshot)),
            config,
        }
    }

    /// An anonymous caller's request on the origin of the cluster `a`, with all that the front learns about it.
    pub fn request(&self, line: &str, headers: &[(&str, &str)]) -> Request {
        let ((method, target), client) = (line.split_once(' ').unwrap(), test_client(1));
        let request = http::Request::builder()
            .method(method)
            .uri(target)
            .extension(client.clone());
        let request = headers.iter().fold(request, |request, (name, value)| {
            request.header(*name, *value)
        });
        let mut request = request.body(Body::default()).unwrap();

        let (cluster, identity) = (
            test_cluster_with(&self.config),
            self.snapshot.load().auth.anonymous.clone(),
        );
        let payer = leak(Budget::new(Plan::new(1 << 30, 1024, 100)))
            .own_work(Arc::default(), Priority::Ordinary);
        let (classification, prefix) = (
            classify(request.method(), request.uri().path()),
            Prefix::OwnOrigin,
        );
        let mut record = Record::new(client.peer.ip(), self.config.log, false);
        let caller = Caller::Client {
            name: identity.name.clone(),
            connection: client,
        };
        record.call = Some(
            Call::new(
                cluster.clone(),
                &classification,
                prefix,
                caller,
                payer.clone(),
            )
            .into(),
        );
        record.route = Some(Route {
            target: Target::Cluster(cluster),
            prefix,
            classification,
        });
        (record.identity, record.payer) = (Some(identity), Some(payer));
        request.extensions_mut().insert(record);
        request
    }
}

/// The rest of the list responds with 200 and 2 KiB of JSON.
pub(super) async fn through(
    layer: impl Middleware<Error = Rejection>,
    request: &mut Request,
) -> Result<Response, Rejection> {
    let respond = |_: &mut Request| {
        std::future::ready(Ok(body::response(
            http::StatusCode::OK,
            body::JSON,
            vec![b' '; 2048],
        )))
    };
    layer.handle(request, &NextFn(respond)).await
}

/// The reason for which the layer refuses the request, or "passed".
pub(super) async fn verdict(
    layer: impl Middleware<Error = Rejection>,
    mut request: Request,
) -> &'static str {
    through(layer, &mut request)
        .await
        .map_or_else(|rejection| rejection.reason.as_str(), |_| "passed")
}
