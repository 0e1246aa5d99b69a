//! Ends a session: on the gateway's origin, at the provider, and on each cluster's origin.
//!
//! Replicas share nothing, so the browser keeps the list of those origins, as one cookie each on
//! the gateway's own. Nothing here waits long for the provider.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Deserialize;
use tokio::time::timeout;

use super::context::{Context, Signed, see_other};
use super::destination::Destination;
use super::home::{Home, origin_host};
use super::{pages, prompt};
use crate::auth::clock::Timestamp;
use crate::auth::provider::Denial;
use crate::auth::session::{Credential, Session};
use crate::service::body::Response;
use crate::service::rejection::Rejection;

/// Cookies of tabs that are at the provider.
pub(super) const CHALLENGES: &str = "challenge-";
/// On a cluster's origin, cookies of tabs that wait for a ticket.
pub(super) const TICKET_SECRETS: &str = "state-";
/// Before a host: the id of the session that was handed to it.
const ORIGINS: &str = "at-";
/// A browser keeps 180 cookies for a whole domain.
const MOST_ORIGINS: usize = 24;
/// Before the id, once the browser has been sent to end that session.
const ENDING: &str = "~";

const WAIT_FOR_PROVIDER: Duration = Duration::from_secs(2);
const A_DAY: Duration = Duration::from_secs(24 * 3600);
const ORDER_LIFETIME: Duration = Duration::from_secs(600);

/// Says who is signed in, and offers the button.
pub(super) async fn open(context: &mut Context<'_>) -> Result<Response, Rejection> {
    let Some(session) = context.session() else {
        return see_other("login");
    };
    let identity = match &session.credential {
        Credential::Token(token) => {
            let identifying = context
                .auth
                .identify_token(token.as_bytes(), context.reviewer);
            timeout(WAIT_FOR_PROVIDER, identifying)
                .await
                .ok()
                .and_then(Result::ok)
        }
        Credential::Provider { user, .. } => {
            Some(context.auth.grants.identity(&session.subject, &user.groups))
        }
        Credential::Delegated(_) => None,
    };
    Ok(pages::sign_out(session.subject, identity.as_deref()))
}

/// The sign-in page, to which this leads, then ends the sessions on the clusters' origins.
pub(super) async fn submit(context: &mut Context<'_>) -> Result<Response, Rejection> {
    let mut response = see_other("login")?;
    if let Some(session) = context.session() {
        if let Some(revoking) = revoke(context, &session) {
            let _ = timeout(WAIT_FOR_PROVIDER, revoking).await;
        }
        response.extensions_mut().insert(Signed(session.subject));
    }
    context.auth.sessions.end(&mut context.cookies);
    context.cookies.remove_oldest(CHALLENGES, 0);
    prompt::require_after_sign_out(&mut context.cookies);
    Ok(response)
}

/// Signs `subject` in, in place of whoever was, and sends the browser to `location`.
pub(super) fn replace_session(
    context: &mut Context<'_>,
    subject: Arc<str>,
    credential: Credential,
    location: &str,
) -> Result<Response, Rejection> {
    // The provider may have given the same user the same grant again, which must then stay.
    if let Some(earlier) = context
        .session()
        .filter(|earlier| earlier.subject != subject)
    {
        drop(revoke(context, &earlier));
    }
    let session = context.auth.sessions.create(subject, credential);
    context
        .auth
        .sessions
        .start(&session, None, &mut context.cookies)?;
    let mut response = see_other(location)?;
    response.extensions_mut().insert(Signed(session.subject));
    Ok(response)
}

/// It goes on when the future is dropped.
fn revoke(
    context: &Context<'_>,
    session: &Session,
) -> Option<BoxFuture<'static, Result<(), Denial>>> {
    let Credential::Provider { user, .. } = &session.credential else {
        return None;
    };
    Some(context.auth.oidc.as_ref()?.revoke(user))
}

pub(super) fn remember_origin(context: &mut Context<'_>, host: &str, session: &Session) {
    let lifetime = context.auth.sessions.life_of_id(session);
    context
        .cookies
        .set(&format!("{ORIGINS}{host}"), &session.id, lifetime);
}

