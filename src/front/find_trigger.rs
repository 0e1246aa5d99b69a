//! Finds the status of a stop, savepoint or checkpoint by its job's id alone, by asking the clusters that have the id.
//!
//! A stopped job is live nowhere, and another gateway may have sent the stop. The answer that is found is the one that
//! the client gets, since an application's JobManager exits once it has given it.

use std::sync::Arc;

use http::StatusCode;

use super::locate::not_found;
use super::stages::Charged;
use super::state::Gateway;
use super::target::{Route, Target};
use crate::fleet::{Care, Miss};
use crate::flink::{ClusterName, Operation, Subject};
use crate::service::body::{Body, Request, Response, head_of};
use crate::service::layer::{Middleware, Next};
use crate::service::rejection::Rejection;
use crate::upstream::Call;

const MOST_ASKED: usize = 16;

#[derive(Clone)]
pub(super) struct FindTrigger(pub &'static Gateway);

impl Middleware for FindTrigger {
    type Needs = Charged;
    type Gives = Charged;
    type Error = Rejection;

    async fn handle(
        &self,
        request: &mut Request,
        charged: &Charged,
        next: &impl Next<Charged>,
    ) -> Result<Response, Rejection> {
        let route = &charged.caller.route;
        match (&route.target, route.classification.operation) {
            (&Target::ById(subject), Operation::TriggerStatus) => {
                Box::pin(find(self.0, subject, request, charged, next)).await
            }
            _ => next.run(request, charged).await,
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
    charged: &Charged,
    next: &impl Next<Charged>,
) -> Result<Response, Rejection> {
    let fleet = &gateway.fleet;
    let record = &charged.caller.arrival.record;
    let visible = |name: &str| charged.caller.identity.sees(name);
    let mut tries = Vec::<Try>::new();
    let mut miss = None;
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
                let mut by_name = charged.clone();
                by_name.caller.route = Arc::new(Route {
                    target: Target::Cluster(cluster),
                    ..Route::clone(&charged.caller.route)
                });
                let outcome = next.run(&mut copy, &by_name).await;
                tries.push(Try {
                    cluster: name,
                    call: record.lock().call.take(),
                    outcome,
                });
            }
        }
        if is_last_round || tries.iter().any(Try::knows_it) {
            break;
        }
        miss = fleet
            .search(subject, Care::None, visible, &charged.payer)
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
    let mut record = record.lock();
    record.located = best.call.as_ref().map(|call| call.cluster.clone());
    record.call = best.call;
    best.outcome
}
