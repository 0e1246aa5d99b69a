//! Finds the status of a stop, savepoint or checkpoint by its job's id alone, by asking the clusters that have the id.
//!
//! A stopped job is live nowhere, and another gateway may have sent the stop. The answer that is found is the one that
//! the client gets, since an application's JobManager exits once it has given it.

use std::sync::Arc;

use http::StatusCode;

use super::locate::not_found;
use super::record::{Record, Route, Target};
use super::state::Gateway;
use crate::fleet::{Care, Miss};
use crate::flink::{ClusterName, Operation, Subject};
use crate::service::body::{Body, Request, Response, head_of};
use crate::service::rejection::Rejection;
use crate::service::untyped::{Middleware, Next};
use crate::upstream::Call;

const MOST_ASKED: usize = 16;

#[derive(Clone)]
pub(super) struct FindTrigger(pub &'static Gateway);

impl Middleware for FindTrigger {
    type Error = Rejection;

    async fn handle(&self, request: &mut Request, next: &impl Next) -> Result<Response, Rejection> {
        let route = Record::of(request).route();
        match (&route.target, route.classification.operation) {
            (&Target::ById(subject), Operation::TriggerStatus) => {
                Box::pin(find(self.0, subject, request, next)).await
            }
            _ => next.run(request).await,
        }
    }
}

struct Try {
    cluster: ClusterName,
    call: Option<Arc<Call>>,
    outcome: Result<Response, Rejection>,
}

impl Try {
    fn status(&self) -> Option<StatusCode> {
        self.outcome.as_ref().ok().map(|response| response.status())
    }

    fn knows_it(&self) -> bool {
        self.status() == Some(StatusCode::OK)
    }
}

async fn find(
    gateway: &Gateway,
    subject: Subject,
    request: &mut Request,
    next: &impl Next,
) -> Result<Response, Rejection> {
    let record = Record::of(request);
    let (fleet, visible) = (&gateway.fleet, |name: &str| record.identity().sees(name));
    let (mut tries, mut miss) = (Vec::<Try>::new(), None);
    for is_last_round in [false, true] {
        let mut holders = fleet.holders(subject, visible);
        holders.sort_by_key(|(_, is_up)| !is_up);
        for (name, is_up) in holders {
            let is_needed = tries
                .iter()
                .all(|done| done.cluster != name && (is_up || !done.knows_it()));
            let cluster = gateway.snapshot.load().registry.get(name.as_str()).cloned();
            if let Some(cluster) = cluster.filter(|_| is_needed && tries.len() < MOST_ASKED) {
                let mut copy = head_of(request);
                *copy.body_mut() =
                    Body::full(request.body().as_full().cloned().unwrap_or_default());
                Record::of_mut(&mut copy).route = Some(Route {
                    target: Target::Cluster(cluster),
                    ..record.route().clone()
                });
                let outcome = next.run(&mut copy).await;
                tries.push(Try {
                    cluster: name,
                    call: Record::of_mut(&mut copy).call.take(),
                    outcome,
                });
            }
        }
        if is_last_round || tries.iter().any(Try::knows_it) {
            break;
        }
        miss = fleet
            .search(subject, Care::None, visible, record.payer())
            .await
            .err();
    }
    let knowing: Vec<_> = tries
        .iter()
        .filter(|one| one.knows_it())
        .map(|one| one.cluster.clone())
        .collect();
    if knowing.len() > 1 {
        return Err(not_found(subject, &Miss::Ambiguous(knowing)));
    }
    // A cluster that failed may be the one that has it.
    let best = tries
        .into_iter()
        .min_by_key(|one| (!one.knows_it(), one.status() == Some(StatusCode::NOT_FOUND)));
    let Some(best) = best else {
        return Err(not_found(subject, &miss.unwrap_or(Miss::Undiscovered)));
    };
    let record = Record::of_mut(request);
    (record.located, record.call) = (
        best.call.as_ref().map(|call| call.cluster.clone()),
        best.call,
    );
    best.outcome
}
