//! Refuses a caller who lacks the role that the operation needs.

use arc_swap::ArcSwap;

use super::record::{Record, Target};
use super::state::Snapshot;
use crate::auth::sign_in::SignInRoute;
use crate::clusters::router::UNKNOWN_HOST;
use crate::service::body::{Request, Response};
use crate::service::rejection::Rejection;
use crate::service::untyped::{Middleware, Next};

/// A request by id needs the role on some cluster here, and on its own once `locate` has found that.
#[derive(Clone)]
pub(super) struct Authorize(pub &'static ArcSwap<Snapshot>);

impl Middleware for Authorize {
    type Error = Rejection;

    async fn handle(&self, request: &mut Request, next: &impl Next) -> Result<Response, Rejection> {
        authorize(self.0, request)?;
        next.run(request).await
    }
}

fn authorize(snapshot: &ArcSwap<Snapshot>, request: &Request) -> Result<(), Rejection> {
    let record = Record::of(request);
    let (route, identity) = (record.route(), record.identity());
    let (role, cluster) = match &route.target {
        // By the name alone, so the response is the same whether or not such a cluster exists.
        Target::Cluster(cluster) => (
            identity.role_on(cluster.spec.name.as_str()),
            Some(cluster.spec.name.as_str()),
        ),
        Target::UnknownCluster(name) => (identity.role_on(name), Some(&**name)),
        // To someone who sees only some clusters, an unknown Host looks like that of a hidden one.
        Target::UnknownHost if identity.sees_all() => return Err(UNKNOWN_HOST),
        Target::UnknownHost => (None, Some("")),
        // Someone with no role at all may ask who they are.
        Target::SignIn(route, _) if *route != SignInRoute::WhoAmI || !identity.is_anonymous() => {
            return Ok(());
        }
        Target::Own(_) | Target::SignIn(..) | Target::ById(_) | Target::NoClusterNamed => {
            (identity.best_role(), None)
        }
    };
    if role < Some(route.needed_role()) {
        // A Host does not give its cluster's name away.
        let cluster = if role.is_none() && route.origin().is_some() {
            Some("")
        } else {
            cluster
        };
        return Err(snapshot
            .load()
            .auth
            .refusal(identity, route.needed_role(), cluster));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::front::testing::{Setting, verdict};

    #[tokio::test]
    async fn the_operation_counts_and_not_the_method() {
        let (setting, job) = (
            Setting::new(json!({"auth": {"anonymous": "viewer"}})),
            "ab".repeat(16),
        );
        for (rest, expected) in [("", "passed"), ("/yarn-cancel", "forbidden")] {
            let request = setting.request(&format!("GET /jobs/{job}{rest}"), &[]);
            assert_eq!(
                verdict(Authorize(setting.snapshot), request).await,
                expected
            );
        }
    }
}
