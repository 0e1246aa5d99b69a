//! Serves the routes for signing in and out. Whoever comes here may bring a credential that no
//! longer holds, so this is above `authenticate`.

use http_body::Body as _;

use super::stages::Routed;
use super::state::Gateway;
use super::target::Target;
use crate::auth::sign_in::{Context, LARGEST_FORM, SignInRoute, cookies_for};
use crate::server::memory_of;
use crate::service::body::{Request, Response};
use crate::service::layer::{Middleware, Next};
use crate::service::rejection::Rejection;

#[derive(Clone)]
pub(super) struct SignIn(pub &'static Gateway);

impl Middleware for SignIn {
    type Needs = Routed;
    type Gives = Routed;
    type Error = Rejection;

    async fn handle(
        &self,
        request: &mut Request,
        routed: &Routed,
        next: &impl Next<Routed>,
    ) -> Result<Response, Rejection> {
        match routed.route.target {
            Target::SignIn(route, _) => Box::pin(serve(self.0, route, request, routed)).await,
            _ => next.run(request, routed).await,
        }
    }
}

async fn serve(
    gateway: &'static Gateway,
    route: SignInRoute,
    request: &mut Request,
    routed: &Routed,
) -> Result<Response, Rejection> {
    let arrival = &routed.arrival;
    let snapshot = gateway.snapshot.load_full();
    arrival.record.lock().identity = Some(snapshot.auth.anonymous.clone());
    let mut context = Context {
        cookies: cookies_for(request, &snapshot.router),
        cluster: routed.route.origin().map(Box::from),
        address: arrival.address,
        certificate: arrival.client.certificate.as_deref(),
        payer: gateway.charge_address(arrival.address, memory_held_by(request))?,
        auth: snapshot.auth.clone(),
        router: snapshot.router.clone(),
        registry: snapshot.registry.clone(),
        reviewer: &gateway.reviewer,
        guesses: &gateway.guesses,
        request,
    };
    let outcome = route.respond(&mut context).await;
    arrival.record.lock().cookies = context.cookies.into_changes();
    outcome
}

/// No route here reads more than a form, whatever the body says of its length.
fn memory_held_by(request: &mut Request) -> usize {
    let body = std::mem::take(request.body_mut());
    let length = body
        .size_hint()
        .exact()
        .map_or(LARGEST_FORM, |length| length as usize);
    let memory = memory_of(request) + 2 * length.min(LARGEST_FORM);
    *request.body_mut() = body;
    memory
}
