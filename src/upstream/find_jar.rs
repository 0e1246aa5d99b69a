//! Sends a request for an uploaded jar to the replica that has it. It asks, since another gateway may have uploaded it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::StatusCode;

use super::call::{Call, Caller};
use super::pick_replica::Only;
use crate::clusters::pool::Replica;
use crate::clusters::router::Prefix;
use crate::flink::Operation;
use crate::flink::wire::JarList;
use crate::service::body::{Body, Request, Response, buffered};
use crate::service::failure::{Failure, NotSent};
use crate::service::untyped::{Middleware, Next};

/// Flink opens every jar to list it.
const TIMEOUT: Duration = Duration::from_secs(20);
const LARGEST_LIST: usize = 4 * 1024 * 1024;

/// Inserts `Only`.
#[derive(Clone)]
pub(super) struct FindJar;

impl Middleware for FindJar {
    type Error = Failure;

    async fn handle(
        &self,
        request: &mut Request,
        next: &impl Next<Failure>,
    ) -> Result<Response, Failure> {
        let call = Call::of(request);
        if let Some(jar) = &call.jar
            && let Some(holder) = Box::pin(holder_of(jar, call, next)).await?
        {
            request.extensions_mut().insert(Only(holder));
        }
        next.run(request).await
    }
}

/// `None` if any replica will do, be it only to say that there is no such jar.
async fn holder_of(
    jar: &str,
    call: &Call,
    next: &impl Next<Failure>,
) -> Result<Option<Arc<Replica>>, NotSent> {
    let backend = &call.cluster.backend;
    if backend.names.are_due() {
        backend
            .names
            .look_up(&backend.pool, call.limits().connect_timeout.0)
            .await;
    }
    let replicas = backend.pool.replicas(|all| all.in_order());
    // A site's addresses are gateways, which ask for themselves.
    if replicas.len() < 2 || call.cluster.spec.is_at_a_site() {
        return Ok(None);
    }
    let asking = replicas
        .into_iter()
        .map(|replica| async { (has(&replica, jar, call, next).await, replica) });
    let (mut answers, mut is_any_silent) = (FuturesUnordered::from_iter(asking), false);
    while let Some((has_it, replica)) = answers.next().await {
        if has_it == Some(true) {
            return Ok(Some(replica));
        }
        is_any_silent |= has_it.is_none();
    }
    if is_any_silent {
        Err(NotSent::JarOutOfReach)
    } else {
        Ok(None)
    }
}

/// `None` if it does not say.
async fn has(
    replica: &Arc<Replica>,
    jar: &str,
    call: &Call,
    next: &impl Next<Failure>,
) -> Option<bool> {
    let (cluster, caller) = (call.cluster.clone(), Caller::Gateway { timeout: TIMEOUT });
    let call = Arc::new(Call::new(
        cluster,
        &Operation::ListJars.into(),
        Prefix::OwnOrigin,
        caller,
        call.payer.clone(),
    ));
    let request = http::Request::get("/jars");
    let mut request = request
        .extension(call.clone())
        .extension(Only(replica.clone()))
        .body(Body::default())
        .ok()?;
    let response = match next.run(&mut request).await {
        // It takes no requests while it is a standby.
        Err(Failure::NotSent(NotSent::Standby)) => return Some(false),
        outcome => buffered(outcome.ok()?, LARGEST_LIST, &call.payer)
            .await
            .ok()?,
    };
    let list = serde_json::from_slice::<JarList>(response.body().as_full()?);
    match response.status() {
        StatusCode::OK | StatusCode::NOT_FOUND => {
            Some(list.is_ok_and(|list| list.files.iter().any(|file| file.id == jar)))
        }
        _ => None,
    }
}
