//! Settles which cluster a request goes to, by the job's id if it names no cluster.

use std::sync::Arc;

use super::record::{Record, Target};
use super::savepoint::leaves_the_job_running;
use super::state::Gateway;
use crate::clusters::registry::Cluster;
use crate::fleet::{Care, Miss};
use crate::flink::{ClusterName, Operation, Subject};
use crate::server::Client;
use crate::service::body::{Request, Response};
use crate::service::rejection::{Reason, Rejection};
use crate::service::untyped::{Middleware, Next, extension};
use crate::upstream::{Call, Caller};

/// Sets `Record::call` and inserts the `Call`, unless the route is one of the gateway's own.
#[derive(Clone)]
pub(super) struct Locate(pub &'static Gateway);

impl Middleware for Locate {
    type Error = Rejection;

    async fn handle(&self, request: &mut Request, next: &impl Next) -> Result<Response, Rejection> {
        let cluster = match &Record::of(request).route().target {
            Target::Cluster(cluster) => Some(cluster.clone()),
            Target::UnknownCluster(name) => return Err(unknown_cluster(name)),
            Target::NoClusterNamed | Target::UnknownHost => return Err(NO_CLUSTER_NAMED),
            Target::SignIn(..) => None,
            _ if !self.0.snapshot.load().registry.complete => return Err(STILL_DISCOVERING),
            Target::Own(_) => None,
            &Target::ById(subject) => Some(Box::pin(find(self.0, request, subject)).await?),
        };
        if let Some(cluster) = cluster {
            attach_call(request, cluster)?;
        }
        next.run(request).await
    }
}

fn attach_call(request: &mut Request, cluster: Arc<Cluster>) -> Result<(), Rejection> {
    let connection = extension::<Arc<Client>>(request).clone();
    let record = Record::of_mut(request);
    let (route, caller) = (
        record.route(),
        Caller::Client {
            name: record.identity().name.clone(),
            connection,
        },
    );
    record.payer().bind(&cluster.backend.account)?;
    let mut call = Call::new(
        cluster,
        &route.classification,
        route.prefix,
        caller,
        record.payer().clone(),
    );
    call.timings = record.is_timed.then(Box::default);
    let call = record.call.insert(call.into()).clone();
    request.extensions_mut().insert(call);
    Ok(())
}

async fn find(
    gateway: &Gateway,
    request: &mut Request,
    subject: Subject,
) -> Result<Arc<Cluster>, Rejection> {
    let operation = Record::of(request).route().classification.operation;
    let care = match operation {
        _ if operation.is_harmless() => Care::None,
        Operation::Checkpoint | Operation::Heartbeat => Care::Holders,
        Operation::Savepoint if leaves_the_job_running(request).await? => Care::Holders,
        _ => Care::Fleet,
    };
    let record = Record::of_mut(request);
    let (identity, needed) = (record.identity().clone(), record.route().needed_role());
    let found = gateway
        .fleet
        .locate(subject, care, |name| identity.sees(name), record.payer());
    let name = found.await.map_err(|miss| not_found(subject, &miss))?;
    let snapshot = gateway.snapshot.load();
    let cluster = snapshot
        .registry
        .get(name.as_str())
        .ok_or_else(|| unknown_cluster(name.as_str()))?;
    record.located = Some(cluster.clone());
    if identity.role_on(name.as_str()) < Some(needed) {
        return Err(snapshot
            .auth
            .refusal(&identity, needed, Some(name.as_str())));
    }
    Ok(cluster.clone())
}

const NO_CLUSTER_NAMED: Rejection = Rejection::fixed(
    400,
    Reason::NoClusterNamed,
    "only a cluster can serve this; put /clusters/NAME before the path, as in \
     `flink run -m http://GATEWAY/clusters/NAME`. /clusters lists the names",
);

const STILL_DISCOVERING: Rejection = Rejection::fixed(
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
