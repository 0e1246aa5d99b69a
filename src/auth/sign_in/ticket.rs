//! Hands a session on from the gateway's origin to a cluster's.
//!
//! A ticket opens only beside a secret that stays in a cookie on the cluster's origin. It appears
//! only in redirects, so no page has it in its address.

use std::time::Duration;

use serde::Deserialize;

use super::context::{Context, OFF, Signed, see_other};
use super::destination::Destination;
use super::home::{Home, origin_host};
use super::{logout, pages};
use crate::auth::clock::Timestamp;
use crate::auth::resume::Resumed;
use crate::auth::secrets::{random_text, short_digest};
use crate::auth::session::Session;
use crate::config::Role;
use crate::service::body::Response;
use crate::service::rejection::{Reason, Rejection};

const TICKET_LIFETIME: Duration = Duration::from_secs(60);
/// After it, the tab starts over.
const SECRET_LIFETIME: Duration = Duration::from_secs(3600);

pub(super) const GOING_IN_CIRCLES: Rejection = Rejection::fixed(
    403,
    Reason::SignInFailed,
    "this browser comes back again and again without a session. Allow cookies here; whoever runs \
     the gateway should check that all replicas have the same auth.session.key_file",
);

#[derive(Deserialize)]
struct Ticket {
    ticket: String,
}

/// On the cluster's origin.
pub(super) fn ask(context: &mut Context<'_>) -> Result<Response, Rejection> {
    let secret = random_text();
    let destination = from_here(context, &secret, context.query()?);
    let location = format!(
        "{}auth/login?{}",
        context.home()?.root(),
        destination.as_query()
    );
    context.cookies.set_for_tab(
        logout::TICKET_SECRETS,
        &destination.state,
        &secret,
        SECRET_LIFETIME,
    );
    see_other(&location)
}

/// Has a ticket come to this origin, for whoever has `secret`.
pub(super) fn from_here(
    context: &Context<'_>,
    secret: &str,
    destination: Destination,
) -> Destination {
    Destination {
        host: origin_host(context.request),
        state: short_digest(secret),
        ..destination
    }
}

/// On the gateway's origin.
pub(super) fn issue(
    context: &mut Context<'_>,
    home: &Home,
    resumed: &Resumed,
    destination: &Destination,
) -> Result<Response, Rejection> {
    let Resumed {
        identity, session, ..
    } = resumed;
    let cluster = context.cluster_at(&destination.host, home);
    let Some(cluster) =
        cluster.filter(|name| identity.sees(name) && context.registry.get(name).is_some())
    else {
        let refusal = context.auth.refusal(identity, Role::Viewer, Some(""));
        let text = format!("either no cluster is at that host, or {}", refusal.text);
        let refusal = Rejection::new(403, Reason::Forbidden, text);
        let mut page =
            pages::refusal_page(&refusal, identity, context.request, &context.router, false);
        page.extensions_mut().insert(Signed(identity.name.clone()));
        return Ok(page);
    };
    let delegated = context
        .auth
        .delegate(session, &cluster, resumed.is_provider_down);
    let ticket = seal(context, &delegated, &cluster, &destination.state)?;
    logout::remember_origin(context, &destination.host, session);
    let root = home.root_at(&destination.host);
    see_other(&format!(
        "{root}auth/callback?ticket={ticket}&{}",
        destination.as_query()
    ))
}

/// On the cluster's origin.
pub(super) fn redeem(context: &mut Context<'_>, cluster: &str) -> Result<Response, Rejection> {
    let destination: Destination = context.query()?;
    // The way here without a ticket is the redirect below.
    if context.query::<Ticket>().is_err() {
        return Err(GOING_IN_CIRCLES);
    }
    let cookie = format!("{}{}", logout::TICKET_SECRETS, destination.state);
    let secret = context.cookies.get(&cookie);
    if secret.is_some() {
        context.cookies.remove(&cookie);
    }
    match secret.and_then(|secret| open(context, cluster, &secret)) {
        Some(session) => {
            context
                .auth
                .sessions
                .start(&session, Some(cluster), &mut context.cookies)?;
            see_other(&destination.landing(true))
        }
        None if destination.is_going_in_circles() => see_other("callback"),
        None => see_other(&destination.next_round()),
    }
}

/// `state` is the digest of the secret.
pub(super) fn seal(
    context: &Context<'_>,
    session: &Session,
    cluster: &str,
    state: &str,
) -> Result<String, Rejection> {
    let until = Timestamp::now() + TICKET_LIFETIME;
    context
        .auth
        .sessions
        .keys
        .seal(&["ticket", cluster, state], until, session)
        .ok_or(OFF)
}

/// The session in the request's ticket.
pub(super) fn open(context: &Context<'_>, cluster: &str, secret: &str) -> Option<Session> {
    let Ticket { ticket } = context.query().ok()?;
    context
        .auth
        .sessions
        .keys
        .open(&["ticket", cluster, &short_digest(secret)], &ticket)
}
