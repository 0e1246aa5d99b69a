//! What a client is told when its request leads to no cluster.

use crate::fleet::{Fleet, LookupError};
use crate::flink::{ClusterName, Subject, lacks_an_id};
use crate::service::rejection::{Reason, Rejection};

const MOST_NAMED: usize = 10;

pub(super) const STILL_DISCOVERING: Rejection = Rejection::fixed(
    503,
    Reason::FleetIncomplete,
    "Kubernetes or a site has not listed all of the clusters; try again, or see the gateway's log",
);

pub(super) fn no_cluster_named(path: &str) -> Rejection {
    let text = if lacks_an_id(path) {
        "this path needs a job's or an application's id, which has 32 hex digits. /jobs/overview \
         lists the jobs, and /jobs/overview?name=NAME finds one by its name"
    } else {
        "only a cluster can serve this; put /clusters/NAME before the path, as in \
         `flink run -m http://GATEWAY/clusters/NAME`. /clusters lists the names"
    };
    Rejection::fixed(400, Reason::NoClusterNamed, text)
}

pub(super) fn unknown_cluster(fleet: &Fleet, name: &str) -> Rejection {
    let text = match name.parse::<ClusterName>() {
        Err(_) => "that is not a cluster's name; /clusters lists the known ones".into(),
        Ok(name) => match fleet.site_named_in(&name).filter(|site| site.is_down()) {
            Some(site) => format!(
                "site {} is down, so the gateway cannot tell whether it has a cluster {name}; \
                 /clusters says why",
                site.name
            ),
            None => {
                format!("no cluster is named {name} at present; /clusters lists the known ones")
            }
        },
    };
    Rejection::new(503, Reason::UnknownCluster, text)
}

pub(super) fn lookup_failed(subject: Subject, error: &LookupError) -> Rejection {
    let noun = subject.noun();
    let id = subject.id();
    match error {
        LookupError::NotFound => {
            let text =
                format!("no cluster has the {noun} {id}; /jobs/overview lists the fleet's jobs");
            Rejection::new(404, Reason::UnknownId, text)
        }
        LookupError::Unlisted(clusters) => {
            let names = list(clusters, ClusterName::to_string);
            let text = format!(
                "the {noun} {id} may be on a cluster that could not be listed: {names}. \
                 Try again, or see /clusters for the cause"
            );
            Rejection::new(503, Reason::FleetIncomplete, text)
        }
        LookupError::Busy => {
            let text = format!(
                "the fleet cannot be searched for the {noun} {id} just now; try again, or put \
                 /clusters/NAME before the path"
            );
            Rejection::new(503, Reason::FleetIncomplete, text)
        }
        LookupError::Ambiguous(owners) => {
            let urls = list(owners, |owner| format!("/clusters/{owner}/{noun}s/{id}"));
            let text = format!(
                "several clusters have the {noun} {id}, so nothing was sent; use one of {urls}"
            );
            Rejection::new(400, Reason::AmbiguousId, text)
        }
        LookupError::Undiscovered => STILL_DISCOVERING,
        LookupError::Exhausted(resource) => (*resource).into(),
    }
}

fn list(clusters: &[ClusterName], show: impl Fn(&ClusterName) -> String) -> String {
    let named: Vec<_> = clusters.iter().take(MOST_NAMED).map(show).collect();
    match clusters.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
