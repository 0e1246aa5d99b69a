//! Keeps the jobs of a frozen cluster as they are.

use super::record::Record;
use super::savepoint::leaves_the_job_running;
use crate::flink::{Class, Operation};
use crate::service::body::{Request, Response};
use crate::service::rejection::{Reason, Rejection};
use crate::service::untyped::{Middleware, Next};
use crate::upstream::Call;

#[derive(Clone)]
pub(super) struct EnforceFreeze;

impl Middleware for EnforceFreeze {
    type Error = Rejection;

    async fn handle(&self, request: &mut Request, next: &impl Next) -> Result<Response, Rejection> {
        if let Some(call) = Record::of(request)
            .call
            .as_ref()
            .filter(|call| call.cluster.spec.settings.frozen.is_some())
        {
            let call = call.clone();
            Box::pin(check(request, &call)).await?;
        }
        next.run(request).await
    }
}

async fn check(request: &mut Request, call: &Call) -> Result<(), Rejection> {
    let passes = match call.operation {
        Operation::Cancel | Operation::Stop | Operation::Rescale => false,
        Operation::Savepoint => leaves_the_job_running(request).await?,
        operation => operation.class() != Class::Deploy,
    };
    let Some(reason) = call
        .cluster
        .spec
        .settings
        .frozen
        .as_ref()
        .filter(|_| !passes)
    else {
        return Ok(());
    };
    let (cluster, who) = (
        &call.cluster.spec.name,
        &Record::of(request).identity().name,
    );
    let text = format!(
        "cluster {cluster} is frozen: {reason}. Until the freeze is lifted, nobody, {who} included, can deploy, \
         cancel, stop or rescale; reads, savepoints and checkpoints still work"
    );
    Err(Rejection::new(403, Reason::Frozen, text))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::front::testing::{Setting, verdict};

    #[tokio::test]
    async fn a_savepoint_passes_only_if_it_surely_leaves_the_job_running() {
        let setting = Setting::new(json!({"defaults": {"frozen": "maintenance"}}));
        for (body, expected) in [
            ("{}", "passed"),
            (r#"{"cancel-job":true}"#, "frozen"),
            (r#"{"cancel-job":"true"}"#, "frozen"),
        ] {
            let request =
                setting.request(&format!("POST /jobs/{}/savepoints", "ab".repeat(16)), &[]);
            assert_eq!(
                verdict(
                    EnforceFreeze,
                    request.map(|_| crate::service::body::Body::full(body))
                )
                .await,
                expected,
                "{body}"
            );
        }
    }
}
