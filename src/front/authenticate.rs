//! Finds out who is calling, and slows down whoever guesses.

use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use http::header::AUTHORIZATION;
use tokio::time::sleep;

use super::record::{Record, Target};
use super::state::Gateway;
use crate::auth::sign_in::SignInRoute;
use crate::auth::{Auth, Cookies, Identity};
use crate::server::{Client, memory_of};
use crate::service::body::{Request, Response};
use crate::service::budget::Priority;
use crate::service::rejection::{Reason, Rejection};
use crate::service::untyped::{Middleware, Next, extension};

/// Sets `Record::identity`, and for a session `Record::has_session` and perhaps `Record::cookies`.
#[derive(Clone)]
pub(super) struct Authenticate(pub &'static Gateway);

impl Middleware for Authenticate {
    type Error = Rejection;

    async fn handle(&self, request: &mut Request, next: &impl Next) -> Result<Response, Rejection> {
        let mut session = None;
        let identity = identify(self.0, request, &mut session).await?;
        let record = Record::of_mut(request);
        (record.identity, record.has_session) = (Some(identity), session.is_some());
        session.into_iter().for_each(|cookies| record.keep(cookies));
        next.run(request).await
    }
}

/// Leaves the cookies in `session` if it is by them that the caller is known.
async fn identify(
    gateway: &Gateway,
    request: &Request,
    session: &mut Option<Cookies>,
) -> Result<Arc<Identity>, Rejection> {
    let auth = gateway.snapshot.load().auth.clone();
    // A request that waits here holds a connection like any other, and has no caller yet to pay for it.
    let charge_to = |account: &str| {
        gateway.budget.request(
            gateway.budget.account_of(&account.into()),
            Priority::Ordinary,
            memory_of(request),
        )
    };
    let mut identifying = pin!(by_credentials(gateway, &auth, request, session));
    let outcome = match identifying.as_mut().now_or_never() {
        Some(outcome) => outcome,
        None => {
            let is_guessing = gateway.guesses.is_guessing(Record::of(request).address);
            let _payer = charge_to(if is_guessing {
                "guessing"
            } else {
                "not yet identified"
            })?;
            identifying.await
        }
    };
    if outcome
        .as_ref()
        .is_err_and(|rejection| rejection.reason == Reason::BadCredentials)
        && let Some(delay) = gateway.guesses.delay_for(Record::of(request).address)
        && let Ok(_payer) = charge_to("guessing")
    {
        Box::pin(sleep(delay)).await;
    }
    outcome
}

/// A token counts before a session, and a session before a certificate.
async fn by_credentials(
    gateway: &Gateway,
    auth: &Auth,
    request: &Request,
    session: &mut Option<Cookies>,
) -> Result<Arc<Identity>, Rejection> {
    let (record, headers) = (Record::of(request), request.headers());
    // Whoever comes to sign in or out may bring a credential that no longer holds.
    if matches!(record.route().target, Target::SignIn(route, _) if route != SignInRoute::WhoAmI) {
        return Ok(auth.anonymous.clone());
    }
    if auth.has_logins && Cookies::may_be_in(headers) && !headers.contains_key(AUTHORIZATION) {
        let mut cookies = Cookies::of(request, &gateway.snapshot.load().router);
        if let Some(identity) = auth
            .identify_session(&mut cookies, record.route().origin(), &gateway.reviewer)
            .await?
        {
            *session = Some(cookies);
            return Ok(identity);
        }
    }
    auth.identify(
        headers,
        extension::<Arc<Client>>(request).certificate.get(),
        &gateway.reviewer,
    )
    .await
}
