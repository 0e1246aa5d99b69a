//! Reads a job by its id once more if its cluster says that the job has ended or is gone, although
//! the index has it as live there. It may have been started on another cluster since the last poll.

use http::StatusCode;
use serde::Deserialize;
use tracing::debug;

use super::stages::Charged;
use super::target::Target;
use crate::fleet::Fleet;
use crate::flink::wire::{JobState, error_text};
use crate::flink::{Operation, Subject};
use crate::service::body::{Request, Response, copy_of};
use crate::service::layer::{Middleware, Next};
use crate::service::rejection::Rejection;

#[derive(Clone)]
pub(super) struct FollowMove(pub &'static Fleet);

impl Middleware for FollowMove {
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
        let is_repeatable =
            route.classification.operation.is_harmless() && request.body().as_full().is_some();
        match route.target {
            Target::ById(subject) if is_repeatable => {
                Box::pin(read(self.0, subject, request, charged, next)).await
            }
            _ => next.run(request, charged).await,
        }
    }
}

async fn read(
    fleet: &Fleet,
    subject: Subject,
    request: &mut Request,
    charged: &Charged,
    next: &impl Next<Charged>,
) -> Result<Response, Rejection> {
    let caller = &charged.caller;
    let operation = caller.route.classification.operation;
    let response = next.run(&mut copy_of(request), charged).await?;
    if !says_it_is_over(&response, operation) {
        return Ok(response);
    }
    let asked = caller.arrival.record.lock().located.clone();
    let Some(asked) = asked.filter(|cluster| fleet.is_live_on(subject, &cluster.spec.name)) else {
        return Ok(response);
    };
    debug!(id = %subject.id(), cluster = %asked.spec.name, "the index was out of date; looking again");
    drop(response);
    fleet.list_again(&asked.spec.name).await;
    next.run(request, charged).await
}

fn says_it_is_over(response: &Response, operation: Operation) -> bool {
    #[derive(Deserialize)]
    struct Job {
        #[serde(alias = "status")]
        state: JobState,
    }
    let Some(body) = response.body().as_full() else {
        return false;
    };
    match response.status() {
        // Flink also says 404 of a part that a live job lacks, such as checkpoints.
        StatusCode::NOT_FOUND => error_text(body).is_some_and(|text| {
            text.contains("not found") || text.contains("FlinkJobNotFoundException")
        }),
        StatusCode::OK if operation == Operation::Job => {
            serde_json::from_slice(body).is_ok_and(|job: Job| !job.state.is_live())
        }
        _ => false,
    }
}
