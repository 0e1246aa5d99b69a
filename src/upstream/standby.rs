//! Reads a 307 to the request's own path. A standby, such as YARN's ResourceManager, responds so to
//! send the request to the active replica.
//!
//! It is never passed on: kept on the cluster's route it would be a redirect to itself, and a
//! client that followed it would send its request again and again.

use http::StatusCode;
use http::header::LOCATION;
use url::Url;

use super::call::Call;
use crate::clusters::pool::Replica;
use crate::net::http1::ResponseHead;
use crate::service::body::Request;
use crate::service::failure::{Failure, MaybeSent, NotSent};

const TO_ITSELF: MaybeSent = MaybeSent::Broken(
    "it redirects the request to itself; check the scheme in its URL, and any proxy before it",
);

/// Fails for such a redirect.
pub(super) fn check(
    head: &ResponseHead,
    request: &Request,
    call: &Call,
    replica: &Replica,
) -> Result<(), Failure> {
    if head.status != StatusCode::TEMPORARY_REDIRECT {
        return Ok(());
    }
    let Some((from, to)) = resolve(head, request, call, replica) else {
        return Ok(());
    };
    if to.path() != from.path() {
        return Ok(());
    }
    let leads_to = |replica: &Replica| {
        let place = to.host().zip(to.port_or_known_default());
        place.is_some_and(|(host, port)| replica.is_at(&host, port))
    };
    if to.authority() == from.authority() || leads_to(replica) {
        let is_the_same = to.query() == from.query();
        return if is_the_same {
            Err(TO_ITSELF.into())
        } else {
            Ok(())
        };
    }
    // Only one that points to another of the cluster's own replicas is trusted not to have acted.
    let replicas = call.cluster.backend.pool.replicas(|all| all.in_order());
    if call.operation.is_harmless() || replicas.iter().any(|other| leads_to(other)) {
        Err(NotSent::Standby.into())
    } else {
        Err(MaybeSent::Redirected.into())
    }
}

/// The URL that the replica was asked for, and the one that it redirects to.
fn resolve(
    head: &ResponseHead,
    request: &Request,
    call: &Call,
    replica: &Replica,
) -> Option<(Url, Url)> {
    let scheme = call.cluster.spec.settings.scheme;
    let authority = replica.endpoint.authority();
    let target = call.target(request).concat();
    let from = Url::parse(&format!("{scheme}://{authority}{target}")).ok()?;
    let to = from.join(head.headers.get(LOCATION)?.to_str().ok()?).ok()?;
    Some((from, to))
}
