//! Serves the routes for signing in and out. Whoever comes here may bring a credential that no
//! longer holds, so this is above `authenticate`.

use super::stages::Routed;
use super::state::Gateway;
use super::target::Target;
use crate::auth::Cookies;
use crate::auth::sign_in::{SignInRoute, Visit};
use crate::server::memory_of;
use crate::service::body::{Request, Response};
use crate::service::budget::Priority;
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
    let snapshot = gateway.snapshot.load_full();
    routed.arrival.record.lock().identity = Some(snapshot.auth.anonymous.clone());
    let account = gateway.budget.account_of(&snapshot.auth.anonymous.name);
    let mut visit = Visit {
        cookies: Cookies::of(request, &snapshot.router),
        cluster: routed.route.origin().map(Box::from),
        address: routed.arrival.address,
        payer: gateway
            .budget
            .request(account, Priority::Ordinary, memory_of(request))?,
        auth: snapshot.auth.clone(),
        router: snapshot.router.clone(),
        registry: snapshot.registry.clone(),
        reviewer: &gateway.reviewer,
        guesses: &gateway.guesses,
        request,
    };
    drop(snapshot);
    let outcome = route.respond(&mut visit).await;
    routed.arrival.record.lock().cookies = visit.cookies.into_changes();
    outcome
}
