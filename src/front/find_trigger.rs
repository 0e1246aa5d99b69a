//! Finds the status of a stop, savepoint or checkpoint by its job's id alone, by asking the
//! clusters that have the id.
//!
//! A stopped job is live nowhere, and another gateway may have sent the stop. The response that is
//! found is the one that the client gets, since an application's JobManager exits once it has
//! given it.

use std::sync::Arc;

use http::StatusCode;
use tracing::debug;

use super::not_located::lookup_failed;
use super::stages::Charged;
use super::state::Gateway;
use super::target::{Route, Target};
use crate::clusters::registry::Cluster;
use crate::fleet::LookupError;
use crate::flink::{ClusterName, Operation, Subject};
use crate::service::body::{Request, Response, copy_of};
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
                let search = TriggerSearch {
                    gateway: self.0,
                    subject,
                    request,
                    charged,
                    attempts: Vec::new(),
                };
                Box::pin(search.run(next)).await
            }
            _ => next.run(request, charged).await,
        }
    }
}

/// What one cluster said.
struct Attempt {
    cluster: ClusterName,
    call: Option<Arc<Call>>,
    outcome: Result<Response, Rejection>,
}

impl Attempt {
    fn status(&self) -> Option<StatusCode> {
        self.outcome.as_ref().ok().map(|response| response.status())
    }

    fn knows_it(&self) -> bool {
        self.status() == Some(StatusCode::OK)
    }

    fn denies_it(&self) -> bool {
        self.status() == Some(StatusCode::NOT_FOUND)
    }
}

struct TriggerSearch<'a> {
    gateway: &'a Gateway,
    subject: Subject,
    request: &'a Request,
    charged: &'a Charged,
    attempts: Vec<Attempt>,
}

impl TriggerSearch<'_> {
    async fn run(mut self, next: &impl Next<Charged>) -> Result<Response, Rejection> {
        self.ask_holders(next).await;
        if !self.is_found() {
            let Charged { caller, payer } = self.charged;
            let visible = |name: &str| caller.identity.sees(name);
            let fleet = &self.gateway.fleet;
            let searched = fleet.search_for_holders(self.subject, visible, payer).await;
            self.ask_holders(next).await;
            // One cluster's 404 proves nothing while another may have the job.
            if let Err(error) = searched
                && self.attempts.iter().all(Attempt::denies_it)
            {
                debug!(id = %self.subject.id(), ?error, "no cluster knows the trigger");
                return Err(lookup_failed(self.subject, &error));
            }
        }
        self.best_response()
    }

    fn is_found(&self) -> bool {
        self.attempts.iter().any(Attempt::knows_it)
    }

    /// Asks each at most once. Those that are down may hang, so they are the last resort.
    async fn ask_holders(&mut self, next: &impl Next<Charged>) {
        let visible = |name: &str| self.charged.caller.identity.sees(name);
        let mut holders = self.gateway.fleet.holders(self.subject, visible);
        holders.sort_by_key(|holder| !holder.is_up);
        for holder in holders {
            if self.attempts.len() == MOST_ASKED || !holder.is_up && self.is_found() {
                break;
            }
            let is_asked = self.attempts.iter().any(|it| it.cluster == holder.cluster);
            let registry = self.gateway.snapshot.load().registry.clone();
            if !is_asked && let Some(cluster) = registry.get(holder.cluster.as_str()) {
                self.ask(cluster, next).await;
            }
        }
    }

    /// Sends a copy of the request, as if it had named the cluster.
    async fn ask(&mut self, cluster: &Arc<Cluster>, next: &impl Next<Charged>) {
        let mut copy = copy_of(self.request);
        let mut by_name = self.charged.clone();
        Arc::make_mut(&mut by_name.caller).route = Arc::new(Route {
            target: Target::Cluster(cluster.clone()),
            ..Route::clone(&self.charged.caller.route)
        });
        let outcome = next.run(&mut copy, &by_name).await;
        let attempt = Attempt {
            cluster: cluster.spec.name.clone(),
            call: self.charged.caller.arrival.record.lock().call.take(),
            outcome,
        };
        let id = self.subject.id();
        debug!(%id, cluster = %attempt.cluster, status = ?attempt.status(), "asked for a trigger");
        self.attempts.push(attempt);
    }

    fn best_response(self) -> Result<Response, Rejection> {
        let knowing = self.attempts.iter().filter(|attempt| attempt.knows_it());
        let knowing: Vec<_> = knowing.map(|attempt| attempt.cluster.clone()).collect();
        if knowing.len() > 1 {
            let error = LookupError::Ambiguous(knowing);
            return Err(lookup_failed(self.subject, &error));
        }
        // A failure beats a 404, since the cluster that failed may be the one that has it.
        let rank = |attempt: &Attempt| (!attempt.knows_it(), attempt.denies_it());
        let Some(best) = self.attempts.into_iter().min_by_key(rank) else {
            return Err(lookup_failed(self.subject, &LookupError::Undiscovered));
        };
        let mut record = self.charged.caller.arrival.record.lock();
        record.located = best.call.as_ref().map(|call| call.cluster.clone());
        record.call = best.call;
        best.outcome
    }
}