pub(super) fn has_session_at(context: &Context<'_>, host: &str, session: &Session) -> bool {
    context.cookies.get(&format!("{ORIGINS}{host}")).as_ref() == Some(&session.id)
}

/// A page that takes the browser to one origin whose session must end, and then back. Redirects
/// alone would not do, as a browser follows only 20 in a row.
///
/// An origin stays on the list until the browser is back, in case the tab is closed on the way.
/// But it is tried only twice, so that one that is broken cannot stand in the way for good.
pub(super) fn end_one_left_over(
    context: &mut Context<'_>,
    home: &Home,
    destination: &Destination,
) -> Option<Response> {
    #[derive(Deserialize)]
    struct Query {
        back_from: String,
    }
    let back_from = context.query::<Query>().ok().map(|query| query.back_from);
    let current = context.session_id();
    let origins = context.cookies.starting(ORIGINS);
    let is_new =
        !destination.host.is_empty() && origins.iter().all(|(host, _)| *host != destination.host);
    let mut left_over: Vec<_> = origins
        .iter()
        .filter(|(_, id)| Some(id) != current.as_ref())
        .collect();
    if left_over.is_empty() && is_new && origins.len() >= MOST_ORIGINS {
        left_over.push(&origins[0]);
    }
    // The one that was just visited comes first, to be struck off.
    left_over.sort_by_key(|(host, _)| Some(host) != back_from.as_ref());

    for (host, entry) in left_over.into_iter().take(2 * MOST_ORIGINS) {
        let cookie = format!("{ORIGINS}{host}");
        let was_tried = entry.starts_with(ENDING);
        let is_done = was_tried && Some(host) == back_from.as_ref();
        let cluster = context.cluster_at(host, home).filter(|_| !is_done);
        if was_tried || cluster.is_none() {
            context.cookies.remove(&cookie);
        } else {
            context
                .cookies
                .set(&cookie, &format!("{ENDING}{entry}"), A_DAY);
        }
        if let Some(cluster) = cluster {
            let order = order_to_end(context, &cluster, entry.trim_start_matches(ENDING));
            let url = format!(
                "{}auth/logout?order={order}&{}",
                home.root_at(host),
                destination.as_query()
            );
            return Some(pages::next_step(&url));
        }
    }
    None
}

/// Ends the session that the destination's origin has from this one, and lands there.
pub(super) fn way_out_of(
    context: &Context<'_>,
    home: &Home,
    cluster: &str,
    destination: &Destination,
) -> String {
    let id = context
        .cookies
        .get(&format!("{ORIGINS}{}", destination.host));
    let order = order_to_end(context, cluster, &id.unwrap_or_default());
    let root = home.root_at(&destination.host);
    format!(
        "{root}auth/logout?order={order}&stay=true&{}",
        destination.as_query()
    )
}

/// Only the gateway's origin can make one for this browser's session, so no other page can sign a
/// visitor out.
fn order_to_end(context: &Context<'_>, cluster: &str, id: &str) -> String {
    let until = Timestamp::now() + ORDER_LIFETIME;
    context
        .auth
        .sessions
        .keys
        .seal(&["sign out", cluster], until, &id)
        .unwrap_or_default()
}

/// On the cluster's origin.
pub(super) fn end_on_cluster(
    context: &mut Context<'_>,
    cluster: &str,
) -> Result<Response, Rejection> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Query {
        order: Option<String>,
        stay: bool,
    }
    let query: Query = context.query()?;
    let destination: Destination = context.query()?;
    let root = context.home()?.root();
    let Some(order) = query.order else {
        return see_other(&format!("{root}auth/logout"));
    };
    if let Some(id) = context
        .auth
        .sessions
        .keys
        .open::<String>(&["sign out", cluster], &order)
    {
        // A ticket that is still on its way must not bring the session back.
        context.cookies.remove_oldest(TICKET_SECRETS, 0);
        if context.session().is_none_or(|session| session.id == id) {
            context.auth.sessions.end(&mut context.cookies);
        }
    }
    if query.stay {
        return see_other(&destination.landing(true));
    }
    let host = origin_host(context.request);
    see_other(&format!(
        "{root}auth/login?back_from={host}&{}",
        destination.as_query()
    ))
}
