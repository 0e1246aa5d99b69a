//! Hands a session on to a cluster's origin, and ends it there again.
//!
//! Replicas share nothing, so the browser keeps the list of those origins, as one cookie each on the gateway's own.

use serde::Deserialize;

use super::destination::ReturnTo;
use super::login::OFF;
use super::{Signed, Visit, pages, see_other};
use crate::auth::{Identity, Session, digest_text, now, random_text};
use crate::clusters::forwarded::public_authority;
use crate::clusters::router::{LOCAL, split_port};
use crate::config::{HostName, Role};
use crate::service::body::Response;
use crate::service::rejection::{Reason, Rejection};

/// On a cluster's origin: the secret to which a ticket is tied.
const STATE: &str = "state";
/// On the gateway's origin, before a host: the id of the session that was handed to it.
const VISITED: &str = "at-";
/// A browser keeps 180 cookies for a whole domain.
const MOST_VISITED: usize = 24;
/// In seconds.
const TICKET_LIFETIME: u64 = 60;
const STATE_LIFETIME: u64 = 3600;

const NO_TICKET: Rejection = Rejection::fixed(
    403,
    Reason::SignInFailed,
    "the ticket for this cluster was already used, has expired, or was for another browser; open the cluster again. \
     If that fails too, allow cookies, and check that all replicas have the same auth.session.key_file",
);

/// On the cluster's origin.
pub(super) fn ask_for_ticket(visit: &mut Visit<'_>) -> Result<Response, Rejection> {
    let (ReturnTo { to, .. }, home) = (visit.query()?, visit.home()?);
    let secret = visit.cookies.get(STATE).unwrap_or_else(random_text);
    visit.cookies.set(STATE, &secret, STATE_LIFETIME);
    let host = split_port(&public_authority(visit.request)).0.into();
    let destination = ReturnTo {
        to,
        host,
        state: digest_text(&secret),
    };
    see_other(&format!(
        "{}auth/login?{}",
        home.root(),
        destination.as_query()
    ))
}

/// On the gateway's origin.
pub(super) fn issue_ticket(
    visit: &mut Visit<'_>,
    identity: &Identity,
    session: &Session,
    destination: &ReturnTo,
) -> Result<Response, Rejection> {
    let home = visit.home()?;
    let host = destination.host.parse::<HostName>().ok();
    let host = host.as_ref().map_or("", HostName::as_str);
    let cluster = visit
        .router
        .cluster_at(&visit.registry, host)
        .filter(|_| home.is_local() || !host.ends_with(LOCAL));
    let Some(cluster) =
        cluster.filter(|name| identity.sees(name) && visit.registry.get(name).is_some())
    else {
        let Rejection { text, .. } = visit.auth.refusal(identity, Role::Viewer, Some(""));
        let refusal = Rejection::new(
            403,
            Reason::Forbidden,
            format!("either no cluster is at '{host}', or {text}"),
        );
        let mut page = pages::refusal_page(&refusal, identity, Some(&home));
        page.extensions_mut().insert(Signed(identity.name.clone()));
        return Ok(page);
    };
    let purpose = ["ticket", &*cluster, destination.state.as_str()];
    let ticket = visit
        .auth
        .keys
        .seal(
            &purpose,
            now() + TICKET_LIFETIME,
            &(session, &destination.to),
        )
        .ok_or(OFF)?;
    visit.cookies.set(
        &format!("{VISITED}{host}"),
        &session.id,
        visit.auth.end_of(session).saturating_sub(now()),
    );
    see_other(&format!(
        "{}auth/callback?ticket={ticket}",
        home.root_at(host)
    ))
}

/// On the cluster's origin. It always redirects, so that no page there has the ticket in its address.
pub(super) fn redeem_ticket(visit: &mut Visit<'_>) -> Result<Response, Rejection> {
    #[derive(Deserialize)]
    struct Query {
        ticket: Option<String>,
    }
    let ticket = visit.query::<Query>()?.ticket.ok_or(NO_TICKET)?;
    let cluster = visit.cluster.as_deref();
    let opened = visit.cookies.get(STATE).and_then(|secret| {
        visit.auth.keys.open(
            &["ticket", cluster.unwrap_or_default(), &digest_text(&secret)],
            &ticket,
        )
    });
    let Some((session, to)) = opened else {
        // Another tab may have been quicker.
        return see_other(
            if visit.auth.open_session(&visit.cookies, cluster).is_some() {
                "../"
            } else {
                "callback"
            },
        );
    };
    visit.cookies.remove(STATE);
    visit
        .auth
        .start_session(&session, cluster, &mut visit.cookies)?;
    see_other(
        &ReturnTo {
            to,
            ..ReturnTo::default()
        }
        .landing(true),
    )
}

/// On the gateway's origin: a page that takes the browser to one origin whose session must end, and then back.
/// Redirects alone would not do, as a browser follows only 20 in a row.
pub(super) fn end_one_left_over(
    visit: &mut Visit<'_>,
    current: Option<&str>,
    destination: &ReturnTo,
) -> Result<Option<Response>, Rejection> {
    let visited = visit.cookies.starting(VISITED);
    let is_new =
        !destination.host.is_empty() && visited.iter().all(|(host, _)| *host != destination.host);
    let oldest = visited
        .first()
        .filter(|_| is_new && visited.len() >= MOST_VISITED);
    let left_over = visited
        .iter()
        .filter(|(_, id)| Some(id.as_str()) != current);
    for (host, id) in left_over.chain(oldest).take(2 * MOST_VISITED) {
        // Before the visit, so that an origin that is broken cannot stand in the way twice.
        visit.cookies.remove(&format!("{VISITED}{host}"));
        if host.parse::<HostName>().is_ok()
            && visit.router.cluster_at(&visit.registry, host).is_some()
        {
            let (root, query) = (visit.home()?.root_at(host), destination.as_query());
            return Ok(Some(pages::next_step(&format!(
                "{root}auth/logout?session={}&{query}",
                digest_text(id)
            ))));
        }
    }
    Ok(None)
}

/// On the cluster's origin. Only the gateway's origin knows the session's id, so no other page can do this.
pub(super) fn end_session(visit: &mut Visit<'_>) -> Result<Response, Rejection> {
    #[derive(Deserialize)]
    struct Query {
        session: Option<String>,
    }
    let (Query { session }, root) = (visit.query()?, visit.home()?.root());
    let Some(session) = session else {
        return see_other(&format!("{root}auth/logout"));
    };
    if Session::id_in(&visit.cookies).is_some_and(|id| digest_text(&id) == session) {
        Session::remove_from(&mut visit.cookies);
    }
    see_other(&format!(
        "{root}auth/login?{}",
        visit.query::<ReturnTo>()?.as_query()
    ))
}
