//! Settles which cluster a request goes to, by the job's id if it names no cluster.

use std::sync::Arc;

use super::savepoint::leaves_the_job_running;
use super::stages::{Charged, Located};
use super::state::Gateway;
use super::target::Target;
use crate::clusters::registry::Cluster;
use crate::fleet::{Care, Miss};
use crate::flink::{ClusterName, Operation, Subject};
use crate::service::body::{Request, Response};
use crate::service::layer::{Middleware, Next};
use crate::service::rejection::{Reason, Rejection};
use crate::upstream::{Call, Caller};

#[derive(Clone)]
pub(super) struct Locate(pub &'static Gateway);

impl Middleware for Locate {
    type Needs = Charged;
    type Gives = Located;
    type Error = Rejection;

    async fn handle(
        &self,
        request: &mut Request,
        charged: &Charged,
        next: &impl Next<Located>,
    ) -> Result<Response, Rejection> {
        let cluster = match &charged.caller.route.target {
            Target::Cluster(cluster) => cluster.clone(),
            Target::ById(subject) => Box::pin(find(self.0, request, charged, *subject)).await?,
            Target::UnknownCluster(name) => return Err(unknown_cluster(name)),
            _ => return Err(NO_CLUSTER_NAMED),
        };
        let located = Located {
            caller: charged.caller.clone(),
            call: call_to(cluster, charged)?,
        };
        next.run(request, &located).await
    }
}

fn call_to(
    cluster: Arc<Cluster>,
    Charged { caller, payer }: &Charged,
) -> Result<Arc<Call>, Rejection> {
    payer.bind(&cluster.backend.account)?;
    let client = Caller::Client {
        name: caller.identity.name.clone(),
        connection: caller.arrival.client.clone(),
    };
    let route = &caller.route;
    let mut call = Call::new(
        cluster,
        &route.classification,
        route.prefix,
        client,
        payer.clone(),
    );
    call.timings = caller.arrival.is_timed.then(Box::default);
    let call = Arc::new(call);
    caller.arrival.record.lock().call = Some(call.clone());
    Ok(call)
}

async fn find(
    gateway: &Gateway,
    request: &mut Request,
    Charged { caller, payer }: &Charged,
    subject: Subject,
) -> Result<Arc<Cluster>, Rejection> {
    if !gateway.snapshot.load().registry.complete {
        return Err(STILL_DISCOVERING);
    }
    let operation = caller.route.classification.operation;
    let care = match operation {
        _ if operation.is_harmless() => Care::None,
        Operation::Checkpoint | Operation::Heartbeat => Care::Holders,
        Operation::Savepoint if leaves_the_job_running(request, payer).await? => Care::Holders,
        _ => Care::Fleet,
    };
    let identity = &caller.identity;
    let found = gateway
        .fleet
        .locate(subject, care, |name| identity.sees(name), payer);
    let name = found.await.map_err(|miss| not_found(subject, &miss))?;
    let snapshot = gateway.snapshot.load();
    let cluster = snapshot
        .registry
        .get(name.as_str())
        .ok_or_else(|| unknown_cluster(name.as_str()))?;
    caller.arrival.record.lock().located = Some(cluster.clone());
    let needed = caller.route.needed_role();
    if identity.role_on(name.as_str()) < Some(needed) {
        return Err(snapshot.auth.refusal(identity, needed, Some(name.as_str())));
    }
    Ok(cluster.clone())
}

const NO_CLUSTER_NAMED: Rejection = Rejection::fixed(
    400,
    Reason::NoClusterNamed,
    "only a cluster can serve this; put /clusters/NAME before the path, as in \
     `flink run -m http://GATEWAY/clusters/NAME`. /clusters lists the names",
);

pub(super) const STILL_DISCOVERING: Rejection = Rejection::fixed(
    503,
    Reason::FleetIncomplete,
    "Kubernetes or a site has not listed all of the clusters; try again, or see the gateway's log",
);

fn unknown_cluster(name: &str) -> Rejection {
    let cause = match ClusterName::is_valid(name) {
        true => format!("no cluster is named {name} at present"),
        false => "that is not a cluster's name".into(),
    };
    Rejection::new(
        503,
        Reason::UnknownCluster,
        cause + "; /clusters lists the known ones",
    )
}

pub(super) fn not_found(subject: Subject, miss: &Miss) -> Rejection {
    let (noun, id) = (subject.noun(), subject.id());
    match miss {
        Miss::Nowhere => Rejection::new(
            404,
            Reason::UnknownId,
            format!("no cluster has the {noun} {id}; /jobs/overview lists the fleet's jobs"),
        ),
        Miss::Undiscovered => STILL_DISCOVERING,
        Miss::Exhausted(resource) => (*resource).into(),
        Miss::Unsure(silent) => {
            let silent = list(silent, ClusterName::to_string);
            let text = format!(
                "the {noun} {id} may be on a cluster that does not respond: {silent}. Try again"
            );
            Rejection::new(503, Reason::FleetIncomplete, text)
        }
        Miss::Ambiguous(owners) => {
            let urls = list(owners, |owner| format!("/clusters/{owner}/{noun}s/{id}"));
            let text = format!(
                "several clusters have the {noun} {id}, so nothing was sent; use one of {urls}"
            );
            Rejection::new(400, Reason::AmbiguousId, text)
        }
    }
}

fn list(clusters: &[ClusterName], show: impl Fn(&ClusterName) -> String) -> String {
    let named: Vec<_> = clusters.iter().take(10).map(show).collect();
    match clusters.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
