//! Gives the request's lease a connection to the right replica, and notes how that replica did.

use std::sync::Arc;

use tracing::info;

use super::call::Call;
use super::retry::MayGoBetter;
use super::timings::Phase;
use crate::clusters::pool::Replica;
use crate::service::body::{Request, Response};
use crate::service::failure::{ClientError, Failure, MaybeSent, NotSent};
use crate::service::untyped::{Middleware, Next};

/// The extension of a request that only this replica can serve.
#[derive(Clone)]
pub(super) struct Only(pub Arc<Replica>);

#[derive(Clone)]
pub(super) struct PickReplica;

impl Middleware for PickReplica {
    type Error = Failure;

    async fn handle(
        &self,
        request: &mut Request,
        next: &impl Next<Failure>,
    ) -> Result<Response, Failure> {
        let call = Call::of(request);
        let (replica, is_reused) = connect(request, call).await?;
        if let Some(timings) = &call.timings {
            timings.lock().address = Some(replica.address);
        }
        let outcome = next.run(request).await;
        match &outcome {
            // To a client's request a 500 is often the client's mistake; to the gateway's own it is not.
            Ok(response)
                if response.status().is_server_error() && Call::of(request).client().is_some() => {}
            Ok(response) => replica.set_down(response.status().is_server_error()),
            Err(failure) if note_failure(*failure, Call::of(request), &replica, is_reused) => {
                request.extensions_mut().insert(MayGoBetter);
            }
            Err(_) => {}
        }
        outcome
    }
}

/// Also says whether the connection has carried a request before.
async fn connect(request: &Request, call: &Call) -> Result<(Arc<Replica>, bool), Failure> {
    let lease = call.lease();
    let (backend, limit) = (&call.cluster.backend, call.limits().connect_timeout.0);
    let only = request
        .extensions()
        .get()
        .map(|Only(replica)| replica.clone());
    call.enter(Some(Phase::Connecting));
    let mut wanted = only.clone().map(Some);
    if backend.names.are_due() {
        Box::pin(backend.names.look_up(&backend.pool, limit)).await;
        wanted.get_or_insert_with(|| backend.pool.replicas(|all| all.current().cloned()));
    }
    // A stream cannot be sent again, so it does not risk a connection that may have gone stale.
    let suits = |replica: &Arc<Replica>| {
        request.body().as_full().is_some()
            && wanted
                .is_none_or(|wanted| wanted.is_some_and(|wanted| Arc::ptr_eq(&wanted, replica)))
    };
    if let Some(replica) = lease.keep_connection_if(suits) {
        return Ok((replica, true));
    }
    let is_free_to_pick = only.is_none();
    let mut connection = Box::pin(backend.connect(only, limit)).await?;
    let address = connection.replica.address;
    if is_free_to_pick && let Some(before) = backend.pool.replicas(|all| all.note_in_use(address)) {
        info!(cluster = %call.cluster.spec.listed_as(), from = %before, to = %address, "requests go to another replica");
    }
    if !call.operation.is_harmless() && call.is_abandoned() {
        return Err(ClientError::Left.into());
    }
    if backend.pool.is_closed() {
        return Err(NotSent::Removed.into());
    }
    connection.idle_permit = call.payer.idle_socket();
    let replica = connection.replica.clone();
    lease.put(connection);
    Ok((replica, false))
}

/// Gives whether another connection may do better.
fn note_failure(failure: Failure, call: &Call, replica: &Replica, is_reused: bool) -> bool {
    match failure {
        Failure::NotSent(NotSent::Standby) => {
            replica.set_down(true);
            return call
                .cluster
                .backend
                .pool
                .replicas(|all| all.current().is_some_and(|next| !next.is_down()));
        }
        Failure::Client(_)
        | Failure::MaybeSent(MaybeSent::Exhausted(_))
        | Failure::NotSent(NotSent::Refused(_)) => {}
        // A stale connection says nothing about its replica.
        _ if is_reused && failure != MaybeSent::TimedOut.into() => return true,
        // A log may fail for a TaskManager's sake; a plain read that fails speaks of the replica.
        _ if call.operation.is_harmless() && !call.operation.is_long() => replica.set_down(true),
        _ => {}
    }
    false
}
