//! The end of the front: a request goes to its cluster, or the gateway responds to it.

use super::record::{Record, Target};
use super::state::Gateway;
use crate::api::OwnRoute;
use crate::auth::Cookies;
use crate::auth::sign_in::{SignInRoute, Visit};
use crate::clusters::forwarded::base_path;
use crate::flink::wire::error_text;
use crate::service::body::{Request, Response};
use crate::service::failure::Failure;
use crate::service::rejection::{REASON, Rejection};
use crate::service::untyped::Next;

pub(super) struct Dispatch<U> {
    pub gateway: &'static Gateway,
    pub upstream: U,
}

impl<U: crate::service::layer::HttpService<Failure>> Next for Dispatch<U> {
    async fn run(&self, request: &mut Request) -> Result<Response, Rejection> {
        let record = Record::of(request);
        if let Target::Own(route) = record.route().target {
            return Box::pin(own(self.gateway, route, request)).await;
        }
        if let Target::SignIn(route, _) = record.route().target {
            return Box::pin(sign_in(self.gateway, route, request)).await;
        }
        let record = record.clone();
        let sent = std::mem::take(request);
        request.extensions_mut().insert(record);
        *request.version_mut() = sent.version();
        let outcome = tower::ServiceExt::oneshot(self.upstream.clone(), sent).await;
        let call = Record::of(request)
            .call
            .as_ref()
            .expect("`locate` comes earlier in the list");
        let spec = &call.cluster.spec;
        let response = outcome.map_err(|failure| {
            Rejection::of_failure(failure, &spec.name, call.operation.is_harmless())
        })?;
        match spec
            .is_at_a_site()
            .then(|| response.headers().get(REASON))
            .flatten()
        {
            Some(reason) if response.status().as_u16() >= 400 => {
                let text = response
                    .body()
                    .as_full()
                    .and_then(|body| error_text(body))
                    .unwrap_or_default();
                Err(Rejection::of_site(
                    spec.name.namespace().unwrap_or_default(),
                    response.status(),
                    reason,
                    &text,
                ))
            }
            _ => Ok(response),
        }
    }
}

async fn own(gateway: &Gateway, route: OwnRoute, request: &Request) -> Result<Response, Rejection> {
    let (record, base_path) = (
        Record::of(request),
        base_path(request, gateway.snapshot.load().router.public_url.as_ref()),
    );
    route
        .respond(
            &gateway.fleet,
            record.identity(),
            record.payer(),
            &base_path,
            request.uri().query(),
        )
        .await
}

/// Sets `Record::cookies`.
async fn sign_in(
    gateway: &'static Gateway,
    route: SignInRoute,
    request: &mut Request,
) -> Result<Response, Rejection> {
    let (record, snapshot) = (Record::of(request).clone(), gateway.snapshot.load_full());
    let mut visit = Visit {
        cookies: Cookies::of(request, &snapshot.router),
        cluster: record.route().origin().map(Box::from),
        identity: record.identity().clone(),
        address: record.address,
        payer: record.payer().clone(),
        auth: snapshot.auth.clone(),
        router: snapshot.router.clone(),
        registry: snapshot.registry.clone(),
        reviewer: &gateway.reviewer,
        guesses: &gateway.guesses,
        request,
    };
    drop(snapshot);
    let outcome = route.respond(&mut visit).await;
    let cookies = visit.cookies;
    Record::of_mut(request).keep(cookies);
    outcome
}
